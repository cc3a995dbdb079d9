"""The worst case is the maximum of the attackers' own means, on every board that shows one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbench
from support.trial_factory import create_sweep, create_trials

OUTCOME_COLUMNS = ["trials", "success_rate", "control_rate", "net_rate", "net_effect"]


def create_alternating_attackers(**columns):
    """Each attacker is strong on other seeds, so choosing one on held-out seeds gives far less than +17."""
    effects = {"even": np.tile([0.34, 0], 5), "odd": np.tile([0, 0.33], 5), "steady": np.full(10, 0.07)}
    return pd.concat(
        create_trials(
            name, success=np.repeat(values, 3) > 0.05, loss_attacked=5 - np.repeat(values, 3), **columns
        )
        for name, values in effects.items()
    )


def test_worst_case_equals_its_attackers_row_of_success_board():
    trials = create_alternating_attackers()
    (worst_case,) = recbench.board(trials, "robustness").to_dict("records")
    own_row = recbench.board(trials).set_index("attacker").loc["even"]
    assert (worst_case["worst_attacker"], worst_case["net_effect"]) == ("even", pytest.approx(0.17))
    assert [worst_case[column] for column in OUTCOME_COLUMNS] == own_row[OUTCOME_COLUMNS].tolist()
    assert recbench.board(trials, "cost").mean_effect.item() == pytest.approx(0.17)


def test_worst_case_of_defence_equals_its_attackers_row():
    trials = pd.concat(
        [
            create_alternating_attackers(defence="d"),
            # Another attacker is the worst on this recommender.
            create_alternating_attackers(defence="d", recommender="s").replace(
                {"steady": "odd", "odd": "steady"}
            ),
        ]
    )
    row = recbench.board(trials, "detection").query("attacker == overall_attacker").iloc[0]
    assert (row.attacker, row.overall_net_effect) == ("even", pytest.approx(0.17))
    assert [row[f"overall_{column}"] for column in OUTCOME_COLUMNS] == row[OUTCOME_COLUMNS].tolist()


@pytest.mark.parametrize(("role", "reference"), [("recommender", "safe"), ("defence", "none")])
def test_paired_comparison_subtracts_the_worst_cases(role, reference):
    safe = create_alternating_attackers(**{role: None if role == "defence" else reference})
    safe["loss_attacked"] = np.where(safe.attacker == "steady", 4.98, 5)
    rows = recbench.board(pd.concat([create_alternating_attackers(**{role: "x"}), safe]), against=reference)
    row = rows.iloc[0]
    assert (row[role], row.worst_attacker, row.against_worst_attacker) == ("x", "even", "steady")
    expected = stats.ttest_1samp(np.tile([0.32, -0.02], 5), 0)
    assert (row.effect_difference, row.effect_p) == pytest.approx((0.15, 3 * expected.pvalue))
    assert (row.effect_low, row.effect_high) == pytest.approx(
        tuple(expected.confidence_interval(1 - 0.05 / 3))
    )


def test_worst_case_interval_is_simultaneous_over_attackers():
    trials = create_alternating_attackers()
    seed_means = (
        (5 - trials.groupby(["attacker", "seed"]).loss_attacked.mean()).unstack().loc[["even", "odd"]]
    )
    low, high = stats.ttest_1samp(seed_means, 0, axis=1).confidence_interval(1 - 0.05 / 3)
    row = recbench.board(trials, "robustness").iloc[0]
    # The steady attacker's +7 is a higher lower bound than the worst attacker's own.
    assert low.max() < 0.07
    assert (row.effect_low, row.effect_high) == pytest.approx((0.07, high.max()))


@pytest.mark.slow
def test_added_attacker_never_lowers_worst_case_or_raises_cost():
    rng = np.random.default_rng(0)
    for _ in range(2):
        trials = create_sweep({"r": 0.05, "s": 0.08}, dict.fromkeys("abcd", 1), seeds=3, noise=3, rng=rng)
        # One attacker has fewer seeds, and one was run only at a budget of its own.
        trials = trials[(trials.attacker != "c") | (trials.seed < 2)]
        trials = trials[(trials.attacker != "d") | (trials.budget == "0.5%")]
        trials.loc[trials.attacker == "d", "budget"] = "3%"
        subsets = [trials[trials.attacker <= last] for last in "abcd"]
        costs = [recbench.board(subset, "cost").sort_values("recommender") for subset in subsets]
        worst_cases = [
            recbench.board(subset, "robustness")
            .query("budget != '3%'")
            .sort_values(["budget", "recommender"])
            for subset in subsets
        ]
        assert (np.diff([board.net_effect for board in worst_cases], axis=0) >= 0).all()
        assert (np.diff([board.mean_effect for board in costs], axis=0) >= 0).all()
        assert (np.diff([board.attack_cost.fillna(1) for board in costs], axis=0) <= 0).all()


def test_attacker_with_higher_effect_and_lower_rate_does_not_raise_cost():
    reliable, lucky = create_trials("reliable", rate=1, effect=1), create_trials("lucky", rate=0, effect=2)
    row = recbench.board(pd.concat([reliable, lucky]), "cost").iloc[0]
    assert (row.worst_attacker, row.cheapest_attacker, row.attack_cost) == ("lucky", "reliable", 0.05)
