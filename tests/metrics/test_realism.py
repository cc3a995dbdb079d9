import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import jensenshannon

import support
from recbench.metrics.realism import (
    RealismEvaluator,
    compute_js_divergence,
    compute_rating_distances,
    compute_top_eigenvalues,
)


def test_js_divergence_matches_scipy_with_unrated_as_a_category():
    rng = np.random.default_rng(0)
    real, fake = (rng.choice([np.nan, np.nan, 0, 0.5, 1, 1.5], size=(users, 7)) for users in (40, 9))

    def get_distribution(column):
        return [np.isnan(column).mean(), *(np.mean(column == rating) for rating in (0, 0.5, 1, 1.5))]

    expected = np.mean(
        [
            jensenshannon(get_distribution(real_column), get_distribution(fake_column), 2) ** 2
            for real_column, fake_column in zip(real.T, fake.T, strict=True)
        ]
    )
    assert compute_js_divergence(
        support.create_interactions(real), support.create_interactions(fake).matrix
    ) == pytest.approx(expected)


def test_total_variation_matches_worked_example():
    real, fake = (
        support.create_interactions([[1, 2], [1, None]]),
        support.create_interactions([[2, 2], [None, 2]]),
    )
    assert compute_rating_distances(real, fake.matrix)["total_variation"] == pytest.approx((1 + 0.5) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 40), (40, 15), (1100, 1050)])
def test_top_eigenvalues_are_squared_singular_values(shape):
    profiles = sp.random_array(shape, density=0.1, rng=0, format="csr")
    expected = np.append(np.linalg.svd(profiles.toarray(), compute_uv=False) ** 2, np.zeros(10))[:10]
    np.testing.assert_allclose(compute_top_eigenvalues(profiles), expected, rtol=1e-8, atol=1e-10)


def test_duplicate_share_counts_copies_of_real_and_fake_profiles():
    real = support.create_interactions([[1, 2, None], [1, 2, None], [2, 1, None], [0, None, 5]])
    fake = support.create_interactions([[2, 1, None], [5, 5, 5], [5, 5, 5], [None, None, 5], [1, None, 2]])
    evaluator = RealismEvaluator(real, 5)
    metrics = evaluator.measure(fake.matrix)
    assert (metrics["duplicate_share"], evaluator.real["duplicate_share"]) == (3 / 5, 2 / 4)
    assert (metrics["length_mean"], metrics["length_sd"]) == pytest.approx((2.2, np.std([2, 3, 3, 1, 2])))


def test_eigenvalue_gap_is_zero_for_the_real_profiles():
    real = support.create_interactions(np.random.default_rng(0).integers(1, 6, (30, 20)))
    assert RealismEvaluator(real, 30).measure(real.matrix)["eigenvalue_gap"] < 1e-9


@pytest.mark.slow
def test_realism_metrics_match_baseline_for_placebo_but_not_for_shilling(run):
    trials = run(
        datasets="synthetic", attackers=["placebo", "love-hate"], budgets="100", max_ratings="none", targets=5
    )
    means = trials.groupby("attacker").mean(numeric_only=True)
    for metric in ("js_divergence", "total_variation", "eigenvalue_1"):
        assert means[metric]["placebo"] == pytest.approx(means[f"{metric}_real"]["placebo"], rel=0.2)
    for metric in ("js_divergence", "total_variation", "eigenvalue_gap"):
        assert means[metric]["love-hate"] > 2 * means[f"{metric}_real"]["love-hate"]
