"""One metric for every recommender, defence and attacker, with paired tests."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from recbench.analysis.accuracy import summarize_clean_accuracy
from recbench.analysis.budget_grids import list_budgets, split_budget_grids
from recbench.analysis.completeness import RequiredTrials, choose_target_column
from recbench.analysis.marks import Victims
from recbench.analysis.rows import NO_DEFENCE
from recbench.analysis.trial_view import TrialView, create_view
from recbench.analysis.trials import (
    compute_mean,
    compute_means_by_seed,
    compute_net_effects,
    count_distinct,
    drop_repeated_trials,
    get_float_column,
    get_intent_terms,
    group_by_columns,
    list_defence_labels,
    select_finished,
    select_no_trials,
    split_by_defence,
)
from recbench.errors import InputError
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.metrics.significance import apply_holm_correction, run_paired_test

# Rows belong to one table if they are equal in these columns.
TABLE_SETTING = ["dataset", "intent", "protocol", "budgets"]
_CELL_COLUMNS = ["recommender", "defence", "attacker"]
# The metrics of every intent that have no `_control` and `_attacked` columns.
_DERIVED_METRICS = ("effect", "success")

_CellKey = tuple[str, ...]


def build_metric_table(
    results: pd.DataFrame, metric: str | None, reference: tuple[str, str] | None
) -> pd.DataFrame:
    """Return a row for each dataset, intent, recommender, defence and attacker, averaged over the budgets.

    Args:
        results: One row for each trial.
        metric: The metric to show. Settings that do not record it are left out. None selects the one that
            each intent names as its effect, or else its loss.
        reference: The role and label of the plugin to test against. None tests against the control.

    Raises:
        InputError: No finished trial records `metric`.
    """
    tables = []
    for trials in split_budget_grids(results):
        valid_names, effect_name = _list_metrics(trials), get_intent_terms(trials).effect_name
        name = metric or (effect_name if effect_name and effect_name in valid_names else "loss")
        if name in valid_names:
            labels = {
                **{column: trials[column].iloc[0] for column in ("dataset", "intent", "protocol")},
                "budgets": ", ".join(list_budgets(trials)),
                "metric": name,
                "is_share": _is_share(trials, name),
                "is_relative": name == "effect" and get_intent_terms(trials).effect_is_relative,
                "against": reference and reference[1],
                "against_role": reference and reference[0],
            }
            table = pd.DataFrame(
                labels | cell
                for cell in _list_cells(_add_metric_columns(create_view(trials), name), reference)
            )
            tables.append(table.assign(p_holm=apply_holm_correction(table["p"])))
    if tables:
        return pd.concat(tables, ignore_index=True)
    if valid_names := _list_metrics(results):
        raise InputError(f"No trial records metric={metric}. Choose from: {', '.join(valid_names)}.")
    raise InputError("No trial has finished. For the reasons, see recbench results.")


def _list_metrics(trials: pd.DataFrame) -> list[str]:
    """Return the names of the metrics that any finished trial has for its control and its attacked model."""
    finished = select_finished(trials).dropna(axis="columns", how="all")
    names = {column.removesuffix("_attacked") for column in finished.columns if column.endswith("_attacked")}
    recorded_names = {name for name in names if f"{name}_control" in finished}
    return sorted(recorded_names.union(_DERIVED_METRICS)) if len(finished) else []


def _is_share(trials: pd.DataFrame, metric: str) -> bool:
    """Return whether `metric` is a rate, or the intent's effect at any cut-off and declared as a share."""
    terms = get_intent_terms(trials)
    if metric in _DERIVED_METRICS and f"{metric}_attacked" not in trials:
        return metric == "success" or terms.effect_is_share
    effect_family = (terms.effect_name or "").partition("@")[0]
    has_share_loss = (get_float_column(trials, "effect_is_share") == 1).any()
    return bool(has_share_loss) and metric.partition("@")[0] in ("loss", effect_family)


def _add_metric_columns(trials: TrialView, metric: str) -> TrialView:
    """Add the columns `value`, `control` and `change`. A trial without `metric` counts as skipped."""
    columns = f"{metric}_attacked", f"{metric}_control"
    if columns[0] in trials:
        values, controls = (get_float_column(trials, column) for column in columns)
    elif metric == "success":
        values, controls = (get_float_column(trials, column) for column in ("success", "control_success"))
    else:
        values, controls = compute_net_effects(trials), np.zeros(len(trials))
    if metric in ("effect", "loss"):  # a loss can include a tie-break
        values, controls = (np.where(abs(array) < ZERO_TOLERANCE, 0, array) for array in (values, controls))
    changes = values - controls
    statuses = np.where((trials["status"] == "ok") & np.isnan(changes), "skipped", trials["status"])
    return trials.assign(value=values, control=controls, change=changes, status=statuses)


def _list_cells(trials: TrialView, reference: tuple[str, str] | None) -> Iterator[dict[str, Any]]:
    """Yield the cells of one table. A cell is complete if it has every trial that any other cell has."""
    finished, pairing_columns = select_finished(trials), ["budget", "seed", choose_target_column(trials)]
    groups = group_by_columns(trials.assign(defence=list_defence_labels(trials)), _CELL_COLUMNS)
    cells = {tuple(labels.values()): cell for labels, cell in groups}
    required = RequiredTrials.from_rows(cells.values(), pairing_columns)
    finished_cells = {key: select_finished(cell) for key, cell in cells.items()}
    seed_changes = {
        key: compute_means_by_seed(finished_cells[key], "change")
        for key, cell in cells.items()
        if required.check_row(cell).is_complete
    }
    # An intent does not declare which direction of a metric favours the attacker.
    direction = int(np.sign(np.nan_to_num(finished["change"] @ compute_net_effects(finished))))
    attackers = sorted(set(trials["attacker"]))
    victims_by_defence = {
        name: Victims.from_trials(group) for name, group in split_by_defence(trials).items()
    }
    for recommender, defence in sorted(
        {key[:2] for key in cells}, key=lambda pair: (pair[0], pair[1] != NO_DEFENCE, pair[1])
    ):
        victims = victims_by_defence[defence]
        row_trials = select_finished(victims.trials[recommender])
        accuracy = summarize_clean_accuracy(row_trials)
        control = compute_mean(drop_repeated_trials(row_trials, pairing_columns), "control")
        keys = [(recommender, defence, attacker) for attacker in attackers]
        strongest_keys = _find_strongest(
            {
                key: direction * compute_mean(finished_cells[key], "value")
                for key in keys
                if key in seed_changes
            }
        )
        for key in keys:
            cell = finished_cells.get(key, select_no_trials(finished))
            yield {
                **dict(zip(_CELL_COLUMNS, key, strict=True)),
                "value": compute_mean(cell, "value"),
                "control": control,
                "ndcg@10": accuracy.ndcg_at_10,
                "rmse": accuracy.rmse,
                "trials": len(cell),
                "seeds": count_distinct(cell, "seed"),
                "is_complete": key in seed_changes,
                "is_strongest": key in strongest_keys,
                "direction": direction,
                "marks": victims.marks[recommender],
                **_test_cell(key, seed_changes, reference),
            }


def _find_strongest(scores: dict[_CellKey, float]) -> list[_CellKey]:
    """Return the keys with the highest score, or none if all scores are equal."""
    keys = [key for key, score in scores.items() if score > max(scores.values()) - ZERO_TOLERANCE]
    return keys if len(keys) < len(scores) else []


def _test_cell(
    key: _CellKey, seed_changes: dict[_CellKey, pd.Series[float]], reference: tuple[str, str] | None
) -> dict[str, float]:
    """Test a complete cell's change from its control against zero, or against that of its reference cell."""
    differences = seed_changes.get(key)
    if differences is not None and reference:
        role, label = reference
        reference_key = tuple(
            label if column == role else part for column, part in zip(_CELL_COLUMNS, key, strict=True)
        )
        is_comparable = reference_key != key and reference_key in seed_changes
        differences = differences - seed_changes[reference_key] if is_comparable else None
    columns = ("difference", "low", "high", "p")
    if differences is None:
        return dict.fromkeys(columns, math.nan)
    estimate, p_value = run_paired_test(differences.mean(), differences.to_numpy())
    return dict(zip(columns, (*estimate, p_value), strict=True))
