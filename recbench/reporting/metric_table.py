"""Rendering of `recbench.table`: recommenders and defences as rows, and attackers as columns."""

import math
from typing import Any

import pandas as pd

from recbench.analysis.metric_table import TABLE_SETTING
from recbench.analysis.rows import NO_DEFENCE
from recbench.analysis.trials import group_by_columns
from recbench.reporting.formats import is_human_readable, render_dataframe, render_table
from recbench.reporting.latex import escape_latex, join_floats
from recbench.reporting.latex_pagination import render_paginated_table
from recbench.reporting.renderers import escape_markdown, replace_control_characters
from recbench.reporting.table import DisplayTable, TableCell, TableColumn
from recbench.reporting.wrapping import format_count

_CONTROL_HEADER = "No attack"
_LABEL_HEADERS = {"recommender": "Recommender", "defence": "Defence"}
_ACCURACY_HEADERS = {"ndcg@10": "NDCG@10", "rmse": "RMSE"}
_SIGNIFICANCE_MARKS = {0.01: "**", 0.05: "*"}
_INCOMPLETE_MARK, _LATEX_INCOMPLETE_MARK = "\N{DAGGER}", r"\dagger"
_MISSING_TEXT = "n/a"
_METRIC_DESCRIPTIONS = {
    "effect": "Net effect (the control's loss minus the attacked model's)",
    "loss": "The intent's loss, which the attacker minimises,",
    "success": "Success rate",
}


def render_metric_table(table: pd.DataFrame, format_: str) -> str:
    """Render the result of `recbench.table`, with a table and its caption for each setting.

    Args:
        table: The result of `recbench.table`.
        format_: `latex`, `table`, `markdown`, `json` or `csv`.
    """
    if not is_human_readable(format_):
        return render_dataframe(table, format_)
    parts = [cells for _, cells in group_by_columns(table, TABLE_SETTING)]
    if format_ == "latex":
        return join_floats(source for cells in parts for source in _render_floats(cells))
    escape = escape_markdown if format_ == "markdown" else replace_control_characters
    return "\n\n".join(
        f"{render_table(_build_table(cells, _INCOMPLETE_MARK), format_)}\n\n"
        + escape(_format_caption(cells, has_bold=False))
        for cells in parts
    )


def _render_floats(cells: pd.DataFrame) -> list[str]:
    table = _build_table(cells, _LATEX_INCOMPLETE_MARK)
    label_indices = [index for index, column in enumerate(table.columns) if not column.is_numeric]
    control_index = len(table.columns) - cells["attacker"].nunique() - 1
    caption = escape_latex(_format_caption(cells, has_bold=True))
    return render_paginated_table(caption, table, [*label_indices, control_index])


def _build_table(cells: pd.DataFrame, incomplete_mark: str) -> DisplayTable:
    rows = cells.drop_duplicates(list(_LABEL_HEADERS))
    scale = 100 if cells["is_share"].iloc[0] else 1
    decimals = _choose_decimals(scale * cells["value"])

    def create_cell(cell: dict[Any, Any]) -> TableCell:
        marks = (mark for level, mark in _SIGNIFICANCE_MARKS.items() if cell["p_holm"] < level)
        mark = next(marks, "") if cell["is_complete"] or not cell["trials"] else incomplete_mark
        text = _format_value(scale * cell["value"], decimals)
        return TableCell(text, detail=mark, is_bold=cell["is_strongest"])

    def create_column(header: str, values: pd.Series[float], decimals: int) -> TableColumn:
        return TableColumn(header, [TableCell(_format_value(value, decimals)) for value in values], True)

    columns = [
        TableColumn(header, list(map(TableCell, rows[key])), is_numeric=False)
        for key, header in _LABEL_HEADERS.items()
        if key != "defence" or _has_defences(cells)
    ]
    columns += [
        create_column(header, rows[key], 3)
        for key, header in _ACCURACY_HEADERS.items()
        if rows[key].notna().any()
    ]
    columns.append(create_column(_CONTROL_HEADER, scale * rows["control"], decimals))
    columns += [
        TableColumn(str(attacker), list(map(create_cell, column.to_dict("records"))), is_numeric=True)
        for attacker, column in cells.groupby("attacker")
    ]
    return DisplayTable(columns)


def _has_defences(cells: pd.DataFrame) -> bool:
    return bool((cells["defence"] != NO_DEFENCE).any())


def _choose_decimals(values: pd.Series[float]) -> int:
    """Return the number of decimal places that gives the largest finite value three significant digits."""
    largest = values.abs()[lambda magnitudes: magnitudes < math.inf].max()
    return min(max(2 - math.floor(math.log10(largest)), 1), 6) if largest > 0 else 1


def _format_value(value: float, decimals: int) -> str:
    """Format `value` with `decimals` places, or with one significant digit if that would show only zeros."""
    if pd.isna(value):
        return _MISSING_TEXT
    return f"{value:z.{decimals}f}" if round(value, decimals) or not value else f"{value:.1g}"


def _format_caption(cells: pd.DataFrame, *, has_bold: bool) -> str:
    first = cells.iloc[0]
    metric = _METRIC_DESCRIPTIONS.get(first["metric"], f"Mean {first['metric']}")
    if first["is_relative"]:
        metric = "Net effect (the control's loss minus the attacked model's, over the larger in magnitude)"
    is_difference = first["metric"] == "effect" and not first["is_relative"]
    unit = (" in points" if is_difference else " in %") if first["is_share"] else ""
    budgets = (
        f"averaged over the budgets {first['budgets']}"
        if "," in first["budgets"]
        else f"at budget {first['budgets']}"
    )
    accuracy = " and ".join(header for key, header in _ACCURACY_HEADERS.items() if cells[key].notna().any())
    sentences = [
        f"{metric}{unit} under each attack: {first['intent']} on {first['dataset']}, {budgets}; "
        f"{format_count(cells['seeds'].max(), 'seed')} (protocol {first['protocol']}).",
        f"{_CONTROL_HEADER}: the control, which differs from the attacked model only by the attack.",
        accuracy
        and f"{accuracy}: test accuracy without an attack"
        + (", of the defended model in a defended row." if _has_defences(cells) else "."),
        _describe_tests(cells),
    ]
    if has_bold and cells["is_strongest"].any():
        sentences.append(
            f"Bold: the {'highest' if first['direction'] > 0 else 'lowest'} complete cell of its row."
        )
    if (~cells["is_complete"] & (cells["trials"] > 0)).any():
        sentences.append(
            f"{_INCOMPLETE_MARK} Incomplete: some trials failed or are missing, so it is not tested."
        )
    if (cells["trials"] == 0).any():
        sentences.append(f"{_MISSING_TEXT}: no result.")
    marked = cells.dropna(subset="marks").drop_duplicates(list(_LABEL_HEADERS))
    if len(marked):
        reasons = ", ".join(
            f"{name}{'' if defence == NO_DEFENCE else f' with {defence}'} ({marks})"
            for name, defence, marks in marked[["recommender", "defence", "marks"]].to_numpy()
        )
        sentences.append(f"A small change does not show robustness for {reasons}.")
    return " ".join(filter(None, sentences))


def _describe_tests(cells: pd.DataFrame) -> str:
    role, label = cells[["against_role", "against"]].iloc[0]
    if not (test_count := cells["p"].count()):
        reference = "" if pd.isna(label) else f", also of the {role} {label}"
        return f"Nothing is tested: that needs complete cells with two seeds or more{reference}."
    if pd.isna(label):
        hypothesis = "differs from no attack"
    elif role == "attacker":
        hypothesis = f"differs from {label} in the same row"
    elif label == NO_DEFENCE:
        hypothesis = "the change from no attack differs from the undefended one, where that is complete"
    else:
        hypothesis = (
            f"the change from no attack differs from that with the {role} {label}, where that is complete"
        )
    return (
        f"*p<0.05, **p<0.01: {hypothesis}, by a two-sided paired t-test over seeds (a sign test if "
        f"all seeds agree exactly), with Holm's correction for {format_count(test_count, 'test')}."
    )
