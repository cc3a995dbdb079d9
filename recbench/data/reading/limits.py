"""Size limits on data files. They keep time and memory proportional to the size of the file."""

from recbench.errors import InputError

MAX_LINE_BYTES = 4 * 2**20
MAX_VALUE_LENGTH = 4096
MAX_COLUMNS = 10_000
_MIN_CELL_LIMIT = 10_000_000


def check_line_lengths(source: object, content: bytes) -> None:
    """Raise InputError if a line exceeds `MAX_LINE_BYTES`.

    The search runs backwards from the end of each window, so it scans about one line per window.
    """
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(content):
        line_end = content.rfind(b"\n", start, end)
        if line_end < 0 and (line_end := content.rfind(b"\r", start, end)) < 0:
            line_number = (content.count(b"\n", 0, start) or content.count(b"\r", 0, start)) + 1
            raise InputError(
                f"{source}, line {line_number}: the line is longer than the limit of {MAX_LINE_BYTES:,} "
                "bytes. Export the data as CSV or JSON Lines, with one row on each line."
            )
        start = line_end + 1


def check_column_count(source: object, column_count: int) -> None:
    """Raise InputError if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Remove unused columns."
        )


def check_table_size(
    source: object, row_count: int, column_count: int, byte_count: int, min_limit: int = _MIN_CELL_LIMIT
) -> None:
    """Raise InputError if the table has more cells than both `min_limit` and `byte_count`.

    A complete table takes at least one byte per cell, so a larger one consists mostly of padding.
    """
    limit = max(min_limit, byte_count)
    if row_count * column_count > limit:
        raise InputError(
            f"{source} pads to a table of {row_count:,} rows by {column_count:,} columns, and the limit for "
            f"its size is {limit:,} cells. Remove blank rows and columns that most rows lack."
        )


def describe_long_value(role: str, value: str) -> str:
    """Return the error message for a value that exceeds `MAX_VALUE_LENGTH`."""
    return (
        f"the {role} {value[:20]!r}... has {len(value):,} characters, and the limit is {MAX_VALUE_LENGTH:,}. "
        "Shorten it or delete the row."
    )
