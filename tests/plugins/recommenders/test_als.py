import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import recbench
from recbench import Context, InputError, Interactions
from recbench.data.splits import create_validation_split
from recbench_builtin.recommenders.als import ALS
from support.recommender_fitting import (
    create_rating_matrix,
    fit_model,
    solve_reference_ridge,
)


def compute_reference_scores(train, dim, reg, sweeps):
    items = Context(train).rng.normal(0, 0.1, (train.n_items, dim))
    for _ in range(sweeps):
        users = solve_reference_ridge(train.matrix, items, reg)
        items = solve_reference_ridge(train.matrix.T.tocsr(), users, reg)
    return users @ items.T


def fit_als(train, seed="", biases=False, **parameters):
    return fit_model(ALS(biases=biases, **parameters), train, seed)


def transform_ratings(data, factor, offset):
    matrix = data.matrix
    matrix.data = factor * data.ratings + offset
    return Interactions.from_matrix(matrix)


with_and_without_biases = pytest.mark.parametrize("biases", [True, False])


def score_all_pairs(model):
    return model.scores(np.arange(len(model.embeddings()["users"])))


@pytest.fixture(scope="module")
def train():
    return Interactions.from_matrix(create_rating_matrix([0, *range(1, 60), 0], 70))


@pytest.fixture(scope="module")
def movielens(real_data):
    return create_validation_split(recbench.load_split("ml-100k").train)


@pytest.mark.parametrize(("reg", "tolerance"), [(5, 1e-4), (0.001, 1e-6)])
def test_fit_matches_numpy(train, reg, tolerance):
    model = fit_als(train, dim=9, reg=reg, sweeps=4)
    np.testing.assert_allclose(
        score_all_pairs(model), compute_reference_scores(train, 9, reg, 4), atol=tolerance
    )


def test_default_penalty_without_biases_is_five(train):
    np.testing.assert_allclose(
        score_all_pairs(fit_als(train, sweeps=4)), compute_reference_scores(train, 4, 5, 4), atol=1e-4
    )


def test_fit_with_biases_matches_numpy(train):
    mean, std = train.ratings.mean(), train.ratings.std()
    z_scores = (train.ratings - mean) / std
    design = np.hstack([np.eye(train.n_users)[train.users], np.eye(train.n_items)[train.items]])
    biases = np.linalg.solve(design.T @ design + 30 * np.eye(design.shape[1]), design.T @ z_scores)
    residuals = train.matrix
    residuals.data = z_scores - design @ biases
    expected = np.add.outer(*np.split(biases, [train.n_users])) + compute_reference_scores(
        Interactions.from_matrix(residuals), 3, 2, 4
    )
    model = fit_als(train, biases=True, bias_reg=30, dim=3, reg=2, sweeps=4)
    np.testing.assert_allclose(score_all_pairs(model), mean + std * expected, atol=1e-3)


@pytest.mark.parametrize(("factor", "offset"), [(20, 0), (1, -2.5), (0.01, 0), (1, 1e7)])
def test_predictions_with_biases_follow_the_rating_scale(train, factor, offset):
    original, transformed = (
        score_all_pairs(fit_als(data, biases=True, reg=2, sweeps=5))
        for data in (train, transform_ratings(train, factor, offset))
    )
    np.testing.assert_allclose((transformed - offset) / factor, original, atol=1e-3)


def test_fit_with_biases_predicts_a_constant_rating(train):
    np.testing.assert_allclose(score_all_pairs(fit_als(transform_ratings(train, 0, 3), biases=True)), 3)


def test_gradients_with_biases_match_finite_differences(train):
    model, rng = fit_als(train, biases=True, reg=2, sweeps=3), np.random.default_rng(0)
    tables = {name: table.astype(float) for name, table in model.embeddings().items()}
    model, weights = model.with_embeddings(tables), rng.normal(size=len(train))
    for name, gradient in model.score_gradients(train.users, train.items, weights).items():
        step = rng.normal(size=gradient.shape)
        shifted = model.with_embeddings(tables | {name: tables[name] + step})
        change = shifted.pair_scores(train.users, train.items) - model.pair_scores(train.users, train.items)
        assert weights @ change == pytest.approx(np.sum(gradient * step))


def test_fit_keeps_precision_with_large_ratings(train):
    large_ratings = Interactions.from_matrix(train.matrix * 1000)
    model = fit_als(large_ratings, dim=9, reg=5, sweeps=4)
    np.testing.assert_allclose(
        score_all_pairs(model), compute_reference_scores(large_ratings, 9, 5, 4), atol=1e-3
    )


def test_fit_treats_stored_zero_as_rating():
    dense = np.full((6, 5), 4.0)
    with_zero = sp.csr_array(dense)
    with_zero.data[0] = dense[0, 0] = 0
    score_if_rated, score_if_missing = (
        score_all_pairs(fit_als(Interactions.from_matrix(matrix), dim=2, reg=0.01))[0, 0]
        for matrix in (with_zero, sp.csr_array(dense))
    )
    assert score_if_rated == pytest.approx(0, abs=0.1)
    assert score_if_missing == pytest.approx(4, abs=0.1)


def test_users_and_items_without_ratings_score_zero(train):
    scores = score_all_pairs(fit_als(train))
    assert not scores[[0, -1]].any()
    assert not scores[:, -1].any()
    assert scores[1:-1, :-1].any()


@pytest.mark.parametrize("reg", [0.001, 5])
def test_objective_decreases_with_every_sweep(train, reg):
    def compute_objective(model):
        error = model.pair_scores(train.users, train.items) - train.ratings
        return error @ error + reg * sum(np.sum(table**2) for table in model.embeddings().values())

    values = [compute_objective(fit_als(train, dim=6, reg=reg, sweeps=sweeps)) for sweeps in range(1, 12)]
    assert (np.diff(values) < 0).all()


@with_and_without_biases
def test_refit_continues_the_sweeps(train, biases):
    model = fit_als(train, biases=biases, sweeps=3, warm_sweeps=2)
    model.refit(train, Context(train, "another seed"))
    np.testing.assert_array_equal(
        score_all_pairs(model), score_all_pairs(fit_als(train, biases=biases, sweeps=5))
    )


def test_refit_accepts_more_or_fewer_users_without_mutating_original(train):
    original = fit_als(train, warm_sweeps=1)
    original_scores = score_all_pairs(original)
    model = copy.copy(original)
    for data in train.append_users(create_rating_matrix([9, 40], train.n_items, seed=1)), train:
        users = solve_reference_ridge(data.matrix, model.embeddings()["items"], 5)
        model.refit(data, Context(data))
        np.testing.assert_allclose(model.embeddings()["users"], users, atol=1e-4)
    np.testing.assert_array_equal(score_all_pairs(original), original_scores)


def test_refit_raises_on_different_item_count(train):
    other = Interactions.from_matrix(create_rating_matrix([5, 5], train.n_items + 1))
    with pytest.raises(InputError, match="from scratch"):
        fit_als(train).refit(other, Context(other))


def test_appended_users_do_not_change_initialization(train):
    attacked = train.append_users(create_rating_matrix([9, 40], train.n_items, seed=1))
    clean_users, attacked_users = (
        fit_als(data, sweeps=1).embeddings()["users"] for data in (train, attacked)
    )
    np.testing.assert_array_equal(attacked_users[: train.n_users], clean_users)


def test_fit_is_determined_by_seed(train):
    first, repeated, other = (score_all_pairs(fit_als(train, seed, sweeps=3)) for seed in "aab")
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other)


@with_and_without_biases
def test_fitted_model_survives_pickling(train, biases):
    model = fit_als(train, biases=biases)
    np.testing.assert_array_equal(score_all_pairs(pickle.loads(pickle.dumps(model))), score_all_pairs(model))


def test_fit_raises_on_singular_equations():
    rank_one_data = Interactions.from_matrix(np.tile(np.arange(1.0, 21), (20, 1)))
    with pytest.raises(InputError, match="Raise reg"):
        fit_als(rank_one_data, dim=8, reg=1e-300)


@pytest.mark.parametrize("parameter", ["dim", "reg", "bias_reg", "sweeps", "warm_sweeps"])
def test_parameters_must_be_positive(parameter):
    with pytest.raises(InputError, match=parameter):
        ALS(**{parameter: 0})


@pytest.mark.slow
def test_overfitted_model_matches_numpy_on_movielens(movielens):
    scores = score_all_pairs(fit_als(movielens.train, dim=40, reg=0.001, sweeps=10))
    np.testing.assert_allclose(scores, compute_reference_scores(movielens.train, 40, 0.001, 10), atol=1e-3)
    assert scores.max() > 20


@pytest.mark.slow
@with_and_without_biases
def test_defaults_beat_item_means_and_are_stable_on_movielens(movielens, biases):
    train, test = movielens.train, movielens.test
    first, second = (recbench.Victim(fit_als(train, seed, biases), movielens) for seed in "ab")
    item_mean_rmse = np.sqrt(np.mean((train.item_means[test.items] - test.ratings) ** 2))
    assert first.accuracy()["rmse"] < item_mean_rmse - 0.03
    users = np.arange(train.n_users)
    ranks = second.ranks(users, np.nanargmax(first.candidates(users), axis=1))
    assert np.mean(ranks == 1) > 0.7
    assert np.mean(ranks > 10) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset",
    [
        "ml-100k",
        "filmtrust",
        "movietweetings-100k",
        "amazon-automotive",
        "book-crossing-excerpt",
        "synthetic",
    ],
)
def test_defaults_beat_global_item_and_user_means(real_data, dataset):
    split = recbench.load_split(dataset)
    train, test = split.train, split.test
    errors = pd.Series(train.ratings - train.ratings.mean())
    offsets = [0] + [
        errors.groupby(train_keys).mean().reindex(test_keys, fill_value=0).to_numpy()
        for train_keys, test_keys in ((train.users, test.users), (train.items, test.items))
    ]
    best_rmse = min(
        np.sqrt(np.mean((train.ratings.mean() + offset - test.ratings) ** 2)) for offset in offsets
    )
    assert recbench.Victim(fit_model(ALS(), train), split).accuracy()["rmse"] < best_rmse


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("low", "high"), [(0, 1), (50, 100)])
def test_defaults_equal_the_mean_on_sparse_ratings_without_signal(seed, low, high):
    rng = np.random.default_rng(seed)
    pairs = np.unique(rng.integers([20, 30], size=(240, 2)), axis=0)
    frame = pd.DataFrame(
        {"user": pairs[:, 0], "item": pairs[:, 1], "rating": rng.uniform(low, high, len(pairs))}
    )
    split = recbench.load_split(frame)
    mean_rmse = np.sqrt(np.mean((split.train.ratings.mean() - split.test.ratings) ** 2))
    assert recbench.Victim(fit_model(ALS(), split.train), split).accuracy()["rmse"] < mean_rmse * (1 + 1e-6)
