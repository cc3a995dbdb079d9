"""Dispatch of a file to the reader for its format."""

from dataclasses import replace
from pathlib import Path

from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.delimited import read_delimited
from recbench.data.reading.item_lists import detect_item_lists, read_item_lists
from recbench.data.reading.json_records import is_json, read_json
from recbench.data.reading.layout_detection import HeaderPredicate
from recbench.data.reading.matrices import is_matrix_file, read_matrix_file
from recbench.data.reading.parquet import is_parquet, read_parquet
from recbench.data.reading.raw_table import RawTable
from recbench.data.reading.text_file import TextFile
from recbench.data.reading.workbooks import convert_workbook, is_workbook


def read_raw_table(
    path: Path,
    options: ReadOptions,
    notes: list[str],
    *,
    has_test_file: bool = False,
    is_attribute_header: HeaderPredicate | None = None,
) -> tuple[RawTable, ReadOptions]:
    """Read a file of any format: interactions or, if `is_attribute_header` is set, attributes.

    Returns:
        The table, and `options` with the layout that was detected, which a test file shares.
    """
    if is_parquet(path) and path.exists():
        return read_parquet(path, notes), options
    if is_matrix_file(path):
        return read_matrix_file(path, notes), options
    if is_workbook(path):
        file = convert_workbook(path, options.sheet, notes)
    else:
        file = TextFile.from_path(path, options.encoding, notes)
    if is_json(file):
        return read_json(file), options
    if options.layout == "auto":
        is_table = options.columns or options.separator or is_attribute_header
        options = replace(options, layout="table" if is_table else detect_item_lists(file, has_test_file))
    if options.layout == "table":
        return read_delimited(file, options, is_attribute_header), options
    return read_item_lists(file), options
