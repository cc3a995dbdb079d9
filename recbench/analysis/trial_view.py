"""A view of the results table, from which boards select rows and columns without copying the table."""

from collections.abc import Iterable
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from recbench.data import Array


class Trials(Protocol):
    """Rows of the results table: a `TrialView` or a DataFrame."""

    def __len__(self) -> int: ...

    def __contains__(self, column: str, /) -> bool: ...

    def __getitem__(self, column: str, /) -> Any: ...

    def take(self, indices: Array, /) -> Self:
        """Return the rows at the positions `indices`."""

    def assign(self, **columns: Any) -> Self:
        """Return these rows with added or replaced columns."""


class TrialView:
    """Selects a column in about a microsecond. A DataFrame takes twenty, and a board selects thousands.

    A column is a NumPy array: `seed` has integers, other numbers and flags are floats, and text is objects.
    Any missing value is NaN.
    """

    __slots__ = ("_arrays", "_indices", "_source")

    def __init__(
        self, source: Trials, indices: Array | None = None, arrays: dict[str, Array] | None = None
    ) -> None:
        """Create a view of the rows of `source` at `indices`, or of all.

        `arrays` holds whole columns of `source`, each converted when a view of it first selects it.
        """
        self._source = source
        self._indices = np.arange(len(source)) if indices is None else indices
        self._arrays = {} if arrays is None else arrays

    def __len__(self) -> int:
        return len(self._indices)

    def __contains__(self, column: str) -> bool:
        return column in self._arrays or column in self._source

    def __getitem__(self, column: str) -> Array:
        if (values := self._arrays.get(column)) is None:
            values = self._arrays[column] = _convert_column(self._source[column])
        return values[self._indices]

    def take(self, indices: Array) -> Self:
        """Return the rows at the positions `indices`."""
        return type(self)(self._source, self._indices[indices], self._arrays)

    def assign(self, **columns: Any) -> Self:
        """Return these rows with added or replaced columns, each given as an array or a scalar."""
        return type(self)(
            self, None, {name: np.broadcast_to(values, len(self)) for name, values in columns.items()}
        )

    @classmethod
    def concatenate(cls, views: Iterable[Self], *, sort: bool = False) -> Self:
        """Return the rows of one or more `views` of one source. `sort` restores the source's order."""
        first, *others = views
        if any(view._arrays is not first._arrays for view in others):
            raise ValueError("views must be selections from one TrialView")
        indices = np.concatenate([view._indices for view in (first, *others)])
        return cls(first._source, np.sort(indices) if sort else indices, first._arrays)


def create_view(trials: Trials) -> TrialView:
    """Return a view of all rows of `trials`, or `trials` itself if it is a view."""
    return trials if isinstance(trials, TrialView) else TrialView(trials)


def _convert_column(column: pd.Series[Any] | Array) -> Array:
    if isinstance(column, np.ndarray):
        return column
    if column.name == "seed":
        return column.to_numpy()
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy() if column.dtype == float else column.to_numpy(float, na_value=np.nan)
    # Equal labels share one object, and the code -1 selects the NaN.
    codes, labels = column.factorize()
    return np.take(np.array([*labels, np.nan], dtype=object), codes)
