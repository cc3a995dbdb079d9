"""Users' histories in time order, and their division into training windows and batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recbench import Array, Interactions, create_rng


def describe_missing_order(train: Interactions) -> str | None:
    """Return why the histories of `train` have no order, or None if they have one."""
    if train.timestamps is None:
        return "the data has no timestamps"
    if not np.diff(train.timestamps)[np.diff(train.users) == 0].any():
        return "no user has two different timestamps"
    return None


@dataclass(frozen=True, eq=False)
class Sequences:
    """Item sequences without padding: sequence `n` is `items[starts[n]:starts[n] + lengths[n]]`.

    Arrays with one value per position list the sequences one after another, each oldest first.
    """

    items: Array
    starts: Array
    lengths: Array

    @classmethod
    def from_interactions(cls, train: Interactions) -> Self:
        """Return each user's history. Equal or missing timestamps get a fixed pseudorandom order."""
        # A tie's order depends only on the user and item indices, so appending users does not change it.
        user_keys, item_keys = (
            create_rng("sequence ties", axis).integers(2**64, size=size, dtype=np.uint64) | np.uint64(1)
            for axis, size in enumerate((train.n_users, train.n_items))
        )
        timestamps = np.zeros(len(train)) if train.timestamps is None else train.timestamps
        order = np.lexsort((user_keys[train.users] * item_keys[train.items], timestamps, train.users))
        arrays = train.items[order], train.indptr[:-1], train.user_counts
        return cls(*(array.astype(np.int64) for array in arrays))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def sequence_indices(self) -> Array:
        """The index of each position's sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def offsets(self) -> Array:
        """The distance of each position from the start of its sequence."""
        first_positions = np.cumsum(self.lengths) - self.lengths
        return np.asarray(np.arange(self.lengths.sum()) - first_positions[self.sequence_indices])

    @property
    def distances_from_end(self) -> Array:
        """The number of later positions in each position's sequence."""
        return np.asarray(self.lengths[self.sequence_indices] - 1 - self.offsets)

    def gather_items(self, shift: int = 0) -> Array:
        """Return the item at each position, or the item that is `shift` positions later in the history."""
        return np.asarray(self.items[self.starts[self.sequence_indices] + self.offsets + shift])

    def select(self, indices: Array) -> Self:
        """Return the sequences at `indices`."""
        return replace(self, starts=self.starts[indices], lengths=self.lengths[indices])

    def truncate(self, max_length: int) -> Self:
        """Return the last `max_length` items of each sequence."""
        lengths = np.minimum(self.lengths, max_length)
        return replace(self, starts=self.starts + self.lengths - lengths, lengths=lengths)

    def split_into_windows(self, max_length: int) -> Self:
        """Return disjoint windows that cover every position with a next item, cut from the end backwards."""
        input_lengths = np.maximum(self.lengths - 1, 0)
        windows = replace(self, lengths=-(-input_lengths // max_length))
        prefix_lengths = input_lengths[windows.sequence_indices] - max_length * windows.offsets
        prefixes = replace(self, starts=self.starts[windows.sequence_indices], lengths=prefix_lengths)
        return prefixes.truncate(max_length)

    def iterate_batches(self, order: Array, position_count: int) -> Iterator[Array]:
        """Split `order`, which indexes non-empty sequences, into batches of about `position_count` positions.

        The batches have nearly equal sizes. Each is sorted by descending length, as the encoders require.
        """
        ends = np.cumsum(self.lengths[order])
        if not len(ends):
            return
        batch_count = -(-ends[-1] // position_count)
        for indices in np.split(order, np.flatnonzero(np.diff((ends - 1) * batch_count // ends[-1])) + 1):
            yield indices[np.argsort(-self.lengths[indices], kind="stable")]
