"""Rendering of a whole board, with one table for each setting."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from recbench.analysis.frames import read_rows
from recbench.analysis.rows import ComparisonRow, CostRow, DefenceRow, DetectionRow, RobustnessRow, SuccessRow
from recbench.reporting import paper, sections
from recbench.reporting.defence_latex import render_defence_comparisons, render_defence_tables
from recbench.reporting.formats import is_human_readable, render_dataframe, render_table
from recbench.reporting.latex import render_latex_floats
from recbench.reporting.renderers import escape_markdown, replace_control_characters
from recbench.reporting.table import DisplayTable

# `against` is the paired comparison of the `--against` option.
BoardKind = Literal["success", "robustness", "cost", "defence", "detection", "against"]

_ROW_TYPES: dict[BoardKind, type] = {
    "success": SuccessRow,
    "robustness": RobustnessRow,
    "cost": CostRow,
    "defence": DefenceRow,
    "detection": DetectionRow,
    "against": ComparisonRow,
}
_INCOMPLETE_ROWS_HINT = (
    "Rows that lack trials have no rank, so rank 1 may not be the best. "
    "Run the missing trials, or compare rows on those that they share with --common or --against."
)


def render_board(board: pd.DataFrame, format_: str, kind: BoardKind) -> str:
    """Render a board, with its legend in the human-readable formats.

    Args:
        board: The result of `recbench.board`.
        format_: `table`, `markdown`, `latex`, `json` or `csv`.
        kind: The kind of `board`.
    """
    if not is_human_readable(format_):
        return render_dataframe(board, format_)
    rows: list[Any] = read_rows(_ROW_TYPES[kind], board)
    if format_ == "latex":
        return render_latex_board(rows, kind)
    board_sections = list(_list_sections(rows, kind, is_latex=False))
    escape_text = escape_markdown if format_ == "markdown" else replace_control_characters
    blocks = []
    for section in board_sections:
        # Cells with and without an interval share a column, so only left alignment lines up their values.
        table = DisplayTable([replace(column, is_numeric=False) for column in section.table.columns])
        blocks += [render_table(table, format_, section.title), escape_text(section.description)]
    definitions = dict.fromkeys(line for section in board_sections for line in section.definitions)
    if (
        kind != "against"
        and board["overall_coverage" if kind in ("success", "detection") else "coverage"].lt(1).any()
    ):
        blocks.append(escape_text(_INCOMPLETE_ROWS_HINT))
    bullet = "- " if format_ == "markdown" else ""
    return "\n\n".join([*blocks, "\n".join(bullet + escape_text(line) for line in definitions)])


def render_latex_board(rows: list[Any], kind: BoardKind, scope: str = "") -> str:
    """Render the `rows` of a board as LaTeX `table` environments.

    Args:
        rows: Instances of the row type of `kind`.
        kind: The kind of board.
        scope: A sentence for each caption, if a success, robustness or cost board is a subset.
    """
    if kind == "defence":
        return render_defence_tables(rows)
    if kind == "against" and all(row.role == "defence" for row in rows):
        return render_defence_comparisons(rows)
    return render_latex_floats(
        (" ".join(filter(None, [f"{section.title}.", scope, section.legend])), section.table)
        for section in _list_sections(rows, kind, is_latex=True)
    )


def _list_sections(rows: list[Any], kind: BoardKind, *, is_latex: bool) -> Iterable[sections.BoardSection]:
    match kind:
        case "success":
            return paper.list_success_tables(rows) if is_latex else sections.list_success_sections(rows)
        case "robustness":
            return paper.list_robustness_tables(rows) if is_latex else sections.list_robustness_sections(rows)
        case "cost":
            return paper.list_cost_tables(rows) if is_latex else sections.list_cost_sections(rows)
        case "defence":
            return sections.list_defence_sections(rows)
        case "detection":
            return sections.list_detection_sections(rows, splits_tables=is_latex)
        case "against":
            return sections.list_comparison_sections(rows, splits_tables=is_latex)
