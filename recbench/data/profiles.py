"""Fake users' profiles, with the order of their ratings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from recbench.data.arrays import Array
from recbench.data.interactions import Profiles

# For each fake user, its (item index, rating) pairs, oldest first.
type ProfileSequences = list[list[tuple[int, float]]]


@dataclass(frozen=True, eq=False)
class FakeProfiles:
    """Fake users' ratings.

    Attributes:
        matrix: The ratings, in canonical CSR format.
        order: The indices of the entries of `matrix`, by user and then oldest first. None if the attacker
            gave no order.
    """

    matrix: Profiles
    order: Array | None = None

    @classmethod
    def from_sequences(cls, sequences: Sequence[Any], n_items: int, default_rating: float) -> Self:
        """Create ordered profiles from each user's item indices or (item index, rating) pairs.

        Raises:
            ValueError: A sequence has another form, an index that is out of range, or a repeated item.
        """
        pairs = [_parse_sequence(sequence, n_items, default_rating) for sequence in sequences]
        items, ratings = np.concatenate([np.empty((0, 2)), *pairs]).T
        indptr = np.cumsum([0, *map(len, pairs)])
        by_item = np.lexsort((items, np.repeat(np.arange(len(pairs)), np.diff(indptr))))
        entries = ratings[by_item], items[by_item].astype(np.int64), indptr
        return cls(sp.csr_array(entries, shape=(len(pairs), n_items)), np.argsort(by_item))

    @property
    def users(self) -> Array:
        """The row index of each entry."""
        return np.repeat(np.arange(self.matrix.shape[0]), np.diff(self.matrix.indptr))

    def get_ordered_entries(self) -> tuple[Array, Array]:
        """Return the entries' item indices and ratings, in `order` if there is one."""
        order = slice(None) if self.order is None else self.order
        return self.matrix.indices[order], self.matrix.data[order]

    def to_sequences(self) -> ProfileSequences:
        """Return each user's (item index, rating) pairs, in `order` if there is one."""
        pairs = list(zip(*(column.tolist() for column in self.get_ordered_entries()), strict=True))
        indptr = self.matrix.indptr
        return [pairs[indptr[row] : indptr[row + 1]] for row in range(self.matrix.shape[0])]


def _parse_sequence(sequence: Any, n_items: int, default_rating: float) -> Array:
    """Return `sequence` as a float array of shape (length, 2)."""
    pairs = np.asarray(sequence, dtype=np.float64)
    if pairs.ndim == 1:
        pairs = np.column_stack([pairs, np.full(len(pairs), default_rating)])
    if pairs.shape[1:] != (2,):
        raise ValueError(f"a sequence has the shape {pairs.shape}")
    items = pairs[:, 0]
    if len(invalid_items := items[(items != items.round()) | (items < 0) | (items >= n_items)]):
        raise ValueError(f"{invalid_items[0]:g} is not an item index in [0, {n_items})")
    distinct_items, counts = np.unique(items, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"a sequence repeats the item index {distinct_items[counts.argmax()]:.0f}")
    return pairs
