"""Attribute tables, which have one row per user or item, with columns such as age or genre."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbench.data.arrays import Array
from recbench.data.preparation.options import ReadOptions
from recbench.data.reading.column_conversion import convert_ids
from recbench.data.reading.column_mapping import find_id_columns
from recbench.data.reading.field_parsing import NA_VALUES, FieldParseError, format_field, parse_numbers
from recbench.data.reading.file_formats import read_raw_table
from recbench.data.reading.raw_table import RawTable, TableSource, wrap_frame
from recbench.errors import InputError

type AttributeInput = Path | str | pd.DataFrame | None

_MAX_TEXT_LENGTH = 200
_RECBOLE_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?$")


def read_attributes(
    frame_or_path: Path | str | pd.DataFrame,
    role: str,
    rows: pd.DataFrame,
    encoding: str | None,
    notes: list[str],
) -> tuple[pd.DataFrame, TableSource]:
    """Read the attributes of users or items, according to `role`.

    Args:
        frame_or_path: The attribute table.
        role: "user" or "item".
        rows: The interactions, as `convert_table` returns them.
        encoding: The encoding of a text file; None detects it.
        notes: The list that notes are appended to.

    Returns:
        The attributes as text, indexed by id, and their source.

    Raises:
        InputError: If the table is malformed, has conflicting rows for one id, or matches no id of `rows`.
    """
    if isinstance(frame_or_path, pd.DataFrame):
        table = wrap_frame(f"the {role} attributes", frame_or_path, notes)
    else:
        table, _ = read_raw_table(
            Path(frame_or_path).expanduser(),
            ReadOptions(encoding=encoding),
            notes,
            is_attribute_header=lambda names: bool(find_id_columns(names, role, rows.attrs[role])),
        )
    source, id_name = table.source, _find_id_name(table, role, rows.attrs[role])
    frame = table.load_frame({name: index for index, name in enumerate(table.names) if name})
    ids = pd.Index(np.asarray(convert_ids(source, frame.pop(id_name).rename(role))))
    source.reject_rows(frame, ids.isna(), f"the {role} is missing. Fill it in, or delete the row.")
    texts = pd.DataFrame(
        {name: [*map(_format_value, column.tolist())] for name, column in frame.items()}, ids
    )
    is_duplicate = ids.duplicated()
    if (is_conflicting := is_duplicate & ~texts.reset_index(names=id_name).duplicated().to_numpy()).any():
        message = f"the {role} {ids[is_conflicting][0]!r} has another row with different values. Keep one."
        source.reject_rows(frame, is_conflicting, message)
    rated_ids = rows[role].cat.categories
    if ids[-1].casefold() in ("total", "totals", "grand total", "sum") and ids[-1] not in rated_ids:
        raise source.create_error(frame.index[-1], f"{ids[-1]!r} looks like a summary row. Delete it.")
    if not ids.isin(rated_ids).any():
        raise InputError(
            f"No {role} id of {source.name}, such as {ids[0]!r}, matches an id of the ratings, "
            f"such as {rated_ids[0]!r}. Ids are compared as text: use the same format in both."
        )
    return texts[~is_duplicate], source


def join_attributes(
    texts: pd.DataFrame, source: TableSource, role: str, ids: tuple[str, ...]
) -> dict[str, Array]:
    """Return each column of the result of `read_attributes`, with one value for each of `ids`."""
    row_indices = texts.index.get_indexer(pd.Index(ids))
    match_count = np.count_nonzero(row_indices >= 0)
    if missing_count := len(ids) - match_count:
        source.add_note(f"{role}s with ratings and no row here: {missing_count:,}.")
    if unrated_count := len(texts) - match_count:
        hint = " Pass the file as item_attributes to keep them." if role == "item" else ""
        source.add_note(f"rows dropped because their {role} has no ratings: {unrated_count:,}.{hint}")
    attributes = {}
    for name in map(str, texts):
        values = np.append(texts[name].to_numpy(object), "")[row_indices]  # index -1 selects the appended ""
        if max(map(len, values)) > _MAX_TEXT_LENGTH:
            source.add_note(f"column {name} not used: it has values of over {_MAX_TEXT_LENGTH} characters.")
        else:
            attributes[_RECBOLE_TYPE_SUFFIX.sub("", name)] = _infer_dtype(name, values, source)
    return attributes


def _find_id_name(table: RawTable, role: str, ratings_id_name: str) -> str:
    """Return the name of the id column. Raise InputError if it or any other name is ambiguous."""
    names, source_name = list(filter(None, table.names)), table.source.name
    id_names = [names[index] for index in find_id_columns(names, role, ratings_id_name)]
    if len(id_names) > 1:
        raise InputError(
            f"The {role} id column of {source_name} may be {' or '.join(id_names)}. Rename it {role}_id."
        )
    if not id_names:
        raise InputError(f"{source_name} needs a header with {role}_id and the attribute names.")
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of {source_name} have the same name. Rename one of them.")
    return id_names[0]


def _format_value(value: Any) -> str:
    """Convert a value to a string. A list is joined with "|"."""
    is_list = isinstance(value, list | tuple | np.ndarray)
    return "|".join(map(_format_value, value)) if is_list else format_field(value).strip()


def _infer_dtype(column_name: str, values: Array, source: TableSource) -> Array:
    """Return floats, with NaN for missing values, if all values are numbers; otherwise return strings.

    A leading zero marks a code, such as a postcode, which stays a string.
    """
    codes, texts = pd.factorize(values)
    is_present = np.array([text.lower() not in NA_VALUES for text in texts])
    if is_present.any() and not any(re.match(r"0\d", text) for text in texts):
        numbers = np.full(len(texts), np.nan)
        try:
            numbers[is_present] = parse_numbers(pd.Series(texts[is_present], dtype=str))
            return numbers[codes]
        except FieldParseError as error:
            number_like_count = sum(bool(re.fullmatch(r"[\W\d]+", text)) for text in texts[is_present])
            if 2 * number_like_count > is_present.sum():
                source.add_note(
                    f"column {column_name} is read as text, since {error.text!r} is not a plain number."
                )
    return values.astype(str)
