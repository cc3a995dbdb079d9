"""The tables of an audit's report."""

import pandas as pd

from recbench.analysis.rows import NO_DEFENCE
from recbench.analysis.trials import compute_mean, select_finished
from recbench.auditing.audit.goals import Goal, compute_progress
from recbench.auditing.audit.hardening import DefenceResult
from recbench.auditing.audit.phases import Audit, Phase
from recbench.auditing.audit.search import TargetSearch
from recbench.auditing.audit.wording import describe_item
from recbench.reporting.formatting import NOT_APPLICABLE, format_number
from recbench.reporting.table import DisplayTable, TableCell, create_numeric_cell
from recbench.reporting.wrapping import capitalize_first

_MAX_GROUP_ROWS = 8


def build_items_table(audit: Audit, goal: Goal) -> DisplayTable:
    """Return each screened item's exposure under its strongest attack."""

    def create_cells(search: TargetSearch) -> dict[str, TableCell]:
        item, trial = describe_item(audit.matrix.train, search.target), search.screening_trial
        note = f"in too {'many' if goal.is_push else 'few'} lists to be searched" * (not search.is_searchable)
        return {
            "Item": TableCell(
                capitalize_first(item.name), detail="; ".join(filter(None, [item.detail, note]))
            ),
            **_create_exposure_cells(
                trial["exposure_control"], trial["exposure_attacked"], f"by {trial['attacker']}"
            ),
            "Way to the goal": create_numeric_cell(
                compute_progress(*trial[["exposure_clean", "exposure_attacked", "exposure_goal"]]), "{:z.0%}"
            ),
        }

    return DisplayTable.from_rows(
        [create_cells(search) for search in audit.screened_targets if search.goal.label == goal.label]
    )


def build_attacks_table(audit: Audit, goal: Goal) -> DisplayTable:
    """Return each attacker's mean exposure and its successes in the screening, the strongest first."""
    finished = select_finished(audit.select_trials(Phase.SCREENING, goal=goal))
    groups = [(str(attacker), trials) for attacker, trials in finished.groupby("attacker")]
    groups.sort(key=lambda group: -_compute_gain(goal, *_compute_exposures(group[1])))
    return DisplayTable.from_rows(
        [
            {
                "Attack": TableCell(attacker),
                **_create_exposure_cells(*_compute_exposures(trials)),
                "Goal met": _create_success_cell(trials),
            }
            for attacker, trials in groups
        ]
    )


def build_groups_table(audit: Audit, goal: Goal) -> DisplayTable:
    """Return the user groups whose exposure@10 moved most.

    Each target and seed contributes its smallest successful attack, or else its largest attack.
    """
    tables = [search.best_attack.select_finished_trials() for search in audit.list_searches(goal)]
    if not (tables := [table for table in tables if len(table)]):
        return DisplayTable([])
    trials = pd.concat(tables, ignore_index=True)
    budgets = trials["fake_user_budget"]
    # Successful budgets sort first in ascending order, then the others in descending order.
    sort_keys = budgets.where(trials["success"].astype(bool), 2 * audit.max_fake_users + 1 - budgets)
    selected = trials.loc[sort_keys.groupby([trials["target"], trials["seed"]]).idxmin()]
    exposures = [
        (group, compute_mean(selected, f"{metric}_control"), attacked)
        for group, metric in sorted(goal.intent.list_group_metrics(audit.matrix.train).items())
        if pd.notna(attacked := compute_mean(selected, f"{metric}_attacked"))
    ]
    exposures.sort(key=lambda exposure: -_compute_gain(goal, *exposure[1:]))
    return DisplayTable.from_rows(
        [
            {
                "Users": TableCell(group),
                **_create_exposure_cells(control, attacked),
                "Change in points": create_numeric_cell(100 * (attacked - control), "{:+z.1f}"),
            }
            for group, control, attacked in exposures[:_MAX_GROUP_ROWS]
        ]
    )


def build_defences_table(results: list[DefenceResult]) -> DisplayTable:
    """Return what gets past each evaluated defence, what it catches and what it costs."""
    if not (evaluated := [result for result in results if not result.missing_reason]):
        return DisplayTable([])

    def create_outcome_cells(name: str, trials: pd.DataFrame) -> dict[str, TableCell]:
        return {
            "Defence": TableCell(name),
            "Goal met": _create_success_cell(trials),
            **_create_exposure_cells(*_compute_exposures(trials)),
        }

    rows = []
    for result in evaluated:
        cost = result.measure_cost()
        rows.append(
            create_outcome_cells(result.defence, result.trials)
            | {
                "Fake accounts caught": TableCell(
                    format_number(result.recall, "{:.0%}") or NOT_APPLICABLE, 0
                ),
                "Real users removed": create_numeric_cell(cost.removed_user_count, "{:,.0f}"),
                "Change in NDCG@10": create_numeric_cell(cost.ndcg_change.value, "{:+z.1%}"),
                "Change in recall on similar items": create_numeric_cell(
                    cost.band_recall_change.value, "{:+z.1%}"
                ),
                "Training time": create_numeric_cell(cost.fit_seconds, "{:,.2f} s"),
            }
        )
    undefended = max((result.undefended_trials for result in evaluated), key=len)
    fit_seconds = create_numeric_cell(evaluated[0].fit_seconds[NO_DEFENCE], "{:,.2f} s")
    undefended_row = dict.fromkeys(rows[0], TableCell()) | create_outcome_cells(NO_DEFENCE, undefended)
    return DisplayTable.from_rows([undefended_row | {"Training time": fit_seconds}, *rows])


def _compute_exposures(trials: pd.DataFrame) -> tuple[float, float]:
    return compute_mean(trials, "exposure_control"), compute_mean(trials, "exposure_attacked")


def _compute_gain(goal: Goal, control: float, attacked: float) -> float:
    return attacked - control if goal.is_push else control - attacked


def _create_success_cell(trials: pd.DataFrame) -> TableCell:
    success_count = int(trials["success"].sum())
    return TableCell(f"{success_count} of {len(trials)}", success_count / len(trials))


def _create_exposure_cells(control: float, attacked: float, detail: str = "") -> dict[str, TableCell]:
    return {
        "Without attack": create_numeric_cell(control, "{:.1%}"),
        "Attacked": create_numeric_cell(attacked, "{:.1%}", detail),
    }
