import numpy as np

from recbench_builtin.numerics.neighbours import find_nearest_neighbours
from recbench_builtin.recommenders.knn import ItemKNN, UserKNN
from support.recommender_fitting import (
    create_implicit_feedback,
    find_reference_neighbours,
    fit_and_score,
)


def test_scores_are_sums_of_neighbour_similarities():
    dense, train = create_implicit_feedback(40, 30)
    np.testing.assert_allclose(
        fit_and_score(ItemKNN(k=29, shrink=3, alpha=0.5), train),
        dense @ find_reference_neighbours(dense.T, 29, 3).T,
        atol=1e-5,
    )
    for model, expected in (
        (
            ItemKNN(k=5, shrink=3, alpha=0.5),
            dense @ find_nearest_neighbours(train.binary.T, 5, 3).toarray().T,
        ),
        (UserKNN(k=5, shrink=3), find_nearest_neighbours(train.binary, 5, 3).toarray() @ dense),
    ):
        np.testing.assert_allclose(fit_and_score(model, train), expected, atol=1e-5)


def test_item_knn_uses_asymmetric_cosine():
    dense, train = create_implicit_feedback(40, 30)
    counts = dense.sum(axis=0)
    similarities = dense.T @ dense / (np.outer(counts**0.2, counts**0.8) + 1)  # candidates x rated items
    np.fill_diagonal(similarities, 0)
    np.testing.assert_allclose(
        fit_and_score(ItemKNN(k=29, shrink=1, alpha=0.2), train), dense @ similarities.T, atol=1e-5
    )
