"""The table model that every output format renders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd


@dataclass(frozen=True)
class TableCell:
    """One formatted value. A renderer ignores the attributes that its format cannot show.

    Attributes:
        text: The value, unescaped. It is empty for a missing value.
        sort_value: The number that an interactive table sorts by, in place of `text`.
        link: A URL, relative to the site's root unless it starts with `#`.
        detail: Secondary text, such as a confidence interval.
        is_bold: Whether to emphasise the cell.
        is_name: Whether `text` is a plugin's name, and `detail` its parameters.
        note: A remark on the cell's row, such as why it has no rank.
        shade: The cell's level in a heat map, from 0.
    """

    text: str = ""
    sort_value: float | None = None
    link: str | None = None
    detail: str = ""
    is_bold: bool = False
    is_name: bool = False
    note: str = ""
    shade: int | None = None

    @property
    def full_text(self) -> str:
        """The text followed by the detail."""
        return f"{self.text} {self.detail}" if self.detail else self.text


@dataclass(frozen=True)
class TableColumn:
    """A header and its cells.

    Attributes:
        is_numeric: Whether the column is right-aligned, and sorted by `TableCell.sort_value`.
        is_row_header: Whether the cells name their rows.
        detail: Secondary text under the header, in HTML.
        link: The header's URL, as `TableCell.link`.
    """

    header: str
    cells: list[TableCell]
    is_numeric: bool
    is_row_header: bool = False
    detail: str = ""
    link: str | None = None


@dataclass(frozen=True)
class DisplayTable:
    """A table of formatted cells, independent of the output format."""

    columns: list[TableColumn]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, TableCell]]) -> Self:
        """Build a table from rows that map the same headers to cells.

        A column without any text is omitted. A column is numeric if any of its cells has a `sort_value`.
        """
        cells_by_header = {header: [row[header] for row in rows] for header in (rows[0] if rows else ())}
        return cls(
            [
                TableColumn(header, cells, any(cell.sort_value is not None for cell in cells))
                for header, cells in cells_by_header.items()
                if any(cell.text for cell in cells)
            ]
        )

    def fill_empty_cells(self, placeholders: Mapping[str, str]) -> Self:
        """Return the table with the placeholder of each column's header in its empty cells."""

        def fill_column(column: TableColumn) -> TableColumn:
            placeholder = TableCell(placeholders.get(column.header, ""))
            return replace(column, cells=[cell if cell.text else placeholder for cell in column.cells])

        return type(self)(list(map(fill_column, self.columns)))

    @property
    def rows(self) -> list[tuple[TableCell, ...]]:
        """The cells, row by row."""
        return list(zip(*(column.cells for column in self.columns), strict=True))


def create_text_cell(value: Any) -> TableCell:
    """Return a cell that shows `value` as text, or an empty cell if `value` is missing."""
    return TableCell() if pd.isna(value) else TableCell(str(value))


def create_numeric_cell(value: Any, template: str, detail: str = "") -> TableCell:
    """Return a sortable cell that shows `template.format(value)`, or an empty cell if `value` is missing."""
    return TableCell() if pd.isna(value) else TableCell(template.format(value), value, detail=detail)
