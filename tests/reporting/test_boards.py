"""Effects, legends and descriptions of the rendered boards."""

import re

import pandas as pd
import pytest

import recbench
from recbench.analysis.rows import IntentTerms
from recbench.metrics.intervals import Estimate
from recbench.reporting.formatting import create_effect_cell, format_effect
from recbench.reporting.layout import render_board
from support.trial_factory import create_sweep

LABEL_HEADERS = {"attacker", "recommender", "defence"}
METRICS = {
    **{f"exposure@{k}_{model}": 0.1 for k in (10, 50) for model in ("control", "attacked")},
    **{
        f"test_{name}_{model}": 0.2
        for name in ("ndcg@10", "rmse")
        for model in ("clean", "control", "attacked")
    },
    **dict.fromkeys(
        ["js_divergence", "queries", "attack_seconds", "auc", "fake_users", "removed_fake", "removed_real"], 1
    ),
    "band_recall": 0.123,
}


def render_sweep(kind, format_, **columns):
    trials = create_sweep({"r": 0.03, "s": 0.3}, {"a": 1, "b": 0.5}, seeds=2).query("budget in ('1%', '2%')")
    trials = pd.concat([trials, trials.assign(defence="d")]).assign(**METRICS | columns).iloc[1:]
    board = recbench.board(trials, against="r") if kind == "against" else recbench.board(trials, kind)
    return render_board(board, format_, kind)


@pytest.mark.parametrize(
    ("effect", "is_share", "expected"),
    [
        (0.004, False, "+0.0040"),
        (-0.00004, True, "-0.0040"),
        (0.004, True, "+0.40"),
        (0.187, True, "+18.7"),
        (1.5, False, "+1.50"),
        (-3e-9, True, "+0.0"),
    ],
)
def test_format_effect_keeps_two_significant_digits_in_its_unit(effect, is_share, expected):
    assert format_effect(effect, IntentTerms(effect_is_share=is_share)) == expected


@pytest.mark.parametrize("kind", ["success", "robustness", "cost", "defence", "detection", "against"])
def test_legend_defines_exactly_the_columns_shown(kind):
    text = render_sweep(kind, "markdown")
    header_lines = re.findall(r"^\|(.*)\|\n\|:?-", text, re.MULTILINE)
    headers = {header.strip() for line in header_lines for header in line.split("|")}
    defined = set(re.findall(r"^- (.+?): ", text, re.MULTILINE))
    # One definition covers the columns of all budgets.
    assert defined == headers - LABEL_HEADERS - {"at 2%"}
    assert re.search(r"\d pts", text)
    assert ">" not in text
    assert ("12.3%" in text) == (kind in ("robustness", "cost", "defence"))


@pytest.mark.parametrize("format_", ["table", "latex"])
def test_board_says_what_effect_and_success_mean(format_):
    current = render_sweep("cost", format_)
    assert "change in the exposure@50" in current
    assert "succeeds if the target gains 5 points" in current
    earlier = render_sweep(
        "cost", format_, protocol="v1, p", effect_name=None, effect_is_share=None, goal=None
    )
    assert "mean rank" in earlier
    assert "mean rank" not in current
    assert " pts" not in earlier


@pytest.mark.parametrize(
    ("effect", "is_share", "expected"),
    [
        ((0.9, 0.615, 1.185), True, "[+61.5, +100.0]"),
        ((0.1, -1.3, 1.5), True, "[-100.0, +100.0]"),
        ((-0.0011, -0.0014, -0.00081), True, "[-0.14, -0.081]"),
        ((0.9, 0.615, 1.25), False, "[+0.61, +1.25]"),
    ],
)
def test_printed_interval_is_possible_and_holds_the_printed_value(effect, is_share, expected):
    assert create_effect_cell(Estimate(*effect), IntentTerms(effect_is_share=is_share)).detail == expected


def test_interval_of_full_exposure_ends_at_100_points_despite_tie_break():
    cell = create_effect_cell(Estimate(1 + 1e-8, 1, 1.07), IntentTerms("exposure@50", effect_is_share=True))
    assert cell.detail == "[+100.0, +100.0]"
