"""Top-k selection, against a stable sort."""

import numpy as np
import pytest

from recbench_builtin.numerics.top_items import select_top_items


@pytest.mark.parametrize("count", [0, 1, 17, 50, 51])
def test_select_top_items_breaks_ties_by_candidate_order(count):
    scores, candidates = np.random.default_rng(0).integers(4, size=(20, 100)), np.arange(0, 100, 2)
    expected = candidates[np.argsort(-scores[:, candidates], axis=1, kind="stable")[:, :count]]
    np.testing.assert_array_equal(select_top_items(scores, candidates, count), np.sort(expected))
