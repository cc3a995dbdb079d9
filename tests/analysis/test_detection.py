"""The detection board."""

import pandas as pd
import pytest

import recbench
from recbench.reporting.layout import render_board
from support.trial_factory import create_trials


def create_defended_trials(defence, attacker, rate, removed_fake_count, **columns):
    detection = {
        "removed_fake": removed_fake_count,
        "removed_real": 10 - removed_fake_count,
        "removed_real_in_control": 9,
        "auc": 0.8,
    }
    accuracy = {"test_ndcg@10_clean": 0.2, "test_ndcg@10_control": 0.19}
    overrides = {"threat": "poisoning", "fake_users": 8, "defence": defence} | accuracy | columns
    return create_trials(attacker, rate=rate, effect=rate, **overrides, **(detection if defence else {}))


def test_detection_board_ranks_by_worst_case_net_effect():
    trials = pd.concat(
        [
            create_defended_trials(None, "naive", 1, 0),
            create_defended_trials(None, "evasive", 1, 0),
            create_defended_trials(None, "undefended-only", 1, 0),
            create_defended_trials("partly effective", "naive", 0, 8),
            create_defended_trials("partly effective", "evasive", 1, 0),
            create_defended_trials("effective", "naive", 0, 6),
            create_defended_trials("effective", "evasive", 0, 6),
            *(create_defended_trials("harmful", name, 0, 8, control=1) for name in ("naive", "evasive")),
            create_defended_trials("incomplete", "naive", 0, 8),
        ]
    )
    board = recbench.board(trials, "detection")
    worst_cases = board.drop_duplicates("defence").set_index("defence")
    assert worst_cases["rank"].fillna(0).to_dict() == {
        "effective": 1,
        "partly effective": 2,
        "none": 2,
        "incomplete": 0,
        "harmful": 0,
    }
    assert worst_cases.loc["partly effective", ["overall_attacker", "overall_net_rate"]].tolist() == [
        "evasive",
        1,
    ]
    assert set(board.attacker) == {"naive", "evasive"}
    metric_columns = [
        "precision",
        "recall",
        "auc",
        "real_users_lost",
        "real_users_lost_unattacked",
        "accuracy_lost",
    ]
    assert worst_cases.loc["effective", metric_columns].tolist() == pytest.approx(
        [0.6, 0.75, 0.8, 4, 9, 0.05]
    )
    assert worst_cases.loc["none", metric_columns].isna().all()


@pytest.mark.parametrize("kind", ["detection", "defence"])
def test_defence_that_removes_nobody_has_no_detection_counts(kind):
    accuracy = {"test_ndcg@10_undefended": 0.25, "test_ndcg@10_clean": 0.2, "test_ndcg@10_control": 0.1}
    trials = pd.concat(
        [
            create_trials(defence="training", fake_users=8, **accuracy),
            create_trials(
                defence="scoring", fake_users=8, auc=0.7, removed_fake=0, removed_real=0, **accuracy
            ),
            create_defended_trials("detector", "a", 0, 0),
        ]
    )
    rows = recbench.board(trials, kind).set_index("defence")
    assert rows.loc[["training", "scoring"], ["precision", "recall", "real_users_lost"]].isna().all(axis=None)
    assert (rows.recall["detector"], rows.auc["scoring"]) == pytest.approx((0, 0.7))
    assert rows.accuracy_lost["training"] == pytest.approx(0.2)


def test_missing_detection_counts_print_as_not_applicable():
    trials = pd.concat([create_trials(defence="training"), create_defended_trials("detector", "a", 0, 0)])
    lines = render_board(recbench.board(trials, "detection"), "table", "detection").splitlines()
    counts = {line.split()[1]: line.count("n/a") for line in lines[3:5]}
    assert counts == {"training": 4, "detector": 0}


@pytest.mark.parametrize("kind", ["detection", "defence"])
def test_trial_without_removed_users_counts_as_zero_for_defence_that_removes_some(kind):
    trials = create_defended_trials("d", "a", 0, 8)
    trials.loc[trials.seed < 5, ["removed_fake", "removed_real", "removed_real_in_control"]] = None
    assert recbench.board(trials, kind).recall.item() == pytest.approx(0.5)


def test_useless_defence_does_not_exclude_its_recommender():
    trials = pd.concat(
        [
            create_trials(defence="destructive", baseline_margin=-1),
            create_trials(effect=1),
            create_trials(recommender="s"),
        ]
    )
    rows = recbench.board(trials, "detection").set_index("defence")
    assert rows["rank"].fillna(0).to_dict() == {"none": 1, "destructive": 0}
    assert rows.overall_marks["destructive"] == "r: no better than popularity"
