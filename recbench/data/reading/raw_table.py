"""The table that the reader of every format returns, before its columns have roles."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from recbench.data.reading.field_parsing import format_field
from recbench.errors import InputError

# Separators, headers and roles are detected from this many rows.
SAMPLE_ROW_COUNT = 200


@dataclass(frozen=True)
class TableSource:
    """The origin of a table.

    Attributes:
        name: A path, or a phrase such as "the DataFrame". It labels notes and errors.
        notes: The shared list that `add_note` appends to.
        format_location: Turns the index label of a row into text such as "line 3".
    """

    name: str | Path
    notes: list[str]
    format_location: Callable[[Any], str] = field(default="line {}".format, kw_only=True)

    def add_note(self, message: str) -> None:
        """Record something that was dropped or assumed."""
        self.notes.append(f"{Path(self.name).name}: {message}")

    def create_error(self, label: Any, message: str) -> InputError:
        """Create an error that starts with the location of the row that has the index label `label`."""
        return InputError(f"{self.name}, {self.format_location(label)}: {message}")

    def reject_rows(self, rows: pd.DataFrame | pd.Series[Any], is_invalid: Any, message: str) -> None:
        """Raise InputError for the first of `rows` that the mask `is_invalid` selects, if any."""
        if np.any(is_invalid):
            raise self.create_error(rows.index[int(np.argmax(is_invalid))], message)


@dataclass(frozen=True)
class RawTable:
    """A table whose columns are loaded on request, so that unused ones need not be decoded.

    Attributes:
        source: The table's origin.
        names: The column names, which are empty if there is no header.
        load_columns: Takes column indices by role or attribute, and a row limit or None. Returns those
            columns in that order, with index labels that `source` can locate.
        has_fixed_roles: Whether `names` are the roles, as the format defines them.
        id_ranges: All user ids and all item ids, if the format defines ids that may have no rows.
    """

    source: TableSource
    names: list[str]
    load_columns: Callable[[dict[str, int], int | None], pd.DataFrame]
    has_fixed_roles: bool = False
    id_ranges: dict[str, range] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, source: TableSource, frame: pd.DataFrame, **fields: Any) -> Self:
        """Wrap columns that are in memory already."""
        names = list(map(str, frame.columns))
        return cls(source, names, lambda indices, limit: frame.iloc[:limit, [*indices.values()]], **fields)

    def load_sample(self, index: int) -> list[str]:
        """Return the first values of a column as stripped text in lower case."""
        values = self.load_columns({"": index}, SAMPLE_ROW_COUNT).iloc[:, 0]
        return [format_field(value).strip().lower() for value in values.tolist()]

    def load_frame(self, indices: dict[str, int]) -> pd.DataFrame:
        """Return whole columns, labelled by the keys of `indices`. Raise InputError if there are no rows."""
        if (frame := self.load_columns(indices, None)).empty:
            raise InputError(f"{self.source.name} has no rows. Export it again with its data.")
        return frame.set_axis(list(indices), axis=1)


def wrap_frame(name: str, frame: pd.DataFrame, notes: list[str]) -> RawTable:
    """Wrap a user's DataFrame. Named index levels follow its columns, so that positions do not shift."""
    levels = [level for level in frame.index.names if isinstance(level, str) and level not in frame.columns]
    frame = frame.assign(**{level: frame.index.get_level_values(level) for level in levels})
    return RawTable.from_frame(TableSource(name, notes, format_location="row {}".format), frame)
