"""Rendering of DataFrames in the formats of the `--format` option."""

import json
import math
import re
from typing import Any

import pandas as pd

from recbench.data.spreadsheet import escape_formula
from recbench.reporting.latex import render_latex
from recbench.reporting.renderers import (
    escape_markdown,
    render_markdown,
    render_text,
    replace_control_characters,
)
from recbench.reporting.table import DisplayTable, TableCell, TableColumn

__all__ = ["is_human_readable", "render_dataframe", "render_table", "replace_control_characters"]


def is_human_readable(format_: str) -> bool:
    """Return whether `format_` rounds numbers and omits empty columns. JSON and CSV do neither."""
    return format_ not in ("json", "csv")


def render_dataframe(table: pd.DataFrame, format_: str, title: str = "") -> str:
    """Render a DataFrame. Names and ids are escaped, so that no format interprets them.

    Args:
        table: The data. Its index is not shown.
        format_: `table`, `markdown`, `latex`, `json` or `csv`.
        title: A heading, which only `table` and `markdown` show.
    """
    if format_ == "json":
        finite = table.astype(object).where(table.notna() & ~table.isin([math.inf, -math.inf]), None)
        return json.dumps(finite.to_dict("records"), indent=2, allow_nan=False)
    if format_ == "csv":
        escaped = table.astype(object).map(_escape_csv_value).rename(columns=escape_formula)
        return escaped.to_csv(index=False, lineterminator="\n").removesuffix("\n")
    visible = table.dropna(axis="columns", how="all") if len(table) else table
    columns = [
        TableColumn(
            _format_value(header),
            [TableCell(_format_value(value)) for value in values.astype(object)],
            pd.api.types.is_numeric_dtype(values.dtype),
        )
        for header, values in visible.items()
    ]
    return render_table(DisplayTable(columns), format_, title)


def render_table(table: DisplayTable, format_: str, title: str = "") -> str:
    """Render `table` as `table`, `markdown` or `latex`. The first two show `title` as a heading."""
    if format_ == "latex":
        return render_latex(table)
    if format_ == "markdown":
        return (f"### {escape_markdown(title)}\n\n" if title else "") + render_markdown(table, padded=True)
    return (f"{replace_control_characters(title)}\n" if title else "") + render_text(table)


def _escape_csv_value(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    return escape_formula(re.sub("\r\n?", "\n", value)) if isinstance(value, str) else value


def _format_value(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:g}" if value.is_integer() else f"{value:.4f}"
    return str(value)
