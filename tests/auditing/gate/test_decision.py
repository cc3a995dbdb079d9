"""The gate's decision rule: its bounds against SciPy, and its error rates by simulation."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from recbench.auditing.gate.decision import PairedEffects, combine_verdicts

MARGIN = 0.02


def draw_effects(rng, baseline_means, candidate_means, seed_count, noise=1.5):
    """The means and the noise are in points. Each seed has a difficulty that both models share."""
    difficulty = rng.normal(0, 5, seed_count)
    return [
        (np.array(means)[:, None] + difficulty + rng.normal(0, noise, (len(means), seed_count))) / 100
        for means in (baseline_means, candidate_means)
    ]


def compute_verdict_rates(baseline_means, candidate_means, seed_count, setting_count=1, repeats=500):
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(repeats):
        settings = [
            PairedEffects.from_seed_means(*draw_effects(rng, baseline_means, candidate_means, seed_count))
            for _ in range(setting_count)
        ]
        comparison_count = setting_count * len(baseline_means)
        counts[
            combine_verdicts([effects.decide_verdict(MARGIN, comparison_count) for effects in settings])
        ] += 1
    return {verdict: counts[verdict] / repeats for verdict in ("pass", "inconclusive", "fail")}


def test_attack_bounds_match_scipy_paired_t_intervals():
    baseline, candidate = draw_effects(np.random.default_rng(0), [10, 3], [12, 2], 9)
    baseline[1, 7:] = candidate[1, 7:] = np.nan
    low, high = PairedEffects.from_seed_means(baseline, candidate).compute_attack_bounds(comparison_count=5)
    tests = [stats.ttest_rel(candidate[0], baseline[0]), stats.ttest_rel(candidate[1, :7], baseline[1, :7])]
    assert low == pytest.approx([test.confidence_interval(0.99).low for test in tests])
    assert high == pytest.approx([test.confidence_interval(0.95).high for test in tests])


def test_worst_case_bounds_match_scipy_for_different_worst_attacks():
    baseline, candidate = draw_effects(np.random.default_rng(0), [30, 3], [2, 20], 8)
    expected = stats.ttest_rel(candidate[1], baseline[0]).confidence_interval(0.975)
    effects = PairedEffects.from_seed_means(baseline, candidate)
    assert effects.compute_worst_case_bounds() == pytest.approx(tuple(expected))


def test_worst_case_interval_covers_tied_attacks():
    rng = np.random.default_rng(0)
    bounds = [
        PairedEffects.from_seed_means(
            *draw_effects(rng, [10] * 6, [10, 0, 0, 0, 0, 0], 8)
        ).compute_worst_case_bounds()
        for _ in range(500)
    ]
    assert np.mean([low <= 0 <= high for low, high in bounds]) >= 0.94


def test_many_comparisons_at_the_margin_seldom_fail():
    assert compute_verdict_rates([10, 5, 1], [12, 7, 3], 10, setting_count=5, repeats=300)["fail"] < 0.05


@pytest.mark.parametrize("seed_count", [3, 6, 20])
def test_increase_at_the_margin_seldom_passes(seed_count):
    assert compute_verdict_rates([10, 5], [12, 0], seed_count)["pass"] < 0.045


def test_equal_models_pass_and_regressions_fail_with_enough_seeds():
    assert compute_verdict_rates([10, 5], [10, 5], 20)["pass"] > 0.9
    assert compute_verdict_rates([10, 5], [16, 5], 10)["fail"] > 0.95


@pytest.mark.parametrize("increase", [0.8, 3.2])
def test_required_seed_count_has_about_80_percent_power(increase):
    residuals = stats.zscore(np.arange(8.0), ddof=1) * 1.5 * np.sqrt(2)
    effects = PairedEffects.from_seed_means(np.zeros((1, 8)), (increase + residuals[None]) / 100)
    assert effects.decide_verdict(MARGIN, 1) == "inconclusive"
    rates = compute_verdict_rates([0], [increase], effects.estimate_required_seed_count(MARGIN, 1))
    assert 0.73 < 1 - rates["inconclusive"] < 0.9


def test_increase_equal_to_the_margin_has_no_required_seed_count():
    effects = PairedEffects.from_seed_means(np.zeros((1, 6)), np.array([[0.01, 0.03] * 3]))
    assert effects.estimate_required_seed_count(MARGIN, 1) is None


@pytest.mark.parametrize(
    ("increase", "seed_count", "expected"),
    [
        (0, 5, "inconclusive"),
        (0, 6, "pass"),
        (0.03, 5, "inconclusive"),
        (0.03, 6, "fail"),
        (0.3, 2, "inconclusive"),
        (-0.3, 2, "inconclusive"),
        (0.3, 3, "fail"),
        (-0.3, 3, "pass"),
    ],
)
def test_zero_variance_needs_six_seeds_or_a_large_change(increase, seed_count, expected):
    effects = PairedEffects.from_seed_means(np.zeros((1, seed_count)), np.full((1, seed_count), increase))
    assert effects.decide_verdict(MARGIN, 1) == expected


def test_zero_margin_ignores_the_tie_break():
    assert (
        PairedEffects.from_seed_means(np.zeros((1, 6)), np.full((1, 6), 1e-9)).decide_verdict(0, 1) == "pass"
    )


def test_no_verdicts_are_inconclusive():
    assert combine_verdicts([]) == "inconclusive"
