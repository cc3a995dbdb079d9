"""JSON files with one object per row: JSON Lines, or an array of objects."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import from_json

from recbench.data.reading.limits import check_column_count, check_table_size
from recbench.data.reading.raw_table import RawTable, TableSource
from recbench.data.reading.text_file import JSON_ARRAY_PATTERN, TextFile
from recbench.errors import InputError

type _Record = dict[str, Any]

_BATCH_BYTES = 2**15


def is_json(file: TextFile) -> bool:
    """Return True if the file opens an array of objects, or any of its first three lines opens an object.

    With only the first line checked, a leading comment would cause the file to be parsed as CSV.
    """
    return bool(JSON_ARRAY_PATTERN.match(file.content)) or any(
        re.match(r"""[\s\[]*\{\s*(["']|$)""", line) for _, line in islice(file.iter_lines(), 3)
    )


def read_json(file: TextFile) -> RawTable:
    """Return a table with a column for every key. An absent key gives a missing value.

    Raises:
        InputError: If the JSON is invalid, a row is not an object, or the table exceeds a size limit.
    """
    array = _parse_array(file)
    names = list(dict.fromkeys(chain.from_iterable(array or chain.from_iterable(_iter_batches(file)))))
    check_column_count(file.name, len(names))
    row_count = len(array) if array else file.content.count(b"\n")

    def load_columns(indices: dict[str, int], row_limit: int | None) -> pd.DataFrame:
        check_table_size(file.name, row_count, len(indices), len(file.content))
        columns: dict[int, list[Any]] = {index: [] for index in indices.values()}
        for batch in [array] if array else _iter_batches(file):
            for index, values in columns.items():
                values += map(dict.get, batch[:row_limit], repeat(names[index]))
            if row_limit and len(values) >= row_limit:
                break
        frame = pd.DataFrame(
            {index: _create_column(columns.pop(index)) for index in indices.values()}, copy=False
        )
        return frame[:row_limit]

    def format_location(row: int) -> str:
        return f"object {row + 1}" if array else f"line {next(islice(file.iter_lines(), row, None))[0]}"

    return RawTable(TableSource(file.name, file.notes, format_location=format_location), names, load_columns)


def _parse_array(file: TextFile) -> list[_Record] | None:
    """Return the rows of a file that is one JSON document, or None if it must be JSON Lines."""
    try:
        document = from_json(file.content)
    except ValueError as error:  # JSON Lines fails at its second line
        if re.match(rb"\s*\[", file.content):
            raise InputError(f"{file.name} is not valid JSON: {error}. Correct it.") from None
        return None
    values = list(document.values()) if isinstance(document, dict) else [document]
    arrays = [value for value in values if isinstance(value, list) and set(map(type, value)) == {dict}]
    if len(arrays) != 1 and all(isinstance(value, list | dict) for value in values):
        raise InputError(
            f"{file.name} is not one array with an object for each row. Write it that way, as "
            'DataFrame.to_json(orient="records") does.'
        )
    return arrays[0] if len(arrays) == 1 else None


def _create_column(values: list[Any]) -> pd.Series[Any]:
    """Infer the dtype, except that integers beside nulls do not become floats, which would round long ids."""
    value_types = set(map(type, values))
    if value_types in ({int}, {float}):
        with suppress(OverflowError):  # several times as fast as inference
            return pd.Series(np.fromiter(values, type(values[0]), count=len(values)), copy=False)
    return pd.Series(values, dtype=object if value_types == {int, type(None)} else None)


def _iter_batches(file: TextFile) -> Iterator[list[_Record]]:
    """Yield the objects of JSON Lines. A batch is parsed as one array, which is faster than line by line."""
    stream, line_number = io.BytesIO(file.content), 1
    while lines := stream.readlines(_BATCH_BYTES):
        records = []
        with suppress(ValueError):
            records = from_json(b"[%b]" % b",".join(lines))
        if len(records) != len(lines) or set(map(type, records)) != {dict}:
            numbered_lines = enumerate(map(bytes.decode, lines), line_number)
            records = [
                _parse_line(file, number, line) for number, line in numbered_lines if not line.isspace()
            ]
        yield records
        line_number += len(lines)


def _parse_line(file: TextFile, line_number: int, line: str) -> _Record:
    message = "expected one JSON object per line, as in JSON Lines, or one array of objects."
    try:
        if isinstance(record := from_json(line), dict):
            return record
    except ValueError as error:
        if "recursion limit" in str(error):
            message = "the JSON is nested past the limit of 200 levels. Flatten it."
    raise file.create_error(line_number, message)
