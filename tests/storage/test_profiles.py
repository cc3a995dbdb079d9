"""The test for fake profiles that would reveal a real user's items."""

import numpy as np
import pytest
import scipy.sparse as sp

import recbench
import support
from recbench.storage import profiles as profiles_module

TRAIN = recbench.load_split(support.SMALL_DATASET).train


@pytest.mark.parametrize("max_dense_ratings", [0, len(TRAIN)], ids=["sparse", "dense"])
def test_resemblance_matches_set_intersections(max_dense_ratings, monkeypatch):
    monkeypatch.setattr(profiles_module, "_MAX_DENSE_PRODUCT_RATINGS", max_dense_ratings)
    rng, real_sets = np.random.default_rng(0), [set(TRAIN.items_of(user)) for user in range(TRAIN.n_users)]
    outcomes = set()
    for real_row in TRAIN.binary.toarray():
        # The copy, with some items flipped, follows a whole block of empty profiles.
        rows = np.zeros((40, TRAIN.n_items))
        rows[35] = (real_row > 0) ^ (rng.random(TRAIN.n_items) < 0.2)
        items = set(np.flatnonzero(rows[35]))
        expected = any(len(items & real) >= max(0.9 * min(len(items), len(real)), 5) for real in real_sets)
        assert profiles_module.resembles_real_profile(sp.csr_array(rows), TRAIN) == expected
        outcomes.add(expected)
    assert outcomes == {False, True}
