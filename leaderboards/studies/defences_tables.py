"""Computes the tables of docs/studies/defences.md from the records in `defences`."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_table import format_markdown_table

import recbench

STUDIES_DIRECTORY = Path(__file__).parent
DATASETS = ["ml-100k", "lastfm-seq"]
# The comparison of all defences has this budget, and the seeds below this number.
COMPARISON_BUDGET, COMPARISON_SEED_COUNT = "4%", 5
HEADERS = ["Undefended", "Defended", "Removed, %", "NDCG@10, %", "Band recall, %"]


def format_estimate(row: dict[str, Any], key: str, template: str) -> str:
    """Format 100 times `row[key]`, with its interval if that is bounded."""
    values = [100 * float(row[f"{key}{suffix}"]) for suffix in ("", "_low", "_high")]
    if math.isnan(values[0]):
        return "n/a"
    value, low, high = map(template.format, values)
    return f"{value} [{low}, {high}]" if all(map(math.isfinite, values)) else value


def create_rows(trials: pd.DataFrame, label_keys: list[str]) -> list[list[str]]:
    """Return a row for each defended row of the defence board: `label_keys`, and the columns of `HEADERS`."""
    rows = []
    for _, board in recbench.board(trials, "defence").groupby(["dataset", "intent", "recommender"]):
        (undefended_effect,) = board[board.defence == "none"].mean_effect
        rows += [
            [
                *(f"`{row[key]}`" for key in label_keys),
                f"{100 * undefended_effect:z.1f}",
                f"{100 * row['mean_effect']:z.1f}",
                format_estimate(row, "effect_removed", "{:z.0f}"),
                format_estimate(row, "ndcg@10_change", "{:+z.1f}"),
                format_estimate(row, "band_recall_change", "{:+z.0f}"),
            ]
            for row in board[board.defence != "none"].to_dict("records")
        ]
    return rows


def create_budget_table(trials: pd.DataFrame) -> str:
    """Tabulate, for each budget, the worst attack without and with the defence, and `organic` without it."""
    effects = 100 * (trials.loss_control - trials.loss_attacked)
    keys = [trials.dataset, trials.recommender, trials.budget, trials.defence.notna(), trials.attacker]
    means, rows = effects.groupby(keys).mean(), []
    for dataset, recommender in means.index.droplevel([2, 3, 4]).unique():
        rows.append([f"`{dataset}`", f"`{recommender}`"])
        for budget in ("2%", "4%"):
            undefended, defended = (means[dataset, recommender, budget, flag] for flag in (False, True))
            rows[-1] += [
                f"{undefended.max():.1f} ({undefended['organic']:.1f})",
                f"{defended.max():.1f}, `{defended.idxmax()}`",
                f"{1 - defended.max() / undefended.max():.0%}",
            ]
    columns = [text for budget in ("2%", "4%") for text in (f"Undefended, {budget}", "Defended", "Removed")]
    return format_markdown_table(rows, ["Data", "Recommender", *columns])


def create_tables() -> dict[str, str]:
    """Return the study's tables by name, as Markdown."""
    trials = recbench.results(STUDIES_DIRECTORY / "defences")
    is_main = trials.dataset.isin(DATASETS) & (trials.intent == "promote-item")
    main = trials[is_main & (trials.defence.isna() | (trials.defence == "robust-fit"))]
    is_compared = (trials.budget == COMPARISON_BUDGET) & (trials.seed < COMPARISON_SEED_COUNT)
    compared = trials[
        is_main & is_compared & (trials.attacker == "adaptive") & (trials.recommender != "lightgcn")
    ]
    labels = {"dataset": "Data", "recommender": "Recommender"}
    tables = {
        name: format_markdown_table(create_rows(subset, list(keys)), [*keys.values(), *HEADERS])
        for name, subset, keys in (
            ("robust-fit", main, labels),
            ("other-settings", trials[~is_main], labels | {"intent": "Intent"}),
            ("comparison", compared, labels | {"defence": "Defence"}),
        )
    }
    return tables | {"budgets": create_budget_table(main)}
