"""The conclusion, the run summary and the LaTeX table of the defence board."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import recbench
from recbench.reporting.layout import render_board
from recbench.reporting.run_summary import render_run_summary
from support.trial_factory import BUDGET_GRID, create_defence_sweep

EFFECTS = {
    "r": {None: 0.2, "strong": 0.05, "inert": 0.2},
    "s": {None: 0.02, "strong": 0.08},
    "t": {None: 0.1, "inert": 0.1},
}
TRIALS = create_defence_sweep(EFFECTS)
CONCLUSION = (
    "On r, strong clearly reduces the worst attack. On s and t, no defence clearly reduces the worst attack. "
    "On s, strong clearly increases the worst attack."
)


def render_defences(trials, format_):
    return render_board(recbench.board(trials, "defence"), format_, "defence")


def test_board_and_run_summary_state_the_same_conclusion():
    assert CONCLUSION in render_defences(TRIALS, "table")
    summary = render_run_summary(TRIALS, "out")
    assert CONCLUSION in " ".join(summary.split())
    assert re.search(r"^1 +r +strong .* 7\d% .*-2\.0% +-10\.0%$", summary, re.MULTILINE)
    assert max(map(len, summary.splitlines())) <= 100


def test_run_summary_does_not_name_a_recommender_without_rows():
    trials = TRIALS.assign(status=np.where(TRIALS.recommender == "t", "skipped", "ok"), reason="a reason")
    assert "with r and s, attacked by" in render_run_summary(trials, "out")


def test_useless_defence_is_neither_named_nor_bold():
    trials = TRIALS.assign(baseline_margin=np.where(TRIALS.defence == "strong", -1, 1))
    assert "On r, no ranked defence clearly reduces" in render_defences(trials, "table")
    latex = render_defences(trials, "latex")
    assert r"\textbf" not in latex and "strong on r; strong on s: no better than popularity" in latex


def test_share_removed_is_an_upper_bound_without_an_attack_that_knows_the_defence():
    text = render_defences(TRIALS.assign(knows_defence=False), "table")
    assert re.search(r"strong +at least \+.* at most 7\d%.*no attack knows the defence", text)
    assert "clearly reduces the worst attack." not in text


def test_share_of_an_effect_that_may_be_zero_is_qualified():
    noise = np.where(TRIALS.seed % 2, 0.5, -0.5)
    trials = TRIALS.assign(loss_attacked=TRIALS.loss_attacked + noise).query("recommender == 't'")
    assert "% [no interval]" in render_defences(trials, "table")
    assert re.search(r"^1 +inert .* unclear ", render_run_summary(trials, "out"), re.MULTILINE)


def test_latex_is_one_table_with_the_clear_reduction_in_bold():
    latex = render_defences(TRIALS, "latex")
    assert latex.count(r"\begin{table}") == latex.count(r"\caption") == latex.count(r"\sbox0{\begin") == 1
    assert "Defences of r, s, t:" in latex
    assert [line.split(" &")[0] for line in latex.splitlines() if r"\textbf" in line] == ["strong"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("recommender_count", "table_count"), [(3, 1), (4, 2)])
def test_latex_compiles_without_packages_and_fits_the_page_height(tmp_path, recommender_count, table_count):
    defences = {None: 0.2} | {f"[d_{index}]%": 0.04 * (index + 1) for index in range(5)}
    effects = {f"r&{index}": defences for index in range(recommender_count)}
    trials = create_defence_sweep(effects, 3, BUDGET_GRID[:2])
    latex = render_defences(trials, "latex")
    assert len(set(re.findall(r"\\caption.*", latex))) == table_count
    latex += render_board(recbench.board(trials, against="none"), "latex", "against")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{latex}\end{{document}}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert b"Float too large" not in process.stdout


@pytest.mark.parametrize(
    ("query", "status", "conclusion"),
    [
        ("defence == 'strong'", "failed", "On s, no defence has a rank"),
        ("defence == 'strong'", "skipped", "On s, no defence applies"),
        ("defence != defence", "failed", "no undefended trial to compare with"),
        ("seed > 0", "failed", "one seed supports no test"),
    ],
)
def test_conclusion_says_why_unfinished_trials_show_nothing(query, status, conclusion):
    trials = TRIALS.copy()
    trials.loc[trials.eval(query), ["status", "reason"]] = status, "a reason"
    assert conclusion in render_defences(trials, "table")
    assert "No defence is shown to reduce" in render_defences(trials, "latex")
    assert "clearly reduces the worst attack" not in render_run_summary(trials, "out").replace(
        "defence clearly reduces", ""
    )
