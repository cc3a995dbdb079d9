import numpy as np
import pytest
from scipy.stats import rankdata

from recbench.metrics.ranking import compute_ranks, compute_tied_share


@pytest.mark.parametrize("item_count", [3, 1000, 5000])
def test_ranks_match_scipy_max_ranks_for_short_and_long_rows(item_count):
    rng = np.random.default_rng(0)
    candidates = rng.integers(0, 50, (20, item_count)).astype(float)
    candidates[:, 0] = np.nan
    rows, columns = rng.integers(0, 20, 400), rng.integers(1, item_count, 400)
    expected = rankdata(-candidates, "max", axis=1, nan_policy="omit")[rows, columns]
    np.testing.assert_array_equal(compute_ranks(candidates, rows, candidates[rows, columns]), expected)


def test_tied_share_ignores_non_candidates():
    assert compute_tied_share(np.array([[1, 1, 1, 2, np.nan], [1, 2, 3, 4, np.nan]])) == 0.5
