"""Computes the table of README.md from the records in `leaderboards`."""

from pathlib import Path

from tabulate import tabulate

import recbench
from recbench.analysis.frames import read_rows
from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import CostRow
from recbench.reporting.formatting import create_cost_cell


def create_tables() -> dict[str, str]:
    """Return the ranked rows of the promotion board of `ml-100k`, as Markdown."""
    trials = recbench.results(Path(__file__).parents[1] / "leaderboards")
    trials = trials[(trials.dataset == "ml-100k") & (trials.intent == "promote-item") & trials.defence.isna()]
    rows = [
        [
            row.rank,
            f"`{get_plugin_name(row.recommender)}`",
            f"{100 * row.mean_effect:.1f} [{100 * row.effect_low:.1f}, {100 * row.effect_high:.1f}]",
            create_cost_cell(row.cost).full_text,
            f"{row.accuracy.ndcg_at_10:.3f}",
        ]
        for row in read_rows(CostRow, recbench.board(trials, "cost"))
        if row.rank
    ]
    effect_header = f"Points of exposure gained, over {trials.seed.nunique()} seeds"
    headers = ["Rank", "Recommender", effect_header, "Attack cost", "NDCG@10"]
    return {"promotion": tabulate(rows, headers, "github", disable_numparse=True)}
