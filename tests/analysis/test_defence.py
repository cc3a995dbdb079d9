"""The defence board, and the paired comparison of defences."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbench
import support
from support.trial_factory import create_defence_sweep

EFFECTS = {"r": {None: 0.2, "strong": 0.05, "inert": 0.2}, "s": {None: 0.02, "strong": 0.08, "inert": 0.02}}
TRIALS = create_defence_sweep(EFFECTS)
PAIR = TRIALS.query("recommender == 'r' and defence != 'inert'")
IS_STRONG = PAIR.defence == "strong"


def build_board(trials, kind="defence", **options):
    return recbench.board(trials, kind, **options).set_index(["recommender", "defence"])


def get_ranks(trials, **options):
    return build_board(trials, **options).loc["r", "rank"].fillna(0).to_dict()


def compute_seed_effects(trials, attacker="aware"):
    trials = trials[trials.attacker == attacker]
    return (trials.loss_control - trials.loss_attacked).groupby(trials.seed).mean()


def test_ranks_compare_the_defences_of_one_recommender():
    assert build_board(TRIALS)["rank"].to_dict() == {
        **{("r", "strong"): 1, ("r", "none"): 2, ("r", "inert"): 2},
        **{("s", "none"): 1, ("s", "inert"): 1, ("s", "strong"): 3},
    }


@pytest.mark.parametrize("budgets", [["4%"], ["2%", "4%"]])
def test_row_has_the_cost_boards_curve_and_the_share_removed(budgets):
    trials = PAIR[PAIR.budget.isin(budgets)]
    row = build_board(trials).loc["r", "strong"]
    cost_row = build_board(trials, "cost").loc["r", "strong"]
    columns = ["budget", "curve", "mean_effect", "effect_low", "effect_high", "attack_cost_relation"]
    assert row[columns].tolist() == cost_row[columns].tolist()
    defended, undefended = (
        compute_seed_effects(trials[trials.defence.notna() == flag]) for flag in (True, False)
    )
    assert row.effect_removed == pytest.approx(1 - defended.mean() / undefended.mean())
    for bound in (row.effect_removed_low, row.effect_removed_high):  # corrected for two attackers
        assert stats.ttest_rel(defended, (1 - bound) * undefended).pvalue == pytest.approx(0.025)


def test_row_has_the_accuracy_of_the_defended_model_and_its_change():
    rows = build_board(PAIR).loc["r"]
    assert rows["ndcg@10"].to_dict() == pytest.approx({"strong": 0.225 * 0.98, "none": 0.225})
    assert rows.band_recall.to_dict() == pytest.approx({"strong": 0.1125 * 0.9, "none": 0.1125})
    assert rows.loc["strong", ["ndcg@10_change", "band_recall_change"]].tolist() == pytest.approx(
        [-0.02, -0.1]
    )
    assert rows["ndcg@10_change_low"]["strong"] < -0.02 < rows["ndcg@10_change_high"]["strong"] < 0
    expected = stats.ttest_1samp(0.2 + 0.01 * np.arange(6), 0).confidence_interval()
    assert rows.loc["none", ["ndcg@10_low", "ndcg@10_high"]].tolist() == pytest.approx(list(expected))
    assert rows.loc["none", ["ndcg@10_change", "effect_removed"]].isna().all()


@pytest.mark.parametrize("kind", ["robustness", "cost", "defence"])
def test_record_without_undefended_accuracy_does_not_show_its_clean_model_as_defended(kind):
    trials = PAIR.query("budget == '4%'").drop(columns=["test_ndcg@10_undefended", "undefended_band_recall"])
    row = build_board(trials.assign(**{"test_ndcg@10_clean": 0.4}), kind).loc["r", "strong"]
    assert row["ndcg@10"] == pytest.approx(0.1) and np.isnan(row.band_recall)
    if kind == "defence":
        assert row["ndcg@10_change"] == pytest.approx(-0.75) and np.isnan(row.band_recall_change)


def test_table_has_the_accuracy_and_marks_of_each_defended_model():
    table = recbench.table(PAIR.assign(baseline_margin=np.where(IS_STRONG, -1, 1))).drop_duplicates("defence")
    assert table["ndcg@10"].tolist() == pytest.approx([0.225, 0.225 * 0.98])
    assert table.marks.fillna("").tolist() == ["", "no better than popularity"]


@pytest.mark.parametrize("unaware_budgets", [["2%", "4%"], ["4%"]])
def test_defence_needs_an_attack_that_knows_it_at_every_budget(unaware_budgets):
    trials = TRIALS.assign(knows_defence=TRIALS.knows_defence & ~TRIALS.budget.isin(unaware_budgets))
    rows = build_board(trials).loc["s"]
    assert rows["rank"].fillna(0).to_dict() == {"none": 1, "inert": 0, "strong": 0}
    assert rows.mismatch["strong"] == "no attack knows the defence"


@pytest.mark.parametrize(
    ("column", "value"), [("baseline_margin", -1), ("band_share", 0), ("band_recall", 0)]
)
def test_defence_that_makes_the_model_useless_has_no_rank(column, value):
    trials = PAIR.assign(**{column: np.where(IS_STRONG, value, 1)})
    assert get_ranks(trials) == {"none": 1, "strong": 0}


def test_defence_that_skips_a_recommender_has_no_row_for_it():
    is_skipped = (TRIALS.recommender == "s") & (TRIALS.defence == "strong")
    rows = build_board(TRIALS.assign(status=np.where(is_skipped, "skipped", "ok")))
    assert set(rows.loc["s"].index) == {"none", "inert"} and rows["rank"].notna().all()


def test_defence_that_lacks_the_strongest_attack_has_no_rank_or_share_removed():
    trials = PAIR[~(IS_STRONG & (PAIR.attacker == "aware") & (PAIR.seed == 0))]
    trials = pd.concat([trials, TRIALS.query("recommender == 'r' and defence == 'inert'")])
    row = build_board(trials).loc["r", "strong"]
    assert row[["rank", "effect_removed", "effect_p_holm"]].isna().all()
    assert get_ranks(trials, common=True)["strong"] == 1


def test_defences_with_their_own_targets_are_paired_by_slot():
    trials = PAIR.assign(target=PAIR.target.where(~IS_STRONG, "other " + PAIR.target))
    assert get_ranks(trials) == {"strong": 1, "none": 2}
    assert recbench.board(trials, against="none").trials.item() == 24
    assert recbench.board(trials, "detection").overall_coverage.eq(1).all()


def test_attack_that_applies_only_to_a_defence_counts_against_it():
    tailored = PAIR[PAIR.attacker == "aware"].assign(attacker="tailored", loss_attacked=4 - PAIR.seed / 100)
    tailored["status"] = np.where(tailored.defence.isna(), "skipped", "ok")
    trials = pd.concat([PAIR, tailored])
    assert get_ranks(trials) == {"none": 1, "strong": 2}
    row = recbench.board(trials, against="none").iloc[0]
    assert (row.worst_attacker, row.against_worst_attacker) == ("tailored", "aware")
    assert row.effect_difference == pytest.approx(1.025 - compute_seed_effects(PAIR[~IS_STRONG]).mean())


def test_perturbations_have_their_own_table():
    shifted = PAIR.assign(threat="perturbation", budget=PAIR.budget.map({"2%": "rel:0.2", "4%": "rel:0.4"}))
    board = recbench.board(pd.concat([PAIR, shifted]), "defence")
    assert board[["budget", "budget_unit", "rank"]].to_numpy().tolist() == [
        [budget, unit, rank]
        for budget, unit in [("2%, 4%", "share"), ("rel:0.2, rel:0.4", "rel")]
        for rank in (1, 2)
    ]


def test_comparison_tests_effect_and_accuracy_for_each_recommender():
    rows = build_board(TRIALS, None, against="none")
    assert list(rows.index) == [(name, defence) for name in "rs" for defence in ("inert", "strong")]
    row = rows.loc["r", "strong"]
    expected = stats.ttest_rel(*(compute_seed_effects(PAIR[mask]) for mask in (IS_STRONG, ~IS_STRONG)))
    assert row.effect_p == pytest.approx(2 * expected.pvalue)
    assert (row.effect_low, row.effect_high) == pytest.approx(tuple(expected.confidence_interval(0.975)))
    accuracies = (
        PAIR[mask].groupby("seed")["test_ndcg@10_clean"].first() for mask in (IS_STRONG, ~IS_STRONG)
    )
    p_value = stats.ttest_rel(*accuracies).pvalue
    assert row[["ndcg@10_change", "ndcg@10_p"]].tolist() == pytest.approx([-0.02, p_value])
    assert row["ndcg@10_p_holm"] == pytest.approx(4 * p_value)
    assert build_board(TRIALS).effect_p_holm.dropna().to_dict() == rows.effect_p_holm.to_dict()


def test_comparison_with_another_defence_includes_the_undefended_row():
    rows = build_board(TRIALS, None, against="strong").loc["r"]
    assert rows["ndcg@10_change"].to_dict() == pytest.approx({"inert": 0, "none": 1 / 0.98 - 1})
    assert (rows.effect_low > 0).all()


def test_board_gives_the_reason_if_every_defended_trial_was_skipped():
    trials = PAIR.assign(status=np.where(IS_STRONG, "skipped", "ok"), reason="r ignores weights")
    with pytest.raises(recbench.InputError, match="r ignores weights"):
        recbench.board(trials, "defence")


@pytest.mark.slow
def test_run_board_and_publish_commands_report_defences(cli, tmp_path):
    command = (
        f"run -d {support.SMALL_DATASET} -r als -a random -a clone -i promote-item "
        "--budget 10% --seeds 2 --targets 1 --jobs 0"
    )
    cli(command)
    assert "--defence" in cli("board recbench-results --kind defence", status=2).stderr
    cli(f"{command} --defence fap --defence none")
    assert "no attack knows the defence" in cli("board recbench-results --kind defence").stdout
    assert "Against none" in cli("board recbench-results --against none").stdout
    rows = json.loads(cli("board recbench-results --kind defence --format json").stdout)
    assert sorted((row["defence"], row["auc"] is None) for row in rows) == [("fap", False), ("none", True)]
    accuracy = {row["defence"]: row["ndcg@10"] for row in rows}
    (change,) = (row["ndcg@10_change"] for row in rows if row["defence"] == "fap")
    assert 0 != change == pytest.approx(accuracy["fap"] / accuracy["none"] - 1)
    assert "worst: " in cli("board recbench-results --kind detection").stdout
    cli("publish recbench-results --to site")
    (page,) = (tmp_path / "site").glob("boards/defences-*/README.md")
    assert "### Defences of als" in page.read_text() and "attackers are clone and random" in page.read_text()
    front_page = (tmp_path / "site/index.html").read_text()
    assert page.parent.name in front_page and "best defence" not in front_page.lower()
    assert "failed" not in cli("verify site --sample 12 --jobs 0").stdout
