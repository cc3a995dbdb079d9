import numpy as np
import pytest
import scipy.sparse as sp

from recbench_builtin.numerics.neighbours import find_nearest_neighbours
from support.recommender_fitting import (
    create_implicit_feedback,
    find_reference_neighbours,
)


@pytest.mark.parametrize("k", [1, 7, 500])
def test_neighbours_are_top_k_positive_cosines(k):
    rows = create_implicit_feedback(40, 30)[0] * np.random.default_rng(1).normal(size=(40, 30))
    np.testing.assert_allclose(
        find_nearest_neighbours(sp.csr_array(rows), k, 2).toarray(),
        find_reference_neighbours(rows, k, 2),
        atol=1e-6,
    )


def test_neighbours_match_reference_on_very_sparse_rows():
    rows = sp.random_array((1500, 900), density=0.003, rng=0, format="csr")
    np.testing.assert_allclose(
        find_nearest_neighbours(rows, 3, 1).toarray(),
        find_reference_neighbours(rows.toarray(), 3, 1),
        atol=1e-6,
    )


def test_neighbour_ties_go_to_lower_row_index():
    similarities = find_nearest_neighbours(sp.csr_array(np.ones((4, 3))), 2).toarray()
    assert np.flatnonzero(similarities[2]).tolist() == [0, 1]
