"""Spreadsheet workbooks, which are converted to text so that titles and headers follow the same rules."""

import zipfile
from pathlib import Path

from recbench.data.compression import check_zip_size, translate_read_errors
from recbench.data.reading.csv_parser import format_csv
from recbench.data.reading.field_parsing import format_field
from recbench.data.reading.limits import check_table_size
from recbench.data.reading.text_file import TextFile
from recbench.errors import InputError


def is_workbook(path: Path) -> bool:
    """Return True if `path` has both the extension and the signature of a workbook. Some exports are text."""
    if path.suffix.lower() not in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return False
    with translate_read_errors(path), path.open("rb") as file:
        return file.read(4).startswith((b"PK", b"\xd0\xcf\x11\xe0"))


def convert_workbook(path: Path, sheet: str | None, notes: list[str]) -> TextFile:
    """Return `sheet`, or else the only sheet with data, as tab-separated text.

    Raises:
        InputError: If the workbook is corrupt or too large, or `sheet` does not select one sheet with data.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    with translate_read_errors(path, CalamineError):
        if zipfile.is_zipfile(path):
            check_zip_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
            ]
    sheets = [content for content in sheets if content.height]
    matches = [content for content in sheets if sheet in (None, "", content.name)]
    if len(matches) != 1:
        raise InputError(
            f"{path} has data in the sheets {[content.name for content in sheets]}. Set sheet= to the one "
            "with the interactions. A workbook of attributes must have one sheet."
        )
    last_row, last_column = matches[0].end or (0, 0)
    check_table_size(path, last_row + 1, last_column + 1, path.stat().st_size)
    rows = (map(_format_cell, row) for row in matches[0].to_python(skip_empty_area=False))
    return TextFile(path, notes, format_csv(rows, "\t").replace(b"\r", b""))


def _format_cell(value: object) -> str:
    """Format a number of over 15 digits as spreadsheets do, so that it is rejected as a rounded id."""
    return f"{value:.16E}" if isinstance(value, float) and abs(value) >= 1e15 else format_field(value)
