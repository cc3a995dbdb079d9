"""Splitting of delimited text into text columns. Rows that Arrow cannot parse are rewritten until it can."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv

from recbench.data.arrays import Array
from recbench.data.reading.limits import check_column_count, check_table_size

_BLOCK_BYTES = 2**20
_MIN_BYTES_FOR_THREADS = 2**24


def parse_csv(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    """Yield the fields of each row. This lifts the `csv` module's field size limit, which is global."""
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def format_csv(rows: Iterable[Iterable[str]], delimiter: str) -> bytes:
    """Return `rows` as UTF-8 text with minimal quoting."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def parse_columns(
    source: object, content: bytes, offset: int, delimiter: str, min_width: int
) -> tuple[pd.DataFrame, Array]:
    """Parse the rows of `content` from `offset`, and pad them to the longest one or to `min_width` fields.

    Returns:
        The text columns, and the number of fields in each row.
    """
    # Arrow cannot skip the spaces in front of a field.
    has_spaces = delimiter == " " and (b"  " in content or b"\n " in content or content.startswith(b" "))
    first_line = content[offset : content.find(b"\n", offset) + 1 or None].decode()
    width = max(min_width, len(next(parse_csv([first_line], delimiter))))
    check_column_count(source, width)
    if not has_spaces:
        with suppress(pyarrow.ArrowInvalid):
            frame = _read_columns(pyarrow.py_buffer(content)[offset:], delimiter, width, _BLOCK_BYTES)
            may_have_spaces = b'"' in content and b' "' in content
            if not may_have_spaces or not any(column.str.match(' +"').any() for _, column in frame.items()):
                return frame, np.broadcast_to(width, len(frame))
    content = content[offset:] if content.endswith(b"\n", offset) else content[offset:] + b"\n"
    # If every other quotation mark opens a field or is an escape, their parity tells what is quoted.
    pattern = f'^(([^"]*[{delimiter}\n])?("[^"]*")+)*[^"]*$'
    whole_text = slice_bytes(content, np.array([0, len(content)]))
    if has_spaces or (b'"' in content and not pyarrow.compute.match_substring_regex(whole_text, pattern)[0]):
        content = format_csv(parse_csv(map(bytes.decode, io.BytesIO(content)), delimiter), delimiter)
    other_bytes = bytes(range(256)).translate(None, f'{delimiter}"\n'.encode())
    marks = np.frombuffer(content.translate(None, other_bytes), np.uint8)
    is_unquoted = ~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))
    field_counts = np.diff(np.flatnonzero(marks[is_unquoted] == ord("\n")), prepend=-1)
    width = int(field_counts.max(initial=min_width))
    check_column_count(source, width)
    check_table_size(source, len(field_counts), width, len(content))
    # Each slice ends before its row's line break, and the last one is the final line break.
    offsets = np.r_[0, find_line_ends(content)[is_unquoted[marks == ord("\n")]], len(content)]
    filler, no_separator = pyarrow.array([delimiter, ""], pyarrow.large_binary())
    padding = pyarrow.compute.binary_repeat(filler, np.append(width - field_counts, 0))
    rows = pyarrow.compute.binary_join_element_wise(slice_bytes(content, offsets), padding, no_separator)
    data = rows.buffers()[2][: len(content) + int((width - field_counts).sum())]
    block_bytes = _BLOCK_BYTES + int(np.diff(offsets).max())
    del content, whole_text, marks, is_unquoted, offsets, padding  # lowers the peak memory
    return _read_columns(data, delimiter, width, block_bytes), field_counts


def find_line_ends(content: bytes) -> Array:
    """Return the offset of every line break."""
    return np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))


def slice_bytes(content: bytes, offsets: Array) -> pyarrow.Array:
    """Return the parts of `content` between consecutive `offsets`, without copying them."""
    buffers = [None, pyarrow.py_buffer(offsets.astype(np.int64, copy=False)), pyarrow.py_buffer(content)]
    return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(offsets) - 1, buffers)


def _read_columns(data: pyarrow.Buffer, delimiter: str, width: int, block_bytes: int) -> pd.DataFrame:
    """Parse with Arrow. Raise ArrowInvalid unless every row has `width` fields and fits in a block."""
    names, use_threads = list(map(str, range(width))), len(data) >= _MIN_BYTES_FOR_THREADS
    table = pyarrow.csv.read_csv(
        data,
        pyarrow.csv.ReadOptions(column_names=names, block_size=block_bytes, use_threads=use_threads),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()), check_utf8=False),
    )
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    return frame
