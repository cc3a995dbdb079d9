"""Converts a board's rows to and from a DataFrame.

A nested dataclass becomes one column for each of its fields, with the prefix `overall_` if its own field has
that. A tuple of dataclasses becomes a list of dictionaries. An `Estimate` named `x` becomes `x`, `x_low` and
`x_high`. `_at_` in a field's name is `@` in its column's.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import pandas as pd

from recbench.metrics.intervals import Estimate

_OVERALL_PREFIX = "overall_"
_ESTIMATE_SUFFIXES = ("", "_low", "_high")


class _Field(NamedTuple):
    """A field of a row. `column` is the prefix of its columns if `annotation` is a dataclass."""

    name: str
    column: str
    annotation: Any
    is_nested: bool
    is_sequence: bool


def create_frame(rows: Iterable[object], decimals: int | None = None) -> pd.DataFrame:
    """Return a DataFrame with one row for each dataclass instance in `rows`, rounded to `decimals`."""
    frame = pd.DataFrame([_flatten(row, decimals) for row in rows])
    return frame.astype({"rank": "Int64"}) if "rank" in frame else frame


def read_rows[Row](row_type: type[Row], frame: pd.DataFrame) -> list[Row]:
    """Return the rows of a `frame` that `create_frame` made from instances of `row_type`."""
    return [_unflatten(row_type, values) for values in frame.to_dict("records")]


@cache
def _list_fields(row_type: Any) -> list[_Field]:
    annotations, row_fields = get_type_hints(row_type), []
    for name in (field.name for field in fields(row_type)):
        annotation = annotations[name]
        is_nested = is_dataclass(annotation)
        prefix = _OVERALL_PREFIX if name.startswith(_OVERALL_PREFIX) else ""
        column = prefix if is_nested else name.replace("_at_", "@")
        row_fields.append(_Field(name, column, annotation, is_nested, get_origin(annotation) is tuple))
    return row_fields


def _flatten(row: Any, decimals: int | None, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in _list_fields(row.__class__):
        value = getattr(row, field.name)
        if field.is_nested:
            values |= _flatten(value, decimals, field.column)
        elif field.is_sequence:  # with None for NaN, which JSON lacks
            values[field.column] = [
                {key: None if pd.isna(item) else item for key, item in _flatten(element, decimals).items()}
                for element in value
            ]
        elif field.annotation is Estimate:
            for suffix, number in zip(_ESTIMATE_SUFFIXES, value, strict=True):
                values[prefix + field.column + suffix] = _round_float(number, decimals)
        else:
            values[prefix + field.column] = _round_float(value, decimals)
    return values


def _round_float(value: Any, decimals: int | None) -> Any:
    if decimals is None or not isinstance(value, float):
        return value
    return round(value, decimals) + 0.0  # the sum turns -0.0 into 0.0


def _unflatten(row_type: Any, values: Mapping[Any, Any], prefix: str = "") -> Any:
    arguments = {}
    for field in _list_fields(row_type):
        if field.is_nested:
            value = _unflatten(field.annotation, values, field.column)
        elif field.is_sequence:
            element_type = get_args(field.annotation)[0]
            value = tuple(_unflatten(element_type, element) for element in values[field.column])
        elif field.annotation is Estimate:
            numbers = (values[prefix + field.column + suffix] for suffix in _ESTIMATE_SUFFIXES)
            value = Estimate(*(math.nan if pd.isna(number) else number for number in numbers))
        elif pd.isna(value := values[prefix + field.column]):
            value = math.nan if field.annotation is float else None
        arguments[field.name] = value
    return row_type(**arguments)
