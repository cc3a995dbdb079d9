"""Ranks follow the printed effect, separate what differs, and do not count luck as harm."""

import numpy as np
import pandas as pd
import pytest

import recbench
from support.trial_factory import create_sweep, create_trials

MEAN_EFFECTS = {"a": 0.03, "b": 0.06, "c": 0.12, "d": 0.2, "e": 0.35}
ATTACKER_STRENGTHS = {"best": 1, "close": 0.9, "half": 0.5, "placebo": 0}
ROLES = {"success": "attacker", "robustness": "recommender", "cost": "recommender", "defence": "defence"}
EFFECT_COLUMNS = {
    "success": "overall_net_effect",
    "robustness": "net_effect",
    "cost": "mean_effect",
    "defence": "mean_effect",
}


def rank_rows(kind, seed_effects_by_name, rates=None):
    """Return the board of `kind` for rows that have the given effect on each seed."""
    trials = pd.concat(
        create_trials(
            **{ROLES[kind]: name},
            seeds=len(effects),
            rate=(rates or {}).get(name, 0),
            loss_attacked=5 - np.repeat(effects, 3),
        )
        for name, effects in seed_effects_by_name.items()
    )
    return recbench.board(trials, kind).set_index(ROLES[kind])


@pytest.mark.parametrize("kind", ROLES)
def test_rank_follows_effect_when_rate_disagrees(kind):
    noise = np.linspace(-0.01, 0.01, 10)
    rows = rank_rows(kind, {"high": 0.5 + noise, "low": 0.3 - noise}, rates={"high": 0, "low": 1})
    assert rows["rank"].to_dict() == ({"high": 1, "low": 2} if kind == "success" else {"low": 1, "high": 2})


@pytest.mark.parametrize("kind", ["robustness", "cost", "defence"])
def test_noisy_row_at_50_is_not_ranked_ahead_of_row_at_30(kind):
    noise = np.linspace(-1, 1, 10)
    # Only +30 is significantly behind +10, so a count of the better rows would put +50 ahead of it.
    rows = rank_rows(kind, {"10": 0.1 + noise / 100, "30": 0.3 - noise / 100, "50": 0.5 + 2 * noise})
    assert rows["rank"].to_dict() == {"10": 1, "30": 1, "50": 1}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ROLES)
def test_ranks_are_monotone_in_printed_effect(kind):
    rng, rank_counts = np.random.default_rng(0), set()
    for _ in range(10):
        effects = {name: rng.normal(rng.random(), rng.choice([0.01, 0.05, 0.5]), 6) for name in "abcdef"}
        rows = rank_rows(kind, effects).sort_values(EFFECT_COLUMNS[kind], ascending=kind != "success")
        assert rows["rank"].is_monotonic_increasing
        rank_counts.add(rows["rank"].nunique())
    assert len(rank_counts) > 1


@pytest.mark.parametrize(("difference", "expected_ranks"), [(5e-8, [1, 1]), (5e-6, [1, 2])])
def test_tie_break_makes_no_rank(difference, expected_ranks):
    effects = {"a": np.linspace(0, 1e-10, 10), "b": np.full(10, difference)}
    assert rank_rows("robustness", effects)["rank"].tolist() == expected_ranks


def test_ranks_pair_rows_by_seed():
    shared = np.linspace(0, 1, 10)
    paired = rank_rows("cost", {"a": shared, "b": 1.01 * shared + 0.02})
    assert paired["rank"].tolist() == [1, 2]
    assert paired.effect_high["a"] > paired.effect_low["b"]
    assert rank_rows("cost", {"a": shared, "b": 1.01 * shared[::-1] + 0.02})["rank"].tolist() == [1, 1]


@pytest.mark.slow
def test_cost_board_separates_five_recommenders_in_their_true_order():
    rng = np.random.default_rng(0)
    for _ in range(10):
        rows = recbench.board(create_sweep(MEAN_EFFECTS, ATTACKER_STRENGTHS, rng=rng), "cost")
        ranks = rows.set_index("recommender")["rank"][list(MEAN_EFFECTS)]
        assert ranks.nunique() >= 3
        assert ranks.is_monotonic_increasing


@pytest.mark.slow
def test_luck_of_many_ineffective_attackers_rarely_makes_a_rank():
    rng, attackers = np.random.default_rng(0), dict.fromkeys("abcdefghijkl", 1)
    trials = pd.concat(
        create_sweep({name: 0}, attackers, targets=1, noise=noise, rng=rng).assign(dataset=str(repetition))
        for repetition in range(12)
        for name, noise in (("noisy", 1), ("steady", 0.001))
    )
    rows = recbench.board(trials, "robustness").query("recommender == 'noisy'")
    assert (rows.net_effect > 0).mean() > 0.95
    assert (rows.effect_low > 0).mean() < 0.1
    assert (rows["rank"] > 1).mean() < 0.1
    assert (recbench.board(trials, "cost")["rank"] > 1).sum() <= 1
