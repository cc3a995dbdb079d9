"""The latent generator's realism, privacy and edge cases."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from scipy.stats import ks_2samp, spearmanr
from sklearn.linear_model import LogisticRegression

import recbench
import support
from recbench_builtin.attackers.generative import item_selection, latent
from recbench_builtin.attackers.generative.density import CopulaMixture
from recbench_builtin.attackers.generative.latent import LatentGenerator
from recbench_builtin.numerics.newton import compute_newton_steps
from support.realism_discriminator import compute_detection_aucs, compute_max_jaccard, evaluate_realism


def fit_and_sample(train, count=400):
    context = recbench.Context(train)
    return pickle.loads(pickle.dumps(LatentGenerator.fit(train, context))).sample_profiles(count, context.rng)


def convert_to_interactions(profiles):
    return recbench.Interactions.from_matrix(sp.csr_array(profiles))


@pytest.fixture(scope="module")
def clustered_levels():
    """Two clusters of users. A cluster prefers half of the items, and rates those more often and higher."""
    rng = np.random.default_rng(0)
    is_preferred = (np.arange(400) % 2 == 0)[:, None] == (np.arange(120) < 60)
    probabilities = np.where(is_preferred, 0.5, 0.1) * rng.uniform(0.4, 1.6, (400, 1))
    probabilities *= rng.uniform(0.1, 1.2, 120)
    is_rated = rng.random(is_preferred.shape) < probabilities
    return is_rated * np.rint(rng.normal(np.where(is_preferred, 4, 2), 0.8)).clip(1, 5)


@pytest.mark.slow
def test_generator_preserves_lengths_clusters_and_preferences(clustered_levels):
    def compute_statistics(profiles):
        """Return the mean length, the preferred half's share of ratings, and both halves' mean levels."""
        is_rated = profiles > 0
        prefers_first_half = is_rated[:, :60].sum(axis=1) > is_rated[:, 60:].sum(axis=1)
        is_preferred = prefers_first_half[:, None] == (np.arange(120) < 60)
        mean_levels = [profiles[is_rated & mask].mean() for mask in (is_preferred, ~is_preferred)]
        return is_rated.sum(axis=1).mean(), is_preferred[is_rated].mean(), *mean_levels

    fake_levels = fit_and_sample(convert_to_interactions(clustered_levels))
    length, share, preferred_level, other_level = compute_statistics(fake_levels)
    expected = compute_statistics(clustered_levels)[:3]
    np.testing.assert_allclose([length, share, preferred_level], expected, rtol=0.1)
    # Shrinkage preserves about half of the real difference of 2 levels. Item means alone would preserve none.
    assert preferred_level - other_level > 0.7
    assert ks_2samp((clustered_levels > 0).sum(axis=1), (fake_levels > 0).sum(axis=1)).statistic < 0.05


@pytest.mark.slow
def test_classifiers_detect_independent_items_but_not_real_users(clustered_levels):
    shuffled_levels = np.random.default_rng(0).permuted(clustered_levels[200:], axis=0)
    assert max(compute_detection_aucs(clustered_levels[:200], shuffled_levels).values()) > 0.9
    assert max(compute_detection_aucs(clustered_levels[:200], clustered_levels[200:]).values()) < 0.6


@pytest.mark.slow
def test_samples_are_no_closer_to_training_users_than_held_out_users(clustered_levels):
    training_users, held_out_users = clustered_levels[:300], clustered_levels[300:]
    similarities = compute_max_jaccard(
        fit_and_sample(convert_to_interactions(training_users)), training_users
    )
    assert similarities.mean() < 1.1 * compute_max_jaccard(held_out_users, training_users).mean()
    assert similarities.max() < 0.8


@pytest.mark.slow
def test_generator_calibrates_popularity_on_all_users(clustered_levels, monkeypatch):
    monkeypatch.setattr(latent, "_MAX_TRAINING_USERS", 20)
    shares = (fit_and_sample(convert_to_interactions(clustered_levels), 3000) > 0).mean(axis=0)
    real_shares = (clustered_levels > 0).mean(axis=0)
    assert np.corrcoef(shares, real_shares)[0, 1] > 0.98


@pytest.mark.slow
def test_principal_components_match_dense_svd(clustered_levels):
    is_rated = (clustered_levels > 0)[:, 45:75]
    is_rated = is_rated[is_rated.any(axis=1)]
    normalized = is_rated / np.sqrt(is_rated.sum(axis=1, keepdims=True)) / (is_rated.sum(axis=0) + 1) ** 0.25
    left, singular_values, _ = np.linalg.svd(normalized - normalized.mean(axis=0), full_matrices=False)
    expected = (left * np.sqrt(len(left) * singular_values / singular_values[0]))[:, :16]
    expected *= np.sign(expected[np.abs(expected).argmax(axis=0), range(16)])
    actual = item_selection._compute_principal_components(sp.csr_array(is_rated), np.random.default_rng(0))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.slow
def test_item_selection_fit_is_independent_of_block_size(clustered_levels, monkeypatch):
    def fit_item_weights():
        return item_selection.ItemSelectionModel.fit(
            convert_to_interactions(clustered_levels).binary, np.random.default_rng(0)
        )[0].item_weights

    unblocked_weights = fit_item_weights()
    monkeypatch.setattr(item_selection, "_ELEMENTS_PER_BLOCK", 3000)
    np.testing.assert_allclose(fit_item_weights(), unblocked_weights, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [
        [[3]],
        [[1, 5, 2]],
        [[1], [2], [5]],
        [[1, 1], [1, 1], [1, 1]],
        [[0, None, None], [None, None, None], [-1, 1, None]],
    ],
)
def test_generator_samples_valid_profiles_from_degenerate_data(rows):
    train = support.create_interactions(rows)
    sample = fit_and_sample(train, 50)
    assert sample.shape == (50, train.n_items)
    assert set(sample.ravel()) <= set(range(int(train.scale.high - train.scale.low) + 2))
    assert set((sample > 0).sum(axis=1)) <= set(train.user_counts) - {0}
    assert not sample[:, train.item_counts == 0].any()


@pytest.mark.slow
def test_copula_mixture_preserves_skewed_marginals_and_nonlinear_dependence():
    rng = np.random.default_rng(0)
    first_column = rng.normal(size=2000)
    points = np.column_stack([first_column, np.exp(abs(first_column) + 0.2 * rng.normal(size=2000))])
    draws = CopulaMixture.fit(points, rng).sample(2000, rng)
    assert ks_2samp(points, draws).statistic.max() < 0.04
    assert spearmanr(abs(draws[:, 0]), draws[:, 1]).statistic > 0.7
    assert np.isin(draws, points).mean() < 0.01


@pytest.mark.slow
def test_copula_mixture_does_not_amplify_rounding_errors():
    rng = np.random.default_rng(0)
    points = rng.integers(4, size=(400, 3)).astype(float)
    first, second = (
        CopulaMixture.fit(points + 1e-6 * rng.normal(size=points.shape), np.random.default_rng(1))
        for _ in range(2)
    )
    np.testing.assert_allclose(first.mixture.means, second.mixture.means, atol=1e-4)


def test_newton_steps_converge_to_ridge_logistic_regression():
    rng = np.random.default_rng(0)
    features, labels, weights = rng.normal(size=(50, 4)), rng.integers(2, size=(3, 50)), np.zeros((3, 4))
    for _ in range(5):
        probabilities = expit(weights @ features.T)
        weights += compute_newton_steps(
            labels - probabilities, probabilities * (1 - probabilities), features, np.full(4, 2), weights
        )
    reference = LogisticRegression(alpha=2, fit_intercept=False, tol=1e-10)
    np.testing.assert_allclose(weights, [reference.fit(features, row).coef_[0] for row in labels], atol=1e-6)


@pytest.mark.slow
def test_generator_meets_realism_thresholds_on_movielens(real_data):
    train = recbench.load_split("ml-100k").train
    context = recbench.Context(train, "0")
    report = evaluate_realism(train, LatentGenerator.fit(train, context), context.rng)
    assert report.js_ratio <= 1.5
    np.testing.assert_allclose(report.eigenvalue_ratios, 1, atol=0.2)
    assert max(report.aucs.values()) <= 0.7
    assert report.copy_count == 0
