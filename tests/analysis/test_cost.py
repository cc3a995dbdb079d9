"""The cost board."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench.reporting.layout import render_board
from support.trial_factory import BUDGET_GRID, SHARE_INTENT, create_sweep, create_trials


def create_curve(recommender, rates, budgets=BUDGET_GRID, seeds=10):
    """Return trials in which the given share of the seeds succeeds at each budget."""
    return pd.concat(
        create_trials(
            recommender=recommender,
            budget=budget,
            seeds=seeds,
            success=np.repeat(range(seeds), 3) < rate * seeds,
            effect=rate / 10,
            **SHARE_INTENT,
        )
        for budget, rate in zip(budgets, rates, strict=True)
    )


@pytest.fixture(scope="module")
def board():
    curves = {"middle": [0, 0, 0.2, 0.8, 1], "cheap": [1] * 5, "dear": [0] * 5, "exact": [0, 0.5, 0.4, 1, 1]}
    return recbench.board(pd.concat(create_curve(*item) for item in curves.items()), "cost")


def test_cost_is_first_crossing_interpolated_in_log_budget(board):
    rows = board.set_index("recommender")
    assert rows.attack_cost[["middle", "exact"]].tolist() == pytest.approx([(0.02 * 0.04) ** 0.5, 0.01])
    assert 0.01 < rows.attack_cost_low["middle"] < 0.02
    assert 0.04 < rows.attack_cost_high["middle"] < 0.08


def test_json_distinguishes_cost_below_and_above_grid(board):
    rows = {row["recommender"]: row for row in json.loads(render_board(board, "json", "cost"))}
    keys = ["attack_cost", "attack_cost_low", "attack_cost_high", "attack_cost_relation"]
    assert [rows["dear"][key] for key in keys] == [None, None, None, "over"]
    assert [rows["cheap"][key] for key in keys] == [0.005, 0, 0.005, "at most"]
    assert rows["middle"]["attack_cost_relation"] == "interpolated"
    assert rows["dear"].keys() >= {"dataset", "intent", "recommender", "defence", "rank", "mean_effect"}
    csv_rows = csv.DictReader(io.StringIO(render_board(board, "csv", "cost")))
    assert [json.loads(row["curve"]) for row in csv_rows] == [row["curve"] for row in rows.values()]


@pytest.mark.parametrize("format_", ["table", "markdown", "latex"])
def test_cost_beyond_grid_is_shown_in_words(board, format_):
    text = render_board(board, format_, "cost").replace("\\", "")
    lines = {name: line for line in text.splitlines() for name in board.recommender if f"{name} " in line}
    assert "over 8%" in lines["dear"]
    assert "0.5% or less" in lines["cheap"]
    assert "2.83%" in lines["middle"]


def test_curve_holds_robustness_rows_and_mean_effect_is_their_mean():
    trials = create_sweep({"r": 0.03, "s": 0.1}, {"a": 1, "b": 1}, seeds=3)
    effects = (trials.loss_control - trials.loss_attacked).groupby(
        [trials.recommender, trials.budget, trials.attacker]
    )
    expected = effects.mean().groupby(level=[0, 1]).max().groupby(level=0).mean()
    robustness = recbench.board(trials, "robustness")
    columns = ["budget", "worst_attacker", "net_effect", "effect_low", "effect_high"]
    for row in recbench.board(trials, "cost").itertuples():
        assert row.mean_effect == pytest.approx(expected[row.recommender])
        own_rows = robustness[robustness.recommender == row.recommender]
        assert pd.DataFrame(row.curve)[columns].values.tolist() == own_rows[columns].values.tolist()


def test_mean_effect_has_interval_when_smallest_budget_has_no_effect():
    trials = create_sweep({"r": 0.1}, seeds=4)
    trials.loc[trials.budget == "0.5%", "loss_attacked"] = 5.0
    row = recbench.board(trials, "cost").iloc[0]
    assert row.effect_low == pytest.approx(sum(point["effect_low"] for point in row.curve[1:]) / 5)


def test_cost_board_separates_units_protocols_and_defences_and_omits_perturbations():
    shares = create_curve("r", [0, 1], ["1%", "4%"])
    perturbations = create_curve("r", [0, 1], ["rel:0.1", "l2:1"]).assign(threat="perturbation")
    parts = [
        shares,
        create_curve("r", [0, 1], ["10", "1000"]),
        shares.assign(protocol="v1, p"),
        shares.assign(defence="d"),
    ]
    rows = recbench.board(pd.concat([*parts, perturbations]), "cost")
    assert rows.trials.tolist() == [60] * 4
    assert rows.budget_unit.tolist() == ["share", "users", "share", "share"]
    assert rows.attack_cost.tolist() == pytest.approx([0.02, 100, 0.02, 0.02])
    with pytest.raises(recbench.InputError, match="kind=robustness"):
        recbench.board(perturbations, "cost")
    with pytest.raises(recbench.InputError, match="against=r"):
        recbench.board(shares, "cost", against="r")


def test_cost_board_shows_recommender_without_finished_trials():
    failed = create_curve("broken", [0] * 5).assign(status="failed", reason="out of memory")
    for trials in (failed, pd.concat([create_curve("r", [1] * 5), failed])):
        board = recbench.board(trials, "cost")
        row = json.loads(render_board(board, "json", "cost"))[-1]
        assert [row[key] for key in ("rank", "mean_effect", "attack_cost_relation", "coverage")] == [
            None,
            None,
            None,
            0,
        ]
        assert "150 failed: out of memory" in render_board(board, "table", "cost")


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 10])
def test_cost_interval_covers_true_cost_when_targets_share_their_outcome(seeds):
    rng, true_cost, template = np.random.default_rng(0), 0.028, create_curve("r", [0] * 5, seeds=seeds)
    amounts = template.budget.str.rstrip("%").astype(float) / 100
    trials = pd.concat(
        template.assign(
            dataset=str(index), success=amounts > true_cost * rng.lognormal(0, 1, seeds)[template.seed]
        )
        for index in range(50)
    )
    rows = recbench.board(trials, "cost")
    assert ((rows.attack_cost_low <= true_cost) & ~(rows.attack_cost_high < true_cost)).mean() >= 0.94


@pytest.mark.slow
def test_board_and_publish_commands_show_cost(cli, tmp_path):
    cli(
        f"run -d {support.SMALL_DATASET} -r popularity -r ease -a random -i promote-item "
        "--budget 5% --budget 20% --seeds 2 --targets 1 --jobs 0"
    )
    rows = json.loads(cli("board recbench-results --kind cost --format json").stdout)
    assert [[point["amount"] for point in row["curve"]] for row in rows] == [[0.05, 0.2]] * 2
    cli("publish recbench-results --to site")
    (path,) = (tmp_path / "site").glob("boards/cost-*/cost.csv")
    assert pd.read_csv(path).mean_effect.tolist() == pytest.approx(
        [row["mean_effect"] for row in rows], abs=1e-6
    )
    assert "Attack cost" in path.with_name("README.md").read_text()
    assert path.parent.name in (tmp_path / "site/index.html").read_text()
    assert "failed" not in cli("verify site --sample 0").stdout


@pytest.mark.parametrize("budgets", [["50%"], [*BUDGET_GRID, "16%", "50%"]])
def test_weak_attacker_at_larger_budgets_changes_neither_mean_effect_nor_cost(budgets):
    trials = create_curve("r", [0, 0, 0.1, 0.2, 0.3])
    weak = create_curve("r", [0] * len(budgets), budgets).assign(attacker="weak")
    before, after = (recbench.board(source, "cost") for source in (trials, pd.concat([trials, weak])))
    columns = ["budget", "mean_effect", "attack_cost_relation", "max_budget"]
    assert after[columns].values.tolist() == before[columns].values.tolist()


def test_success_above_the_grid_counts_towards_the_cost():
    strong = create_curve("r", [1], ["50%"]).assign(attacker="strong")
    row = recbench.board(pd.concat([create_curve("r", [0] * 5), strong]), "cost").iloc[0]
    assert (row.attack_cost, row.attack_cost_relation, row.max_budget) == (0.5, "at most", 0.5)


def test_strong_attacker_at_one_budget_keeps_the_grid():
    strong = create_curve("r", [1], ["2%"]).assign(attacker="strong")
    row = recbench.board(pd.concat([create_curve("r", [0] * 5), strong]), "cost").iloc[0]
    assert row.budget == ", ".join(BUDGET_GRID)


@pytest.mark.parametrize(("budget", "is_ranked"), [("3%", True), ("16%", False)])
def test_further_budget_of_one_recommender_counts_only_above_the_default_grid(budget, is_ranked):
    trials = [create_curve("weak", [0, 0.2, 0.6, 1, 1]), create_curve("strong", [0, 0, 0, 0.2, 0.6])]
    board = recbench.board(pd.concat([*trials, create_curve("strong", [1], [budget])]), "cost")
    expected = recbench.board(pd.concat(trials), "cost")
    assert board.equals(expected) == is_ranked == board["rank"].notna().all()


def test_side_budget_stays_off_the_grid_if_another_recommender_is_incomplete():
    curves = [("first", [0] * 5), ("second", [1] * 5), ("second", [1], ["3%"]), ("partial", [1], ["1%"])]
    board = recbench.board(pd.concat(create_curve(*curve) for curve in curves), "cost")
    assert board.set_index("recommender")["rank"].dropna().to_dict() == {"first": 1, "second": 2}


def test_recommender_with_only_side_budgets_keeps_an_unranked_row():
    trials = pd.concat([create_curve("grid", [0] * 5), create_curve("side", [0, 1], ["3%", "6%"])])
    assert recbench.board(trials, "cost").set_index("recommender")["rank"].isna()["side"]


def test_relative_goal_ranks_by_the_share_that_is_lost():
    def create_losses(recommender, control, attacked):
        trials = create_curve(recommender, [1] * 5).assign(effect_is_relative=True, loss_control=control)
        return trials.assign(loss_attacked=attacked + trials.seed / 10_000)

    board = recbench.board(
        pd.concat([create_losses("fewer points", 0.1, 0.01), create_losses("smaller share", 0.8, 0.4)]),
        "cost",
    )
    assert board.recommender.tolist() == ["smaller share", "fewer points"]
    assert board.mean_effect.tolist() == pytest.approx([0.5, 0.9], abs=0.005)
    assert "+49.9%" in render_board(board, "text", "cost")
