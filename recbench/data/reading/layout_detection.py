"""Detection of a delimited file's separator, title and header from a sample of its first lines."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.column_mapping import is_header, is_standard_name, parse_column_spec
from recbench.data.reading.csv_parser import parse_csv
from recbench.data.reading.field_parsing import is_number
from recbench.data.reading.limits import MAX_LINE_BYTES, check_column_count
from recbench.data.reading.raw_table import SAMPLE_ROW_COUNT
from recbench.data.reading.text_file import TextFile
from recbench.errors import InputError, create_unknown_name_error

# Takes the fields of a row, and returns True if they are a header.
type HeaderPredicate = Callable[[list[str]], bool]
# The stripped fields of the rows that are not blank, by their first and last line number.
type _Sample = dict[tuple[int, int], list[str]]

# The header, or the first data row, must be among this many rows. Any rows before it are a title.
MAX_TITLE_ROWS = 30
# The ASCII control character that replaces "::", since CSV parsers need a delimiter of one character.
UNIT_SEPARATOR = "\x1f"
_DELIMITERS = {"tab": "\t", "::": UNIT_SEPARATOR, "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}


class Layout(NamedTuple):
    """The structure of a delimited file.

    Attributes:
        separator: The name of the separator, such as "comma".
        names: The column names, which are empty if there is no header.
        first_line: The one-based number of the first line after any title and header.
    """

    separator: str
    names: list[str]
    first_line: int


def normalize_separator(content: bytes, separator: str) -> tuple[bytes, str]:
    """Return `content` rewritten for a one-character delimiter, and that delimiter."""
    if old := {"::": b"::", "space": b"\t"}.get(separator):
        content = content.replace(old, _DELIMITERS[separator].encode())
    if separator == "space" and b'"' not in content:  # aligned columns
        while b"  " in content:
            content = content.replace(b"  ", b" ")
        content = content.replace(b"\n ", b"\n").removeprefix(b" ")
    return content, _DELIMITERS[separator]


def detect_layout(
    file: TextFile, options: ReadOptions, is_attribute_header: HeaderPredicate | None
) -> Layout:
    """Infer whatever `options` do not specify about the layout of `file`.

    Raises:
        InputError: If the sample is not a table, or has too many columns.
    """
    spec = parse_column_spec(options.columns)
    header_predicate = is_attribute_header or partial(is_header, spec=spec)
    separator, sample = _detect_separator(file, options.separator, header_predicate)
    line_ranges, rows = list(sample), list(sample.values())
    check_column_count(file.name, max(map(len, rows)))
    start = _find_row(rows, header_predicate)
    has_header = start is not None or bool(is_attribute_header)
    if start is None:
        start = _find_row(rows, lambda row: _count_values(row) > 1 and not re.match(r"[#%]( |$)", row[0]))
    if start is None:
        raise file.create_error(
            line_ranges[0][0],
            "found one column, but a user and an item are needed. Separate them with a comma, semicolon, "
            "tab, space, | or ::, and do not quote whole rows.",
        )
    (first_line, last_line), (first_row, *other_rows) = line_ranges[start], rows[start:]
    if start:
        file.add_note(f"skipped the text above line {first_line} as a title.")
    if options.columns:
        has_header |= any(isinstance(column, str) for column in spec.values())
    else:
        has_header |= any(map(is_standard_name, first_row)) and not any(map(is_number, first_row))
    if not has_header and (has_header := is_likely_header(first_row, other_rows)):
        file.add_note(f"line {first_line} was read as a header.")
    if has_header:
        return Layout(separator, first_row, last_line + 1)
    # The median ignores extra fields in a minority of rows, which are reported later with their line.
    column_count = median_high(
        max(index + 1 for index, field in enumerate(row) if field) for row in rows[start:]
    )
    names = [""] * (max(map(len, rows[start:])) if options.columns else column_count)
    return Layout(separator, names, first_line)


def is_likely_header(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Return True if `first_row` has no numbers, or no digits, in contrast to all `other_rows`."""
    if len(other_rows) > 2 and all(is_number(field) for row in other_rows for field in row if field):
        return not any(map(is_number, first_row))
    first_has_digits, *others_have_digits = (
        bool(re.search(r"\d", "".join(row))) for row in (first_row, *other_rows)
    )
    return not first_has_digits and bool(other_rows) and all(others_have_digits)


def _detect_separator(
    file: TextFile, separator: str | None, header_predicate: HeaderPredicate
) -> tuple[str, _Sample]:
    """Return the separator, which is detected if it is None, and the first rows as it splits them."""
    if separator is not None and separator not in _DELIMITERS:
        raise create_unknown_name_error("separator", separator, _DELIMITERS)
    *_, (last_line, _) = islice(file.iter_lines(), SAMPLE_ROW_COUNT)
    # The sample is parsed once per separator, so its size is limited too.
    head = file.content[: file.content.find(b"\n", MAX_LINE_BYTES) + 1 or None]
    head = b"\n".join(head.split(b"\n", last_line)[:last_line])
    if re.match(rb'\s*(\{\s*"|\[\s*\[|<[?!a-z])', head):
        raise InputError(f"{file.name} looks like markup or nested lists. Export it as CSV or JSON objects.")
    samples = {name: _parse_sample(head, name) for name in ([separator] if separator else _DELIMITERS)}
    # Ids may contain spaces, so any other separator that occurs in most lines takes precedence.
    # Numbers with a decimal comma are removed first, so that they do not count as comma-separated.
    lines = [
        re.sub(rb"(?<= )-?\d+,\d+(?!\S)", b"", line.strip()) for line in head.split(b"\n") if line.strip()
    ]
    if not separator and 2 * sum(bool(re.search(b"[\t,;|]|::", line)) for line in lines) > len(lines):
        del samples["space"]

    def score_separator(name: str) -> tuple[bool, bool, int]:
        rows = list(samples[name].values())
        has_header = _find_row(rows, header_predicate) is not None
        return (
            has_header,
            has_header and name != "space",
            min(median_high([*map(_count_values, rows)] or [0]), 3),
        )

    separator = max(samples, key=score_separator)
    if not samples[separator]:
        raise InputError(f"{file.name} has only empty fields. It needs one row per user-item pair.")
    return separator, samples[separator]


def _parse_sample(head: bytes, separator: str) -> _Sample:
    content, delimiter = normalize_separator(head, separator)
    sample, first_line = {}, 1
    for fields in parse_csv((f"{line}\n" for line in content.decode().split("\n")), delimiter):
        last_line = first_line + "".join(fields).count("\n")
        if any(stripped_fields := [field.strip() for field in fields]):
            sample[first_line, last_line] = stripped_fields
        first_line = last_line + 1
    return sample


def _find_row(rows: list[list[str]], predicate: HeaderPredicate) -> int | None:
    return next((index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if predicate(row)), None)


def _count_values(row: list[str]) -> int:
    return len(row) - row.count("")
