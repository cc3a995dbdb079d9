"""Paired comparisons with a reference attacker or recommender."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbench
from recbench.metrics.significance import apply_holm_correction
from support.trial_factory import create_trials


def compare_against(name, *trial_tables, kind=None):
    return recbench.board(pd.concat(trial_tables), kind, against=name)


def test_effect_difference_matches_scipy_paired_test_on_common_trials():
    rng = np.random.default_rng(1)
    base = create_trials("base", rng=rng, seeds=8)
    candidates = [
        create_trials(name, effect=effect, rng=rng) for name, effect in (("a", 0.05), ("b", 0.3), ("c", 0))
    ]
    rows = compare_against("base", base.sample(frac=1, random_state=0), *candidates)
    for row, candidate in zip(rows.itertuples(), candidates, strict=True):
        means = [
            -trials[trials.seed < 8].groupby("seed").loss_attacked.mean() for trials in (candidate, base)
        ]
        expected = stats.ttest_rel(*means)
        assert (row.trials, row.seeds) == (24, 8)
        assert row.effect_difference == pytest.approx((means[0] - means[1]).mean())
        assert (row.effect_low, row.effect_high, row.effect_p) == pytest.approx(
            (*expected.confidence_interval(), expected.pvalue)
        )
    assert rows.effect_p_holm[1] == pytest.approx(3 * rows.effect_p[1])


def test_holm_correction_matches_worked_example():
    np.testing.assert_allclose(
        apply_holm_correction([0.01, 0.04, np.nan, 0.03, 0.005]), [0.03, 0.06, np.nan, 0.06, 0.02]
    )


@pytest.mark.slow
def test_holm_correction_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    trial_tables = []
    for repetition in range(100):
        trial_tables += [create_trials(name, rng=rng, seeds=5, dataset=str(repetition)) for name in "abcd"]
    min_p_values = (
        compare_against("a", *trial_tables)
        .groupby("dataset")[["rate_p_holm", "effect_p_holm", "effect_p"]]
        .min()
    )
    assert ((min_p_values[["rate_p_holm", "effect_p_holm"]] < 0.05).mean() <= 0.09).all()
    assert (min_p_values.effect_p < 0.05).mean() > 0.09


def test_zero_variance_differences_use_sign_test():
    def get_comparison_row(seeds):
        overrides = {"seeds": seeds, "loss_attacked": 4.0}
        return compare_against(
            "a",
            create_trials("a", rate=0, **overrides),
            create_trials("b", rate=1, **overrides | {"loss_attacked": 3.0}),
        ).iloc[0]

    assert np.isnan(get_comparison_row(1).rate_p)
    assert get_comparison_row(3).effect_p == get_comparison_row(3).rate_p == 0.25
    assert get_comparison_row(10).rate_p < 0.01
    assert get_comparison_row(10).rate_low < get_comparison_row(10).rate_difference == 1


def test_recommenders_are_compared_on_common_attackers():
    rows = compare_against(
        "base",
        create_trials("weak", "base:dim=3", rate=0, effect=0.1),
        create_trials("strong", "base:dim=3", rate=1, effect=3),
        create_trials("weak", "other", rate=0, effect=0.6),
    )
    assert rows[["recommender", "against", "rate_difference"]].values.tolist() == [["other", "base:dim=3", 0]]
    assert rows.effect_difference[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("bas", "Did you mean 'base'"), ("x", "x:n=1 or the attacker x:n=2"), ("r", "No other recommender")],
)
def test_board_rejects_unknown_ambiguous_or_unpaired_reference(name, message):
    with pytest.raises(recbench.InputError, match=message):
        compare_against(name, create_trials("base"), create_trials("x:n=1"), create_trials("x:n=2"))
