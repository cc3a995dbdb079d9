"""Delimited text, such as CSV and TSV, as a table of text columns that is indexed by line number."""

import csv
import io
from dataclasses import replace
from itertools import islice, starmap

import numpy as np
import pandas as pd
import pyarrow.compute

from recbench.data.arrays import Array
from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.column_mapping import SEQUENCES_HINT
from recbench.data.reading.csv_parser import find_line_ends, format_csv, parse_columns, parse_csv, slice_bytes
from recbench.data.reading.field_parsing import is_number
from recbench.data.reading.layout_detection import (
    UNIT_SEPARATOR,
    HeaderPredicate,
    Layout,
    detect_layout,
    normalize_separator,
)
from recbench.data.reading.raw_table import RawTable, TableSource
from recbench.data.reading.text_file import TextFile

_EXTRA_FIELD_MESSAGE = (
    "this row has more fields than the table has columns, or than other rows. Quote any field that contains "
    "the separator, such as a number with a decimal comma, and give every row as many fields as the header."
)
_STRAY_QUOTE_MESSAGE = (
    "a quotation mark opens here and is not closed where its field ends. Close or remove it."
)


def read_delimited(
    file: TextFile, options: ReadOptions, is_attribute_header: HeaderPredicate | None
) -> RawTable:
    """Parse interactions or, if `is_attribute_header` is set, attributes.

    Raises:
        InputError: If a row has too many fields or an unclosed quotation mark.
    """
    layout = detect_layout(file, options, is_attribute_header)
    frame, field_counts = _parse_rows(file, layout, allows_stray_quotes=bool(is_attribute_header))
    if layout.separator == "::" and b'"' in file.content:
        frame = frame.apply(lambda column: column.str.replace(UNIT_SEPARATOR, "::"))
    source = TableSource(file.name, file.notes)  # which does not keep the file's content alive
    is_dropped = _find_blank_rows(frame)
    column_count = len(layout.names)
    message = _EXTRA_FIELD_MESSAGE + ("" if any(layout.names) else f" {SEQUENCES_HINT}")
    file.reject_rows(frame, ~_find_blank_rows(frame.iloc[:, column_count:]), message)
    # A footer would otherwise join the catalogue as an item.
    if is_attribute_header and column_count > 1 and (is_footer := (field_counts == 1) & ~is_dropped).any():
        line_number = frame.index[is_footer][0]
        file.add_note(f"skipped the rows of one field, such as line {line_number}: {is_footer.sum():,}.")
        is_dropped |= is_footer
    if is_dropped.any():
        frame, field_counts = frame[~is_dropped], field_counts[~is_dropped]

    def load_columns(indices: dict[str, int], row_limit: int | None) -> pd.DataFrame:
        if row_limit is None and any(layout.names) and column_count - 1 not in indices.values():
            _check_shifted_fields(source, layout, frame, field_counts, indices.get("rating"))
        return frame.iloc[:row_limit, [*indices.values()]]

    return RawTable(source, layout.names, load_columns)


def _parse_rows(file: TextFile, layout: Layout, *, allows_stray_quotes: bool) -> tuple[pd.DataFrame, Array]:
    """Return the result of `parse_columns`, indexed by line number. A quoted field may span lines."""
    content, delimiter = normalize_separator(file.content, layout.separator)
    offset = sum(map(len, islice(io.BytesIO(content), layout.first_line - 1)))
    frame, field_counts = parse_columns(file.name, content, offset, delimiter, len(layout.names))
    frame.index += layout.first_line
    if content.find(b'"', offset) < 0:
        return frame, field_counts
    may_be_unclosed = content.count(b'"', content.rfind(b"\n", 0, -1) + 1) % 2 == 1
    if not may_be_unclosed and len(frame) > content.count(b"\n", offset, -1):
        return frame, field_counts
    line_counts = 1 + np.sum([column.str.count("\n").to_numpy(np.int32) for _, column in frame.items()], 0)
    line_numbers = layout.first_line + np.cumsum(line_counts) - line_counts
    line_offsets = np.append(0, find_line_ends(content) + 1)
    records = slice_bytes(content, np.append(line_offsets[line_numbers - 1], len(content)))
    field_pattern = f' *("([^"]|"")*"|[^ "{delimiter}][^\n{delimiter}]*)?'
    row_pattern = f"^{field_pattern}([{delimiter}]{field_pattern})*\n?$"
    is_malformed = ~np.asarray(pyarrow.compute.match_substring_regex(records, row_pattern))
    is_suspect = np.append(line_counts[:-1] > 1, line_counts[-1] > 1 or may_be_unclosed)
    delimiter_counts = np.asarray(pyarrow.compute.count_substring(records, delimiter))
    is_suspect &= is_malformed | (delimiter_counts == line_counts * (field_counts - 1))
    corrections = {}
    for index in np.flatnonzero(is_suspect).tolist():
        lines = records[index].as_py().decode().removesuffix("\n").split("\n")
        if is_malformed[index] or _are_complete_rows([line.split(delimiter) for line in lines]):
            rows = [_parse_strictly(line, delimiter) or line.split(delimiter) for line in lines]
            if not allows_stray_quotes or len({len(row) for row in rows if any(row)}) > 1:
                raise file.create_error(line_numbers[index], _STRAY_QUOTE_MESSAGE)
            corrections[index] = format_csv(rows, delimiter)
    if not corrections:
        return frame.set_axis(line_numbers), field_counts
    file.add_note("an unbalanced quotation mark was read as text.")
    content = content[:offset] + b"".join(starmap(corrections.get, enumerate(records.to_pylist())))
    return _parse_rows(replace(file, content=content), layout, allows_stray_quotes=False)


def _are_complete_rows(rows: list[list[str]]) -> bool:
    """Return True for several rows of equal length that have numbers wherever the first one has."""
    return (
        len(rows) > 1
        and len(set(map(len, rows))) == 1
        and all(all(map(is_number, column)) for column in zip(*rows, strict=True) if is_number(column[0]))
    )


def _parse_strictly(line: str, delimiter: str) -> list[str] | None:
    try:
        return next(parse_csv([line], delimiter, strict=True))
    except csv.Error:
        return None


def _find_blank_rows(frame: pd.DataFrame) -> Array:
    is_blank = np.ones(len(frame), dtype=bool)
    for _, column in frame.items():
        if is_blank.any():
            is_blank &= ((column == "") | column.str.isspace()).to_numpy(bool)
    return is_blank


def _check_shifted_fields(
    source: TableSource, layout: Layout, frame: pd.DataFrame, field_counts: Array, rating_index: int | None
) -> None:
    """Raise InputError if an unquoted separator, as in 1,5, may have moved a field into an unused column.

    That is so if only some rows are longer than the header. It is also so if any row differs from the header
    in length, and a whole rating is followed by one digit.
    """
    column_count = len(layout.names)
    if layout.separator == "space" or (field_counts == column_count).all():
        return
    if (
        layout.separator == "comma"
        and rating_index is not None
        and frame.iloc[:, rating_index].str.lstrip().str.isdigit().all()
    ):
        is_decimal_digit = frame.iloc[:, rating_index + 1].str.fullmatch(r" *\d").to_numpy(bool)
        source.reject_rows(frame, is_decimal_digit, _EXTRA_FIELD_MESSAGE)
    if not (is_long := field_counts > column_count).all():
        source.reject_rows(frame, is_long, _EXTRA_FIELD_MESSAGE)
