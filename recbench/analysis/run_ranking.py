"""Chooses the one ranking that best answers the question behind a matrix of trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from recbench.analysis.budget_grids import list_budgets, split_budget_grids
from recbench.analysis.cost import build_cost_rows
from recbench.analysis.defence import build_defence_rows
from recbench.analysis.defended_trials import has_defended_trials
from recbench.analysis.marks import Victims
from recbench.analysis.robustness import build_robustness_rows
from recbench.analysis.rows import CostRow, RobustnessRow, SuccessRow, get_overall_rows
from recbench.analysis.success import build_success_rows
from recbench.analysis.trials import get_float_column, select_finished

type RankedRow = CostRow | RobustnessRow | SuccessRow


@dataclass(frozen=True)
class RunRanking:
    """One table of one board.

    Attributes:
        kind: The board that `rows` belong to.
        rows: One row for each ranked plugin, in the order of the board.
        trials: The trials that `rows` cover.
        other_budgets: The budgets of the same grid that `rows` do not cover.
        other_grids: The trials of each other dataset, intent, protocol and unit of budget.
        cost_row: The cost board's row, if attackers are ranked on one recommender that has a grid.
    """

    kind: Literal["cost", "robustness", "success", "defence"]
    rows: list[RankedRow]
    trials: pd.DataFrame
    other_budgets: list[str]
    other_grids: list[pd.DataFrame]
    cost_row: CostRow | None = None


def choose_ranking(results: pd.DataFrame) -> RunRanking:
    """Rank the defences if there are several, else the recommenders if there are several, else the attackers.

    Of several datasets and intents, it takes the one with the highest net success rate, so that it never
    shows only the reassuring one. The cost and defence boards span a grid; the others use its largest
    budget.

    Args:
        results: One row for each trial, of which at least one has finished.
    """
    trials, *other_grids = sorted(split_budget_grids(results), key=_compute_net_rate, reverse=True)
    if trials["defence"].nunique(dropna=False) > 1:
        if has_defended_trials(trials):
            return _create_grid_ranking("defence", build_defence_rows(trials), trials, other_grids)
        trials = trials[trials["defence"].isna()]
    budgets = list_budgets(trials)
    has_cost = trials["threat"].iloc[0] == "poisoning" and len(budgets) > 1
    has_recommenders = trials["recommender"].nunique() > 1
    # If every recommender is marked, none has a rank, and only the attackers can be compared.
    ranks_recommenders = (
        not all(Victims.from_trials(trials).marks.values()) or trials["attacker"].nunique() == 1
    )
    if has_cost and has_recommenders and ranks_recommenders:
        return _create_grid_ranking("cost", build_cost_rows(trials), trials, other_grids)
    budget = list_budgets(select_finished(trials))[-1]
    shown = trials[trials["budget"] == budget]
    scope = shown, [other for other in budgets if other != budget], other_grids
    if shown["recommender"].nunique() > 1:
        if ranks_recommenders:
            return RunRanking("robustness", [*build_robustness_rows(shown)], *scope)
        return RunRanking("success", [*get_overall_rows(build_success_rows(shown))], *scope)
    cost_row = build_cost_rows(trials)[0] if has_cost and not has_recommenders else None
    return RunRanking("success", [*build_success_rows(shown)], *scope, cost_row)


def _create_grid_ranking(
    kind: Literal["cost", "defence"],
    rows: Sequence[CostRow],
    trials: pd.DataFrame,
    other_grids: list[pd.DataFrame],
) -> RunRanking:
    grid = {point.budget for row in rows for point in row.curve}
    other_budgets = [budget for budget in list_budgets(trials) if budget not in grid]
    is_shown = trials["budget"].isin(grid) & trials["recommender"].isin([row.recommender for row in rows])
    return RunRanking(kind, [*rows], trials[is_shown], other_budgets, other_grids)


def _compute_net_rate(trials: pd.DataFrame) -> float:
    finished = select_finished(trials)
    net_success = get_float_column(finished, "success") - get_float_column(finished, "control_success")
    return float(net_success.mean()) if len(finished) else -math.inf
