"""Validation of a table's columns and their conversion to ids, ratings and timestamps, for every format."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from recbench.data.arrays import Array
from recbench.data.preparation.options import ReadOptions
from recbench.data.preparation.row_selection import TEST, TRAIN
from recbench.data.reading import field_parsing
from recbench.data.reading.column_mapping import ID_ROLES, is_additive, normalize_name, resolve_roles
from recbench.data.reading.field_parsing import LABEL_VALUES, NA_VALUES, format_field, format_texts, is_text
from recbench.data.reading.limits import MAX_VALUE_LENGTH, describe_long_value
from recbench.data.reading.raw_table import SAMPLE_ROW_COUNT, RawTable, TableSource
from recbench.errors import InputError

# Integers below these limits are exact in the low-precision float types.
_EXACT_INTEGER_LIMITS = {"float16": 2**11, "float32": 2**24}
# An integer that was written as a float or a decimal, or by numpy.savetxt. 7.000 may mean 7000.
_FLOAT_ID_PATTERN = r"-?\d+\.(00?|0{4,}|\d{18}e\+(0\d|1[0-4]))|0E-\d+"
_FRACTIONAL_ID_PATTERN = r"-?\d+\.0*[1-9]\d*"
# As spreadsheets write long numbers: 9.78031E+12.
_ROUNDED_ID_PATTERN = r"\d([.,]\d+)?E\+\d\d"
_MAX_NA_LENGTH = max(map(len, NA_VALUES))
_ID_LIST_PATTERN = r"\[.*,.*\]|\d+([ ,;|]+\d+)+"
# The split of a row whose value in such a column is false, and true.
_FLAG_SPLITS = {"istest": (TRAIN, TEST), "istrain": (TEST, TRAIN)}


def convert_table(table: RawTable, options: ReadOptions) -> pd.DataFrame:
    """Validate and convert the columns that have a role.

    Returns:
        `user`, `item` and any `event` as categorical strings, and any `rating`, `timestamp`, `label` and
        `split` as numbers. `attrs` maps each role to the name of its column.

    Raises:
        InputError: If a value is missing, invalid or ambiguous.
    """
    indices, source = resolve_roles(table, options), table.source
    frame = table.load_frame(indices)
    names = {role: table.names[index] for role, index in indices.items()}
    columns: dict[str, Any] = {}
    for role in indices:
        if role in (*ID_ROLES, "event"):
            columns[role] = convert_ids(source, frame[role])
        else:
            columns[role] = _convert_values(source, frame[role], names[role], options)
        pyarrow.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's pool retains
    rows = _drop_missing_values(source, pd.DataFrame(columns, frame.index, copy=False), frame, options)
    for role, ids in table.id_ranges.items():
        rows[role] = rows[role].cat.set_categories(pd.Index(map(str, ids), dtype=object))
    rows.attrs = {role: names[role] or f"the {role} column" for role in map(str, rows)}
    if all(names[role] in rows[role].cat.categories for role in ID_ROLES):
        is_header = (rows["user"] == names["user"]) & (rows["item"] == names["item"])
        source.reject_rows(rows, is_header, "the header appears again. Delete this line.")
    if len(rows["user"].cat.categories) == len(rows) and not options.columns:
        is_list = rows["item"].head(SAMPLE_ROW_COUNT).astype(str).str.fullmatch(_ID_LIST_PATTERN)
        message = (
            "the item looks like a list of items. Use one row per item, or delete the header and set "
            "layout=sequences. If it is one id, set columns= to the user and item columns."
        )
        source.reject_rows(rows, is_list & (is_list.mean() > 0.5), message)
    is_transformed = options.events or options.cap or options.log_scale or is_additive(rows.attrs)
    if (scale := options.parsed_scale) and "rating" in rows and not is_transformed:
        ratings = rows["rating"][~scale.is_valid(rows["rating"]) & (rows["rating"] != options.missing_rating)]
        if len(ratings):
            raise source.create_error(
                ratings.index[0],
                f"the rating {ratings.iloc[0]:g} is not on the scale {scale}. Correct it or "
                f"scale={options.scale}, or set missing_rating if it means that the item is not rated.",
            )
    return rows


def _drop_missing_values(
    source: TableSource, rows: pd.DataFrame, raw_rows: pd.DataFrame, options: ReadOptions
) -> pd.DataFrame:
    """Drop the optional columns that are entirely empty and, if `options` say so, the incomplete rows."""
    incomplete_roles = [role for role in raw_rows if rows[role].hasnans]
    for role in incomplete_roles:
        is_missing = rows[role].isna().to_numpy()
        if role not in ID_ROLES and is_missing.all():
            source.add_note(f"the {role} column is empty, so it is not used.")
            rows = rows.drop(columns=role)
        elif not options.skip_incomplete:
            text = format_field(raw_rows[role][is_missing].iloc[0]).strip()
            problem = f"{text!r} marks a missing value" if text else "is missing"
            hint = "" if role in ID_ROLES else f" To omit the column, set columns={role}=_."
            message = (
                f"the {role} {problem}. Fill it in, or set skip_incomplete=true to drop such rows.{hint}"
            )
            source.reject_rows(rows, is_missing, message)
    if not incomplete_roles or len(kept := rows.dropna()) == len(rows):
        return rows
    if kept.empty:
        raise InputError(f"{source.name}: every row has a missing field. Check the columns.")
    source.add_note(f"rows dropped for a missing field: {len(rows) - len(kept):,}.")
    return kept.assign(**{role: kept[role].cat.remove_unused_categories() for role in ID_ROLES})


def convert_ids(source: TableSource, column: pd.Series[Any]) -> pd.Categorical[Any]:
    """Convert a column that is labelled by its role to stripped strings, or NaN. The id 7.0 becomes 7.

    Raises:
        InputError: If an id has a line break, or may have been rounded.
    """
    if (integer_ids := _encode_small_integers(column)) is not None:
        return integer_ids
    role, (codes, values) = column.name, _factorize_column(source, column)
    raw_ids = format_texts(values)
    ids = raw_ids.str.strip()
    _check_lengths(source, column, ids)

    def reject_ids(is_invalid: pd.Series[bool], problem: str, remedy: str) -> None:
        if is_invalid.any():
            message = f"the {role} {problem}; got {ids[is_invalid].iloc[0][:60]!r}. {remedy}"
            source.reject_rows(column, is_invalid.to_numpy(bool)[codes], message)

    if values.dtype.kind == "f":
        limit = _EXACT_INTEGER_LIMITS.get(column.dtype.name.lower(), 2**53)
        reject_ids(
            values.astype(float).abs() >= limit, "is too large for a float", "Store ids as text or integers."
        )
    reject_ids(ids.str.contains("\n", regex=False), "has a line break", "Remove it, or a quotation mark.")
    reject_ids(
        ids.str.fullmatch(_ROUNDED_ID_PATTERN),
        "looks like a number that a spreadsheet has rounded",
        "Export ids as text.",
    )
    folded_ids, id_count = ids.str.normalize("NFKD").str.lower(), ids.nunique()
    if id_count < raw_ids.nunique():
        source.add_note(f"{role} ids that differ only in the spaces around them count as one.")
    if folded_ids.str.isdecimal().all():  # merges full-width digits
        ids = folded_ids
    elif similar_count := id_count - folded_ids.nunique():
        source.add_note(
            f"{role} ids that differ only in case or Unicode form, kept distinct: {similar_count:,}."
        )
    # Beside an id such as 7.1, the id 7.0 is a code and not an integer.
    if (is_float := ids.str.fullmatch(_FLOAT_ID_PATTERN)).any() and not ids.str.fullmatch(
        _FRACTIONAL_ID_PATTERN
    ).any():
        source.add_note(f"{role} ids such as {ids[is_float].iloc[0]} were read as integers.")
        ids = ids.mask(is_float, ids[is_float].map(lambda text: format(Decimal(text), ".0f")))
    # An id such as NULL is missing among numbers, and valid among text ids.
    is_missing = folded_ids.isin(NA_VALUES)
    if is_missing.any() and (is_missing.all() or not all(map(field_parsing.is_number, ids[~is_missing]))):
        is_missing = ids == ""
    merged_codes, categories = pd.factorize(ids.mask(is_missing))
    return _create_categorical(merged_codes.astype(np.int32)[codes], categories)


def _encode_small_integers(column: pd.Series[Any]) -> pd.Categorical[Any] | None:
    """Encode the most common kind of ids without hashing, which is slower. Return None for other kinds."""
    if column.hasnans or not (is_text(column) or column.dtype.kind == "i"):
        return None
    integers = field_parsing.cast_texts(column, pyarrow.int64())
    if integers is None or integers.min() < 0 or integers.max() > 2 * len(integers):
        return None
    counts = np.bincount(integers)
    ids = np.flatnonzero(counts).astype(np.dtypes.StringDType())
    # Any other spelling of such an integer, as in 007, is longer.
    if is_text(column) and counts[counts > 0] @ np.strings.str_len(ids) != _count_bytes(column).sum():
        return None
    return _create_categorical((np.cumsum(counts > 0, dtype=np.int32) - 1)[integers], ids)


def _create_categorical(codes: Array, ids: Any) -> pd.Categorical[Any]:
    return pd.Categorical.from_codes(codes, pd.Index(np.asarray(ids, object), dtype=object), validate=False)


def _factorize_column(source: TableSource, column: pd.Series[Any]) -> tuple[Array, pd.Series[Any]]:
    """Return each row's code, and the distinct values. Raise InputError for a nested or long value."""
    try:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    except TypeError, NotImplementedError:
        label = column.index[int(np.argmin([pd.api.types.is_scalar(value) for value in column]))]
        raise source.create_error(
            label, f"the {column.name} holds several values. Use one row per value."
        ) from None
    return codes, pd.Series(values)


def _check_lengths(source: TableSource, column: pd.Series[Any], texts: pd.Series[str]) -> Array:
    """Return the byte counts of `texts`, which occur in `column`. Raise InputError if one is too long."""
    byte_counts = _count_bytes(texts)
    if len(longest := max(texts[byte_counts > MAX_VALUE_LENGTH], key=len, default="")) > MAX_VALUE_LENGTH:
        message = describe_long_value(str(column.name), longest)
        source.reject_rows(column, format_texts(column).str.strip() == longest, message)
    return byte_counts


def _count_bytes(texts: pd.Series[str]) -> Array:
    return np.asarray(pyarrow.compute.binary_length(pyarrow.array(texts)))


def _convert_values(source: TableSource, column: pd.Series[Any], name: str, options: ReadOptions) -> Array:
    """Convert ratings, timestamps, labels or splits to numbers, with NaN for a missing value."""
    role, codes, values = str(column.name), None, column
    if _is_typed(column, options):
        is_present = column.notna().to_numpy()
    else:
        # If values repeat, as ratings do, it is faster to parse each one once.
        if not is_text(column) or column.head(SAMPLE_ROW_COUNT).nunique() < SAMPLE_ROW_COUNT // 2:
            codes, values = _factorize_column(source, column)
        if not (values := format_texts(values)).str.isdecimal().all():  # saves a copy of epoch times
            values = values.str.strip()
        is_present = _check_lengths(source, column, values) > _MAX_NA_LENGTH
        is_present[~is_present] = ~values[~is_present].str.lower().isin(NA_VALUES)
    try:
        if is_present.all():
            numbers = _parse_values(values, role, name, options).astype(float, copy=False)
        else:
            numbers = np.full(len(values), np.nan)
            numbers[is_present] = (
                _parse_values(values[is_present], role, name, options) if is_present.any() else []
            )
    except field_parsing.FieldParseError as error:
        hint = "" if name else " If the columns are in another order, set --columns."
        if error.text == name:
            hint = " It looks as if the header appears again."
        elif role == "rating" and not values.str.contains(r"\d").any():
            hint += " If the column holds event types, give it that role, as in columns=1+2+_+4+event=3."
        label = column.index[int(np.argmax(format_texts(column).str.strip() == error.text))]
        raise source.create_error(label, f"the {role} {error.text[:60]!r} {error.reason}{hint}") from None
    return numbers if codes is None else numbers[codes]


def _is_typed(column: pd.Series[Any], options: ReadOptions) -> bool:
    """Return True if the column's dtype suits its role, so that it need not be parsed as text."""
    if column.name == "timestamp" and (column.dtype.kind == "M" or options.date_format):
        return column.dtype.kind == "M"
    is_numeric = column.dtype.kind in {"rating": "biuf", "timestamp": "iuf"}.get(str(column.name), "")
    return is_numeric and not (column.dtype.kind == "f" and np.isinf(column.astype(float)).any())


def _parse_values(values: pd.Series[Any], role: str, name: str, options: ReadOptions) -> Array:
    """Convert typed values or stripped texts, none of which is missing."""
    if is_text(values):
        if role == "rating":
            return field_parsing.parse_numbers(values)
        if role == "timestamp":
            return field_parsing.parse_timestamps(values, options.date_format)
        choices = LABEL_VALUES if role == "label" else field_parsing.SPLIT_VALUES
        if role == "split" and (splits := _FLAG_SPLITS.get(normalize_name(name))):
            choices = {text: splits[flag] for text, flag in LABEL_VALUES.items()}
        return field_parsing.parse_choices(values, choices)
    if values.dtype.kind == "M":
        return field_parsing.to_epoch_seconds(pd.DatetimeIndex(pd.to_datetime(values, utc=True)))
    numbers = values.to_numpy()
    if role == "timestamp":
        return field_parsing.convert_timestamp_numbers(numbers)
    if numbers.dtype.name in _EXACT_INTEGER_LIMITS:
        # Through strings, so that a float32 0.1 becomes 0.1 and not 0.10000000149.
        codes, distinct_numbers = pd.factorize(numbers)
        return np.asarray(distinct_numbers.astype(numbers.dtype).astype(str).astype(float)[codes])
    return numbers
