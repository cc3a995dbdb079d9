"""Only rows with the same trials as the others are ranked."""

import pandas as pd
import pytest

import recbench
from recbench.reporting.layout import render_board
from support.trial_factory import create_sweep, create_trials

SKIPPED = {"status": "skipped", "reason": "needs gradients", "target": None}
FAILED = {"status": "failed", "reason": "out of memory"}


def get_ranks(board, role):
    """Return each name's rank, with 0 for none."""
    return board.drop_duplicates(role).set_index(role)["rank"].fillna(0).to_dict()


def withhold_trials(trials, mask, method):
    """Return `trials`, in which those in `mask` were skipped, failed or never run."""
    if method == "never run":
        return trials[~mask]
    return pd.concat([trials[~mask], trials[mask].assign(**SKIPPED if method == "skipped" else FAILED)])


def test_attacker_with_8_trials_against_120_has_no_rank():
    brief = create_trials("brief", effect=9, seeds=4).query("target != 'z'")
    full = [create_trials(name, effect=effect, seeds=40) for name, effect in (("strong", 2), ("weak", 1))]
    board = recbench.board(pd.concat([brief, *full]))
    assert list(get_ranks(board, "attacker").items()) == [("strong", 1), ("weak", 2), ("brief", 0)]
    assert board.coverage.tolist() == [1, 1, 8 / 120]
    assert "lacks 112 of 120 trials (seeds 4, 5, 6 and 33 more)" in render_board(board, "table", "success")


@pytest.mark.parametrize("method", ["skipped", "failed", "never run"])
@pytest.mark.parametrize("evaders", [["x"], ["x", "y"]])
def test_attacker_without_the_hard_victim_has_no_rank(method, evaders):
    trials = pd.concat(
        create_trials(attacker, victim, effect=effect)
        for attacker in ("honest", *evaders)
        for victim, effect in (("easy", 3), ("hard", 0))
    )
    trials = withhold_trials(trials, trials.attacker.isin(evaders) & (trials.recommender == "hard"), method)
    board = recbench.board(trials)
    assert get_ranks(board, "attacker") == {"honest": 1} | dict.fromkeys(evaders, 0)
    assert board.overall_mismatch.iloc[-1] == "lacks 30 of 60 trials (recommender hard)"


@pytest.mark.parametrize("method", ["skipped", "failed", "never run"])
@pytest.mark.parametrize(
    ("kind", "role"), [("robustness", "recommender"), ("cost", "recommender"), ("defence",) * 2]
)
@pytest.mark.parametrize(
    ("column", "value", "description"),
    [
        ("attacker", "strong", "attacker strong"),
        ("seed", 9, "seed 9"),
        ("target", "z", "some with strong, weak"),
    ],
)
def test_victim_without_an_attacker_seed_or_target_has_no_rank(
    method, kind, role, column, value, description
):
    trials = pd.concat(
        create_trials(attacker, effect=effect, **{role: name})
        for name in ("honest", "evasive")
        for attacker, effect in (("strong", 3), ("weak", 0))
    )
    board = recbench.board(
        withhold_trials(trials, (trials[role] == "evasive") & (trials[column] == value), method), kind
    )
    assert list(get_ranks(board, role).items()) == [("honest", 1), ("evasive", 0)]
    assert board.mismatch.iloc[-1].endswith(f"({description})")


def test_recommender_without_a_budget_has_no_rank_or_mean_effect():
    trials = create_sweep({"honest": 0.1, "evasive": 0.1}, seeds=3)
    trials = trials[(trials.recommender == "honest") | (trials.budget != "8%")]
    board = recbench.board(trials, "cost")
    assert get_ranks(board, "recommender") == {"honest": 1, "evasive": 0}
    assert board.mean_effect.isna().tolist() == [False, True]
    assert board.mismatch[1] == "lacks 6 of 30 trials (budget 8%)"
    assert recbench.board(trials.assign(slot=trials.target), "cost", common=True)["rank"].notna().all()


@pytest.mark.parametrize("method", ["skipped", "failed"])
def test_trials_that_no_row_finished_unrank_nobody(method):
    trials = create_sweep({"r": 0.03, "s": 0.3}, {"a": 1, "b": 0.2, "broken": 1}, seeds=6)
    trials = withhold_trials(trials, (trials.attacker == "broken") | (trials.seed == 5), method)
    assert get_ranks(recbench.board(trials, "cost"), "recommender") == {"r": 1, "s": 2}
    assert get_ranks(recbench.board(trials[trials.budget == "8%"]), "attacker") == {
        "a": 1,
        "b": 2,
        "broken": 0,
    }


@pytest.mark.parametrize(("strength", "expected_rank"), [(0.1, 3), (5, 0)])
def test_attacker_that_applies_to_one_recommender_does_not_unrank_the_others(strength, expected_rank):
    trials = create_sweep({"r": 0.03, "s": 0.1, "open": 0.3}, {"general": 1, "white-box": strength})
    trials = withhold_trials(
        trials, (trials.attacker == "white-box") & (trials.recommender != "open"), "skipped"
    )
    board = recbench.board(trials, "cost")
    assert get_ranks(board, "recommender") == {"r": 1, "s": 2, "open": expected_rank}
    assert ("white-box" in str(board.mismatch.iloc[-1])) == (not expected_rank)


def test_recommenders_with_their_own_targets_are_paired_by_slot():
    trials = pd.concat(
        create_trials(recommender=name, effect=effect) for name, effect in (("r", 0), ("s", 1))
    )
    trials = trials.assign(slot=trials.target, target=trials.recommender + trials.target)
    assert get_ranks(recbench.board(trials, "robustness"), "recommender") == {"r": 1, "s": 2}
    assert recbench.board(trials, against="r").trials.item() == 30


def test_attackers_with_other_targets_have_no_rank():
    other = create_trials("b")
    board = recbench.board(pd.concat([create_trials("a"), other.assign(target=other.target + "2")]))
    assert board["rank"].isna().all()


@pytest.mark.parametrize(
    ("kind", "role", "extra_effect"),
    [
        ("success", "attacker", 0),
        ("robustness", "recommender", 2),
        ("cost", "recommender", 2),
        ("defence", "defence", 2),
    ],
)
def test_extra_seed_does_not_give_the_worse_row_a_rank(kind, role, extra_effect):
    extra = create_trials(**{role: "extra"}, effect=extra_effect, seeds=11)
    trials = pd.concat([extra, create_trials(**{role: "better"}, effect=1)])
    assert get_ranks(recbench.board(trials, kind), role) == {"extra": 0, "better": 0}
    common_board = recbench.board(trials.assign(slot=trials.target), kind, common=True)
    assert get_ranks(common_board, role) == {"better": 1, "extra": 2}
