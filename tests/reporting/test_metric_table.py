"""Tests of `recbench.table` and its rendering."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recbench
import support
from recbench.reporting.metric_table import render_metric_table
from support.trial_factory import create_trials

TRAITS = {"effect_name": "reach@50", "effect_is_share": True}


def create_cell(attacker="a", recommender="r", gain=0.1, control=0.02, rng_seed=0, seeds=5, **columns):
    """Return trials whose `reach@50` rises from `control` by `gain`, with noise."""
    reach = control + gain * np.random.default_rng(rng_seed).normal(1, 0.3, 3 * seeds)
    metrics = {"reach@50_control": control, "reach@50_attacked": reach, "loss_control": -control}
    metrics |= {"loss_attacked": -reach, "test_ndcg@10_clean": 0.3, "test_ndcg@10_control": 0.25}
    return create_trials(attacker, recommender, seeds=seeds, **TRAITS | metrics | columns)


def get_seed_changes(trials):
    return (trials["reach@50_attacked"] - trials["reach@50_control"]).groupby(trials.seed).mean()


def render(*cells, format_="latex", **arguments):
    return render_metric_table(recbench.table(pd.concat(cells), **arguments), format_)


def test_table_tests_each_cell_against_its_control_with_holm_correction():
    cells = [create_cell(name, rng_seed=index, gain=0.1 * (index + 1)) for index, name in enumerate("abc")]
    table = recbench.table(pd.concat(cells))
    assert table.value.tolist() == pytest.approx([cell["reach@50_attacked"].mean() for cell in cells])
    assert table.control.tolist() == pytest.approx([0.02] * 3)
    p_values = np.array([stats.ttest_1samp(get_seed_changes(cell), 0).pvalue for cell in cells])
    assert table.p.tolist() == pytest.approx(p_values)
    assert sorted(table.p_holm) == pytest.approx(np.maximum.accumulate(np.sort(p_values) * [3, 2, 1]))


@pytest.mark.parametrize(
    ("difference", "against"),
    [({"attacker": "b"}, "a"), ({"recommender": "s"}, "r"), ({"defence": "d"}, "none")],
)
def test_table_pairs_cells_with_the_reference(difference, against):
    reference, other = create_cell(), create_cell(gain=0.2, control=0.05, rng_seed=1, **difference)
    reference_p, other_p = recbench.table(pd.concat([other, reference]), against=against).p
    assert np.isnan(reference_p)
    assert other_p == pytest.approx(stats.ttest_rel(*map(get_seed_changes, (other, reference))).pvalue)


def test_table_shows_the_accuracy_of_the_defended_model():
    table = recbench.table(pd.concat([create_cell(defence="d"), create_cell()]))
    assert dict(zip(table.defence, table["ndcg@10"], strict=True)) == pytest.approx({"none": 0.3, "d": 0.25})


def test_table_averages_the_selected_budgets_of_one_unit():
    cells = {
        budget: create_cell(gain=gain, budget=budget)
        for budget, gain in [("10%", 0.4), ("2%", 0.1), ("64", 0)]
    }
    means = {budget: cell["reach@50_attacked"].mean() for budget, cell in cells.items()}
    table = recbench.table(pd.concat(cells.values()))
    assert table.budgets.tolist() == ["2%, 10%", "64"]
    assert table.value.tolist() == pytest.approx([(means["2%"] + means["10%"]) / 2, means["64"]])
    assert recbench.table(pd.concat(cells.values()), budgets="2.0%").value.tolist() == pytest.approx(
        [means["2%"]]
    )


@pytest.mark.parametrize(
    "change_trials",
    [
        lambda trials: trials[trials.seed < 4],
        lambda trials: trials.assign(status=["failed", *["ok"] * 14]),
        lambda trials: trials.assign(**{"reach@50_attacked": [np.nan, *[0.9] * 14]}),
    ],
    ids=["fewer seeds", "failed trial", "missing metric"],
)
def test_incomplete_cell_is_marked_and_neither_bold_nor_tested(change_trials):
    cells = [create_cell("a", gain=0.01), create_cell("b"), change_trials(create_cell("c", gain=0.8))]
    row = re.search(r"^r & .*", render(*cells), re.MULTILINE)[0].split("&")[-3:]
    assert [r"\textbf" in cell for cell in row] == [False, True, False]
    assert [r"\dagger" in cell for cell in row] == [False, False, True]
    assert ["*" in cell for cell in row] == [True, True, False]


def test_bold_follows_the_direction_that_favours_the_attacker():
    cells = [
        create_cell("weak", gain=0.01),
        create_cell("strong", gain=0.3),
        create_cell("harmful", gain=-0.5),
    ]
    for metric, word in [("reach@50", "highest"), ("loss", "lowest")]:
        table = recbench.table(pd.concat(cells), metric=metric)
        assert table.attacker[table.is_strongest].tolist() == ["strong"]
        assert f"Bold: the {word}" in render_metric_table(table, "latex")


def test_tie_break_in_the_loss_is_no_effect():
    cells = [create_cell(name, control=0, gain=gain) for name, gain in [("a", 1e-9), ("b", 5e-9)]]
    table = recbench.table(pd.concat(cells), metric="effect")
    assert (table.value.tolist(), table.p.tolist(), table.is_strongest.any()) == ([0, 0], [1, 1], False)


def test_small_values_never_print_as_zero():
    cells = [
        create_cell(name, own_control=0.0, own_attacked=value)
        for name, value in [("a", 25.0), ("b", 0.004), ("c", -3e-6)]
    ]
    row = render(*cells, format_="table", metric="own").splitlines()[2]
    assert row.split()[-4:] == ["0.0", "25.0", "0.004", "-3e-06"]


@pytest.mark.parametrize(
    ("arguments", "valid_name"),
    [
        ({"metric": "x"}, "effect, loss, reach@50, success"),
        ({"budgets": "1%"}, "5%"),
        ({"intents": "x"}, "i"),
    ],
)
def test_unknown_name_lists_the_valid_ones(arguments, valid_name):
    with pytest.raises(recbench.InputError, match=f"Choose from: {valid_name}"):
        recbench.table(create_cell(), **arguments)


def test_table_raises_without_finished_trials():
    with pytest.raises(recbench.InputError, match="No trial has finished"):
        recbench.table(create_cell(status="failed"))


@pytest.mark.slow
def test_table_command_reads_a_results_directory(run, cli):
    results = run(seeds=2, attackers=[support.TargetOnlyAttacker, "placebo"])
    rows = json.loads(cli("table out --metric any_hit@20 --budget 8 -i promote-item --format json").stdout)
    expected = results.groupby("attacker")["any_hit@20_attacked"].mean().to_dict()
    assert {row["attacker"]: row["value"] for row in rows} == pytest.approx(expected)
    assert r"\caption{Mean exposure@50 in \%" in cli("table out").stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_large_table_compiles_without_packages_and_fits_the_page(tmp_path):
    names = [
        "[a]_b%c&d#e$f",
        r"*\input{x}~^<>|",
        "Zoë 中文 --",
        "x\ny",
        "W" * 30,
        "model:dim=64,rate=0.001,layers=3",
    ]
    cells = [
        create_cell(
            attacker, recommender, seeds=2, gain=-0.5, defence=defence, dataset=names[0], test_rmse_clean=1
        )
        for attacker in [*names, "No attack", "a", "b"]
        for recommender in names
        for defence in (None, names[0], names[-1])
    ]
    source = render(*cells, against="a")
    assert len(re.findall(r"\$-\$\d", source)) == len(cells)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{source}\end{{document}}"
    )
    # `\makebox` hides an overflow, so TeX reports the natural width of each block.
    checked_source = (
        (tmp_path / "paper.tex")
        .read_text()
        .replace(r"\makebox[\linewidth]{\usebox0}", r"\hbox to\linewidth{\hfil\usebox0\hfil}")
    )
    (tmp_path / "paper.tex").write_text(checked_source)
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert r"\hbox to" in checked_source
    assert not re.findall(
        "Overfull.*|Float too large.*|Missing character.*", (tmp_path / "paper.log").read_text("latin-1")
    )


def test_caption_names_marked_recommenders():
    text = render(create_cell(), create_cell(recommender="useless", gain=0, baseline_margin=-1))
    assert "does not show robustness for useless (no better than popularity)." in text
