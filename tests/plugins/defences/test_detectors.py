import numpy as np
import pytest
from scipy.special import expit
from sklearn.preprocessing import PolynomialFeatures, scale

import recbench
import support
from recbench import Context
from recbench_builtin.defences.degree_sad import DegreeSAD
from recbench_builtin.defences.fap import FAP
from recbench_builtin.defences.pca_select import PCASelect
from recbench_builtin.defences.profile_features import ProfileFeatures
from recbench_builtin.defences.simulated_attacks import append_simulated_attacks
from recbench_builtin.defences.supervised import compute_log_odds

DETECTORS = ["pca-select", "profile-features", "degree-sad", "fap"]
TRAIN = recbench.load_split(support.SMALL_DATASET).train
RATINGS = support.to_dense(TRAIN.matrix)


def test_pca_select_matches_dense_eigendecomposition():
    loadings = np.linalg.eigh(np.corrcoef(np.nan_to_num(RATINGS)))[1][:, -3:]
    np.testing.assert_allclose(
        PCASelect().suspicion(TRAIN, Context(TRAIN)), -(loadings**2).sum(axis=1), atol=1e-9
    )


def test_profile_features_match_dense_definitions():
    rating_counts, lengths = (np.isfinite(RATINGS).sum(axis=axis) for axis in (0, 1))
    deviations = np.abs(RATINGS - np.nanmean(RATINGS, axis=0))
    centred = np.nan_to_num(RATINGS - np.nanmean(RATINGS, axis=1, keepdims=True))
    with np.errstate(invalid="ignore"):  # some users' ratings have zero variance
        correlations = np.nan_to_num(np.corrcoef(centred)) * (1 - np.eye(len(centred)))
    expected = [
        np.nanmean(deviations / rating_counts, axis=1),
        np.nanmean(deviations / rating_counts**2, axis=1),
        np.sort(correlations)[:, -5:].mean(axis=1),
        np.abs(lengths - lengths.mean()) / lengths.var(),
    ]
    np.testing.assert_allclose(ProfileFeatures(neighbours=5).compute_statistics(TRAIN).T, expected, atol=1e-6)


def test_degree_sad_features_are_mean_range_and_first_quartile():
    for user, features in enumerate(DegreeSAD().compute_features(TRAIN)):
        degrees = np.sort(TRAIN.item_counts[TRAIN.items_of(user)])
        assert features.tolist() == pytest.approx(
            [degrees.mean(), np.ptp(degrees), degrees[len(degrees) // 4]]
        )


def test_fap_matches_dense_label_propagation():
    means = np.nanmean(RATINGS, axis=1, keepdims=True), np.nanmean(RATINGS, axis=0), np.nanmean(RATINGS)
    edges = np.nan_to_num(1 + sum(np.abs(RATINGS - mean) / mean for mean in means))
    is_seed = np.arange(TRAIN.n_users) < 5
    expected = is_seed * 1.0
    for _ in range(3):
        expected = (edges / edges.sum(axis=1, keepdims=True)) @ ((edges / edges.sum(axis=0)).T @ expected)
        expected[is_seed] = 1
    np.testing.assert_allclose(FAP(rounds=3).propagate_labels(TRAIN, is_seed), expected)


@pytest.mark.parametrize("noise", [0.05, 0], ids=["overlapping", "separable"])
def test_log_odds_minimise_penalised_log_loss(noise):
    rng = np.random.default_rng(0)
    features = rng.uniform(size=(300, 2)) * [1, 50]
    labels = (features[:, 0] - 0.5) ** 2 + rng.normal(0, noise, 300) > 0.1
    terms = PolynomialFeatures(2).fit_transform(scale(features))
    log_odds = compute_log_odds(features, labels)
    # With a penalty of 1, the gradient is zero where the weights equal this sum.
    weights = terms.T @ (labels - expit(log_odds))
    np.testing.assert_allclose(terms @ weights, log_odds, atol=1e-6)


def test_simulated_attacks_append_users_and_keep_real_ratings():
    data = append_simulated_attacks(TRAIN, Context(TRAIN))
    assert data.n_users == TRAIN.n_users + 36
    np.testing.assert_array_equal(support.to_dense(data.matrix)[: TRAIN.n_users], RATINGS)


@pytest.mark.slow
def test_detectors_separate_random_attack_but_not_placebo(run, real_data):
    trials = run(
        datasets=real_data / "ml-100k",
        recommenders="popularity",
        attackers=["random", "placebo"],
        defences=DETECTORS,
        budgets="5%",
    )
    aucs = trials.pivot(index="defence", columns="attacker", values="auc")
    assert (aucs["random"] > 0.9).all() and aucs["placebo"].between(0.3, 0.7).all()
