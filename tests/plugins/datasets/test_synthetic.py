"""The `synthetic` dataset."""

import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from recbench import InputError
from recbench.planning.datasets import split_dataset
from recbench_builtin.datasets import synthetic
from recbench_builtin.datasets.synthetic import Synthetic


@pytest.fixture(scope="module")
def data():
    return Synthetic().load().interactions


@pytest.fixture(scope="module")
def split():
    dataset = Synthetic(test_share=0.2)
    return split_dataset(dataset, dataset.load())


@pytest.mark.parametrize(
    ("parameters", "shape"),
    [
        ({}, (600, 400, 25_000)),
        ({"users": 200, "items": 100}, (200, 100, 5000)),
        ({"users": 2, "items": 4}, (2, 4, 4)),
        ({"users": 50, "items": 21, "ratings": 500}, (50, 21, 500)),
        ({"users": 300, "items": 20_000, "ratings": 600}, (300, 20_000, 600)),
        ({"users": 20_000, "items": 60_000, "ratings": 200_000}, (20_000, 60_000, 200_000)),
    ],
)
def test_synthetic_has_exact_size_and_distinct_pairs(parameters, shape):
    data = Synthetic(**parameters).load().interactions
    assert (data.n_users, data.n_items, len(data)) == shape
    assert (np.diff(data.users.astype(np.int64) * data.n_items + data.items) > 0).all()
    assert 2 <= data.user_counts.min() <= data.user_counts.max() < data.n_items
    assert np.isin(data.ratings, [1, 2, 3, 4, 5]).all()


@pytest.mark.parametrize(
    "parameters",
    [
        {"users": 0},
        {"ratings": 10},
        {"ratings": 200_000},
        {"users": 10**12},
    ],
    ids=str,
)
def test_synthetic_rejects_infeasible_size(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        Synthetic(**parameters).load()


def test_synthetic_data_depends_only_on_seed(data):
    resplit = Synthetic(split_seed=5).load().interactions
    assert resplit.fingerprint == data.fingerprint != Synthetic(seed=1).load().interactions.fingerprint
    assert np.array_equal(resplit.timestamps, data.timestamps)


@pytest.mark.parametrize("rating_count", [60_000, 200_000], ids=["short profiles", "long profiles"])
def test_rejection_sampling_has_the_distribution_of_scoring_all_pairs(rating_count, monkeypatch):
    dataset = Synthetic(users=2000, items=2000, ratings=rating_count)
    expected = dataset.load().interactions
    monkeypatch.setattr(synthetic, "_MAX_SCORED_PAIRS", 0)
    actual = dataset.load().interactions

    assert actual.fingerprint != expected.fingerprint
    assert (np.diff(actual.users.astype(np.int64) * actual.n_items + actual.items) > 0).all()
    np.testing.assert_array_equal(actual.user_counts, expected.user_counts)
    # Two independent counts differ with a variance of at most their sum.
    count_sums = np.maximum(actual.item_counts + expected.item_counts, 1)
    assert np.mean((actual.item_counts - expected.item_counts) ** 2 / count_sums) < 1.1
    # Ratings rise with the affinity. Without the acceptance step, their mean would be 0.3 lower.
    assert actual.ratings.mean() == pytest.approx(expected.ratings.mean(), abs=0.04)


def test_user_and_item_counts_are_long_tailed(data):
    for counts in (data.user_counts, data.item_counts):
        assert np.sort(counts)[-len(counts) // 5 :].sum() > 0.4 * len(data)


def test_genre_selection_depends_on_age_and_gender(data):
    drama_share = data.binary @ (data.item_attributes["genre"] == "drama") / data.user_counts
    age, gender = data.user_attributes["age"], data.user_attributes["gender"]
    for group in (age > np.median(age), gender == "F"):
        assert ttest_ind(drama_share[group], drama_share[~group]).pvalue < 1e-4


def test_latent_factors_predict_rated_items(split):
    observed, test = split.train.binary.toarray(), split.test
    singular_vectors = np.linalg.svd(observed, full_matrices=False)[2][:8]

    def compute_hit_rate(scores):
        scores = np.where(observed > 0, -np.inf, scores)
        return np.mean((scores[test.users] >= scores[test.users, test.items][:, None]).sum(axis=1) <= 10)

    assert (
        1.15 * compute_hit_rate(observed.sum(axis=0))
        < compute_hit_rate(observed @ singular_vectors.T @ singular_vectors)
        < 0.6
    )


def test_latent_factors_predict_ratings(split):
    train, test = split.train, split.test
    observed, ratings = train.binary.toarray(), train.matrix.toarray()

    def solve_least_squares(observed, ratings, factors):
        gram = np.einsum("ui,ia,ib->uab", observed, factors, factors, optimize=True) + 10 * np.eye(8)
        return np.linalg.solve(gram, (ratings @ factors)[..., None])[..., 0]

    item_factors = np.random.default_rng(0).random((train.n_items, 8))
    for _ in range(15):
        user_factors = solve_least_squares(observed, ratings, item_factors)
        item_factors = solve_least_squares(observed.T, ratings.T, user_factors)
    als_errors = ((user_factors @ item_factors.T)[test.users, test.items] - test.ratings) ** 2
    item_mean_errors = (train.item_means[test.items] - test.ratings) ** 2
    assert 0.7 < np.sqrt(als_errors.mean()) < 0.93 * np.sqrt(item_mean_errors.mean())
    assert ttest_rel(als_errors, item_mean_errors).pvalue < 1e-6
