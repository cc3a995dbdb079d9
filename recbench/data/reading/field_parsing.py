"""Parsers of numbers and dates in columns of text."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
from pandas.tseries.api import guess_datetime_format

from recbench.data.arrays import Array
from recbench.data.preparation.row_selection import TEST, TRAIN, VALIDATION

# In lower case. They are missing values in a column of numbers, but valid among text ids.
NA_VALUES = {"", "na", "n/a", "nan", "nat", "null", "none", "\\n", "?", "-", "<na>"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?")
}
LABEL_VALUES = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "like"), 1) | dict.fromkeys(
    ("0", "0.0", "-1", "-1.0", "false", "f", "no", "n", "dislike"), 0
)
SPLIT_VALUES = {
    **dict.fromkeys(("train", "training", "0", "0.0"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev", "1", "1.0"), VALIDATION),
    **dict.fromkeys(("test", "testing", "2", "2.0"), TEST),
}

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# 1.234 or 1,234, in which the mark may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DATE_PATTERN = re.compile(r"\d+[-/.]\d+[-/.]\d+|[A-Za-z]{3}.*\d{4}")
# As epoch seconds this is in 1970, and as yyyymmdd in the year 1000. Ratings and counts are smaller.
_MIN_TIMESTAMP = 10**7
# A search for `_DATE_PATTERN` is quadratic in the length of the text.
_MAX_DATE_LENGTH = 200
# A longer number, such as a time in nanoseconds, may not be exact as a float.
_MAX_EXACT_LENGTH = 18


class FieldParseError(Exception):
    """A field cannot be parsed. The caller adds the location and raises `InputError`.

    Attributes:
        text: The content of the field.
        reason: The cause and the remedy, worded to follow `text` in a sentence.
    """

    def __init__(self, text: str, reason: str) -> None:
        self.text, self.reason = text, reason


def is_number(text: str) -> bool:
    """Return True for an integer, or a number with a decimal point or comma."""
    return bool(_NUMBER_PATTERN.fullmatch(text))


def format_field(value: Any) -> str:
    """Format a typed value as a CSV field. A missing value becomes "".

    7.0 becomes "7", since pandas converts integers to floats in a column that has missing values.
    """
    if pd.isna(value) is True:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def is_text(column: pd.Series[Any]) -> bool:
    """Return True if `column` has a string dtype."""
    return column.dtype != object and pd.api.types.is_string_dtype(column.dtype)


def format_texts(column: pd.Series[Any]) -> pd.Series[str]:
    """Apply `format_field` to a column."""
    return (
        column.fillna("") if is_text(column) else pd.Series([*map(format_field, column.tolist())], dtype=str)
    )


def cast_texts(texts: pd.Series[str], arrow_type: pyarrow.DataType) -> Array | None:
    """Return `texts` cast to `arrow_type`, or None if any of them is not in that type's plain form."""
    with suppress(pyarrow.ArrowInvalid):
        (array := pyarrow.array(texts))[:100].cast(arrow_type)  # Arrow continues after an error, slowly
        return np.asarray(array.cast(arrow_type))
    return None


def is_timestamp_column(texts: Sequence[str]) -> bool:
    """Return True if most of `texts` are dates, or numbers too large to be ratings."""

    def is_timestamp(text: str) -> bool:
        if is_number(text):
            return float(text.replace(",", ".")) >= _MIN_TIMESTAMP
        return bool(_DATE_PATTERN.search(text[:_MAX_DATE_LENGTH]))

    return 2 * sum(map(is_timestamp, texts)) > len(texts)


def parse_numbers(texts: pd.Series[str]) -> Array:
    """Parse integers, or else finite numbers that use either a decimal point or a decimal comma.

    Raises:
        FieldParseError: If a text is not a number, both marks occur, or the mark may separate thousands.
    """
    # Arrow would also cast hexadecimal numbers to integers.
    has_only_digits = pyarrow.compute.all(pyarrow.compute.ascii_is_decimal(pyarrow.array(texts))).as_py()
    if has_only_digits and (integers := cast_texts(texts, pyarrow.int64())) is not None:
        return integers
    normalized = texts.str.replace("\N{MINUS SIGN}", "-").str.replace(",", ".")
    if (values := cast_texts(normalized, pyarrow.float64())) is None:
        values = np.array([float(text) if is_number(text) else np.nan for text in normalized.tolist()])
    _check_fields(np.isfinite(values), texts, "is not a number. Correct it or delete the row.")
    with_point, with_comma = (texts[texts.str.contains(mark, regex=False)] for mark in ".,")
    if len(with_point) and len(with_comma):
        reason = f"has a comma, but {with_point.iloc[0]!r} has a point. Use one decimal mark only."
        raise FieldParseError(with_comma.iloc[0], reason)
    with_mark = with_comma if len(with_comma) else with_point
    may_be_thousands = len(with_comma) or 0 < len(with_point) < len(texts)
    if may_be_thousands and all(map(_AMBIGUOUS_NUMBER_PATTERN.fullmatch, with_mark)):
        reason = (
            "may have a thousands separator or a decimal mark. Remove the separator or add a fourth decimal."
        )
        raise FieldParseError(with_mark.iloc[0], reason)
    return values


def parse_choices(texts: pd.Series[str], choices: Mapping[str, int]) -> Array:
    """Look up `texts` in `choices`, in any case. Raise FieldParseError for one that is absent."""
    values = np.array([choices.get(text.lower(), -1) for text in texts])
    reason = f"is not one of {', '.join(choices)}. Correct it, or set columns=ROLE=_ to ignore the column."
    _check_fields(values >= 0, texts, reason)
    return values


def preserve_order(timestamps: Array, exact_values: Array) -> Array:
    """Raise positive float `timestamps` by the fewest units in the last place that order them exactly.

    A float holds 16 digits, so times that are nanoseconds apart would otherwise tie.
    """
    is_positive = timestamps > 0
    _, first_indices, ranks = np.unique(exact_values[is_positive], return_index=True, return_inverse=True)
    # Consecutive positive floats have consecutive bit patterns.
    bits, offsets = timestamps[is_positive][first_indices].view(np.int64), np.arange(len(first_indices))
    ordered = timestamps.copy()
    ordered[is_positive] = (np.maximum.accumulate(bits - offsets) + offsets).view(np.float64)[ranks]
    return ordered


def convert_timestamp_numbers(numbers: Array) -> Array:
    """Return floats in the same order. Raise FieldParseError for 31012023 or 12.2023, which do not sort."""
    sample = numbers[:200].astype(float)
    digits = np.round(np.where(sample < 13, sample * 10_000, sample), 4)
    years = digits % 10_000
    if np.all((digits > 10_000) & (digits < 32e6) & (years >= 1970) & (years < 2100) & (years % 1 == 0)):
        reason = "looks like a date with the year last. Set date_format, such as %d%m%Y."
        raise FieldParseError(format_field(sample[0]), reason)
    # Whole microseconds are at least three floats apart, so they keep their order.
    if numbers.dtype.kind in "iu" and numbers.max() > 2**53 and (numbers % 1000).any():
        return preserve_order(numbers.astype(float), numbers)
    return numbers.astype(float, copy=False)


def parse_timestamps(texts: pd.Series[str], date_format: str | None) -> Array:
    """Parse numbers unchanged, and dates as epoch seconds. A date without a time zone is in UTC.

    Raises:
        FieldParseError: If no one format fits all `texts`, or the order of day and month is ambiguous.
    """
    if date_format:
        seconds = _parse_dates(texts, date_format)
        reason = f"does not match date_format={date_format}. Correct one of them."
        _check_fields(~np.isnan(seconds), texts, reason)
        return seconds
    # One sample is not enough: "May" is both an abbreviated and a full month name.
    samples = texts.iloc[:: len(texts) // 20 + 1].tolist()
    if 2 * sum(map(is_number, samples)) > len(samples):
        numbers = parse_numbers(texts)
        if numbers.dtype.kind == "f" and texts.str.len().max() > _MAX_EXACT_LENGTH:
            exact_values = [Decimal(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for text in texts]
            return preserve_order(numbers, np.array(exact_values))
        return convert_timestamp_numbers(numbers)
    for time_zone in (None, "UTC"):  # Arrow is several times as fast as pandas for ISO 8601
        if (dates := cast_texts(texts, pyarrow.timestamp("us", time_zone))) is not None:
            return dates.view(np.int64) / 1e6
    candidates = [_parse_dates(texts, pattern) for pattern in ("ISO8601", *_guess_date_formats(samples))]
    best, *alternatives = sorted(candidates, key=lambda candidate: int(np.isnan(candidate).sum()))
    hint = "Write dates as 2024-01-31, or set date_format, such as date_format=%d/%m/%Y."
    reason = f"is neither a plain number nor a date in a format that all rows share. {hint}"
    _check_fields(~np.isnan(best), texts, reason)
    for alternative in alternatives:
        if not np.isnan(alternative).any():
            _check_fields(alternative == best, texts, f"may have the day or the month first. {hint}")
    return best


def _guess_date_formats(samples: Sequence[str]) -> list[str]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        patterns = {
            guess_datetime_format(text, dayfirst=day_first) for text in samples for day_first in (False, True)
        }
    return sorted(pattern for pattern in patterns if pattern and not re.match("%Y.?%d", pattern))


def _parse_dates(texts: pd.Series[str], date_format: str) -> Array:
    """Return epoch seconds, with NaN for texts that do not match `date_format`."""
    codes, distinct_texts = pd.factorize(texts)
    try:
        dates = pd.to_datetime(distinct_texts, format=date_format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise FieldParseError(
            texts.iloc[0], f"cannot be read with date_format={date_format}: {error}."
        ) from None
    return np.asarray(to_epoch_seconds(dates)[codes])


def to_epoch_seconds(dates: pd.DatetimeIndex) -> Array:
    """Convert dates in UTC to seconds since the Unix epoch."""
    values = dates.tz_localize(None).to_numpy()
    seconds = np.asarray((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    has_nanoseconds = dates.unit == "ns" and (values.view(np.int64) % 1000).any()
    return preserve_order(seconds, values) if has_nanoseconds else seconds


def _check_fields(is_valid: Array, texts: pd.Series[str], reason: str) -> None:
    if not is_valid.all():
        raise FieldParseError(texts.iloc[int(np.argmin(is_valid))], reason)
