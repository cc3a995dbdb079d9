"""Narrow tables for papers, with the best result in bold and the notes in the caption."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import CostRow, RobustnessRow, SuccessRow, get_overall_rows, group_rows
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.reporting.columns import SUCCESS_COLUMNS, View
from recbench.reporting.formatting import format_marks, format_notes, format_setting
from recbench.reporting.sections import (
    BoardSection,
    build_section,
    list_cost_sections,
    list_robustness_sections,
)
from recbench.reporting.table import DisplayTable

# A longer one would make the table wider than the page.
_MAX_LABEL_LENGTH = 24


def list_success_tables(rows: list[SuccessRow]) -> Iterator[BoardSection]:
    """Yield a table for each setting and recommender, and for the pooled recommenders."""
    for setting, setting_rows in group_rows(rows, lambda row: row.setting).items():
        by_recommender = sorted(group_rows(setting_rows, lambda row: row.recommender).items())
        tables: list[tuple[str, list[SuccessRow], str | None]] = [(*item, None) for item in by_recommender]
        if len(tables) > 1:
            tables.insert(
                0, ("all recommenders", get_overall_rows(setting_rows), setting_rows[0].excluded_victims)
            )
        for recommender, table_rows, excluded in tables:
            marks = format_marks(recommender, table_rows[0].victim_marks)
            marks = f", which is marked ({marks})" if marks else ""
            title = f"Attacks on {recommender}{marks}: {format_setting(setting)}"
            section = build_section(title, SUCCESS_COLUMNS, View.PAPER, table_rows, excluded_victims=excluded)
            notes = [format_notes(None, row.completeness) for row in table_rows]
            yield _annotate_section(section, table_rows, notes, "net effect", highest_is_best=True)


def list_robustness_tables(rows: list[RobustnessRow]) -> Iterator[BoardSection]:
    """Yield a table for each setting."""
    for table_rows in group_rows(rows, lambda row: row.setting).values():
        (section,) = list_robustness_sections(table_rows, View.PAPER)
        yield _annotate_recommenders(section, table_rows, "net effect")


def list_cost_tables(rows: list[CostRow]) -> Iterator[BoardSection]:
    """Yield a table for each grid of budgets."""
    for table_rows in group_rows(rows, lambda row: row.setting).values():
        (section,) = list_cost_sections(table_rows, View.PAPER)
        yield _annotate_recommenders(section, table_rows, "mean effect")


def _annotate_recommenders(
    section: BoardSection, rows: Sequence[RobustnessRow | CostRow], header: str
) -> BoardSection:
    """Annotate the section, and move the parameters of long labels from the table to its caption."""
    notes = [format_notes(format_marks(row.recommender, row.marks), row.completeness) for row in rows]
    name_counts = Counter(get_plugin_name(row.name) for row in rows)
    short_names = {
        row.name: name
        for row in rows
        if len(row.name) > _MAX_LABEL_LENGTH and name_counts[name := get_plugin_name(row.name)] == 1
    }
    columns = [
        replace(
            column, cells=[replace(cell, text=short_names.get(cell.text, cell.text)) for cell in column.cells]
        )
        if column.header == "recommender"
        else column
        for column in section.table.columns
    ]
    sentences = [f"{name} is {label.replace(',', ', ')}." for label, name in short_names.items()]
    section = replace(section, table=DisplayTable(columns), definitions=[*section.definitions, *sentences])
    rows = [replace(row, recommender=short_names.get(row.name, row.name)) for row in rows]
    return _annotate_section(section, rows, notes, header, highest_is_best=False)


def _annotate_section(
    section: BoardSection,
    rows: Sequence[SuccessRow | RobustnessRow | CostRow],
    notes: list[str],
    header: str,
    *,
    highest_is_best: bool,
) -> BoardSection:
    """Set the best value of the rankable `rows` in bold in the column `header`, and append their `notes`."""
    columns = []
    for column in section.table.columns:
        cells = list(column.cells)
        scores = {
            index: cell.sort_value if highest_is_best else -cell.sort_value
            for index, cell in enumerate(cells)
            if column.header == header and cell.sort_value is not None and rows[index].is_rankable
        }
        for index, score in scores.items():
            cells[index] = replace(cells[index], is_bold=score > max(scores.values()) - ZERO_TOLERANCE)
        columns.append(replace(column, cells=cells))
    sentences = [f"{row.name}: {note.rstrip('.')}." for row, note in zip(rows, notes, strict=True) if note]
    definitions = [*section.definitions, "The best is in bold.", *sentences]
    return replace(section, table=DisplayTable(columns), definitions=definitions)
