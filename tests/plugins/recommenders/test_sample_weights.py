"""Tests what a sample weight means for each built-in model."""

import numpy as np
import pytest
import scipy.sparse as sp

from recbench import Interactions
from recbench_builtin.numerics.als_kernels import RidgeSolver
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.recommenders.als import ALS
from recbench_builtin.recommenders.bpr import AMF, MFBPR
from recbench_builtin.recommenders.ease import EASE
from recbench_builtin.recommenders.ials import IALS
from recbench_builtin.recommenders.knn import ItemKNN, UserKNN
from recbench_builtin.recommenders.lightgcn import LightGCN
from recbench_builtin.recommenders.popularity import Popularity
from recbench_builtin.recommenders.simgcl import SimGCL, XSimGCL
from support.recommender_fitting import (
    add_random_weights,
    create_implicit_feedback,
    create_rating_matrix,
    fit_and_score,
    fit_model,
    refit_copy,
    score_all_users,
)

SHAPES = [(40, 25), (25, 40)]


def create_ratings(n_users=60, n_items=30):
    """Return ratings with user biases, item biases and one factor, from half of all pairs."""
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(2, n_users, 1)), rng.normal(size=(2, n_items))
    ratings = 10 + users[0] + items[0] + users[1] * items[1] + rng.normal(size=(n_users, n_items))
    return Interactions.from_matrix(sp.csr_array(ratings * (rng.random(ratings.shape) < 0.5)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", [Popularity(), EASE(reg=5), ItemKNN(k=100, shrink=2)], ids=repr)
def test_user_weight_of_two_equals_duplicated_user(model, shape):
    _, train = create_implicit_feedback(*shape)
    weighted = train.with_weights(np.where(train.users < 10, 2, 1))
    expected = fit_and_score(model, train.append_users(train.matrix[:10]))[: train.n_users]
    assert np.abs(fit_and_score(model, train) - expected).max() > 0.05
    np.testing.assert_allclose(fit_and_score(model, weighted), expected, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [Popularity(), ALS(reg=2), ALS(biases=False), IALS(dim=4), EASE(reg=5), ItemKNN(k=100), UserKNN(k=5)],
    ids=repr,
)
def test_tiny_user_weight_equals_removal_for_other_users(model):
    train = create_ratings()
    is_kept = train.users >= 20
    expected = fit_and_score(model, train.with_weights(is_kept))[20:]
    actual = fit_and_score(model, train.with_weights(np.where(is_kept, 1, 1e-9)))[20:]
    assert np.abs(fit_and_score(model, train)[20:] - expected).max() > 0.1
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("model", [ALS(reg=2), IALS(dim=4)], ids=repr)
def test_tiny_entry_weight_equals_removal_in_refit(model):
    train = create_ratings()
    is_kept = np.random.default_rng(1).random(len(train)) < 0.7
    fit_model(model, train)
    actual, expected = (
        score_all_users(refit_copy(model, train.with_weights(np.where(is_kept, 1, weight))), train)
        for weight in (1e-9, 0)
    )
    assert np.abs(score_all_users(model, train) - expected).max() > 0.1
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reg", [5, 0.05])
def test_ease_fits_root_weights_and_scores_whole_history(shape, reg):
    dense, train = create_implicit_feedback(*shape)
    train = add_random_weights(train)
    roots, expected = np.sqrt(train.weighted.toarray()), np.empty(shape)
    for item in range(shape[1]):
        others = np.delete(roots, item, axis=1)
        solution = np.linalg.solve(others.T @ others + reg * np.eye(shape[1] - 1), others.T @ roots[:, item])
        expected[:, item] = np.delete(dense, item, axis=1) @ solution
    np.testing.assert_allclose(fit_and_score(EASE(reg=reg), train), expected, atol=2e-3)


def test_user_knn_sums_cosines_times_weights():
    dense, train = create_implicit_feedback(40, 25)
    train = add_random_weights(train)
    weights = train.weighted.toarray()
    norm_products = np.outer(np.linalg.norm(dense, axis=1), np.linalg.norm(weights, axis=1))
    cosines = dense @ weights.T / np.maximum(norm_products, 1e-9) * (1 - np.eye(40))
    is_neighbour = np.argsort(np.argsort(-cosines * weights.max(axis=1), axis=1), axis=1) < 5
    np.testing.assert_allclose(
        fit_and_score(UserKNN(k=5), train), cosines * is_neighbour @ weights, atol=1e-5
    )


def test_ials_item_factors_solve_weighted_ridge_regression():
    train = add_random_weights(create_implicit_feedback(40, 30)[1])
    model = fit_model(IALS(dim=6, steps=12, sweeps=3, reg=0.02, unobserved=0.4), train)
    users, items = model.embeddings().values()
    for item, weights in enumerate(train.weighted.toarray().T):
        system = users.T @ ((weights + 0.4)[:, None] * users) + 0.02 * (weights + 0.4).sum() * np.eye(6)
        np.testing.assert_allclose(items[item], np.linalg.solve(system, users.T @ weights), atol=1e-4)


def test_ridge_solver_matches_weighted_least_squares():
    # The lengths cover the dual system, the primal system, and rows of several chunks.
    train = add_random_weights(Interactions.from_matrix(create_rating_matrix([0, 2, 5, 6, 40, 150], 200)))
    factors = np.random.default_rng(0).normal(size=(200, 6))
    expected = [
        np.linalg.solve(factors.T * weights @ factors + 0.7 * np.eye(6), factors.T @ (weights * ratings))
        for weights, ratings in zip(train.weighted.toarray(), train.matrix.toarray(), strict=True)
    ]
    np.testing.assert_allclose(RidgeSolver(train.matrix, 6, 0.7, train.weighted).solve(factors), expected)


def test_als_constant_weight_only_divides_the_factor_penalty():
    train = create_ratings()
    actual = fit_and_score(ALS(reg=0.5), train.with_weights(np.full(len(train), 0.1)))
    np.testing.assert_allclose(actual, fit_and_score(ALS(reg=5), train), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "scaled_model"),
    [
        (MFBPR(epochs=5, lr=0.2), MFBPR(epochs=5, lr=0.1)),
        (AMF(epochs=5, lr=0.2, adv_lr=0.04), AMF(epochs=5, lr=0.1, adv_lr=0.02)),
    ],
)
def test_bpr_constant_weight_only_scales_the_learning_rate_in_refit(model, scaled_model):
    _, train = create_implicit_feedback(40, 25)
    tables = fit_model(MFBPR(epochs=20), train).embeddings()
    actual = refit_copy(model.with_embeddings(tables), train.with_weights(np.full(len(train), 0.5)))
    expected = refit_copy(scaled_model.with_embeddings(tables), train)
    np.testing.assert_allclose(score_all_users(actual, train), score_all_users(expected, train), atol=1e-4)


@pytest.mark.parametrize("model_class", [LightGCN, SimGCL, XSimGCL])
def test_graph_model_is_invariant_to_constant_weight(model_class):
    model, (_, train) = model_class(dim=8, epochs=3, reg=0.1), create_implicit_feedback(40, 25)
    actual = fit_and_score(model, train.with_weights(np.full(len(train), 0.25)))
    np.testing.assert_allclose(actual, fit_and_score(model, train), atol=1e-4)


def test_sampler_weights_follow_their_triples():
    dense, _ = create_implicit_feedback(20, 15)
    dense[5] = 1  # this user has entries, but no triples
    train = add_random_weights(Interactions.from_matrix(dense))
    sampler = TripleSampler(train)
    for seed in range(2):
        users, items, _ = sampler.draw(np.uint64(seed)).T
        np.testing.assert_allclose(sampler.weights, train.weighted.toarray()[users - 15, items], rtol=1e-6)
