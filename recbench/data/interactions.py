"""The immutable user-item rating matrix in which plugins receive data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import compress
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from xxhash import xxh3_64_intdigest

from recbench.data.arrays import Array, compute_hash, concatenate_read_only, make_read_only
from recbench.data.scale import Scale
from recbench.errors import ProtocolError

# A sparse users x items matrix whose stored entries are ratings.
type Profiles = sp.csr_array[Any, tuple[int, int]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interactions:
    """Immutable ratings in CSR format: user `u` rated `items[indptr[u]:indptr[u + 1]]`.

    Every stored entry is a rating, including 0. Data without ratings has 1 in each entry.

    Attributes:
        indptr: The offset of each user's entries, followed by the number of entries.
        items: The item index of each entry, ascending for each user.
        ratings: The rating of each entry.
        user_ids: The id of each user index.
        item_ids: The id of each item index.
        scale: The valid ratings.
        timestamps: The timestamp of each entry, if the data has any.
        user_attributes: Arrays by attribute name, with one value per user. A missing value is NaN in a
            numeric array, and "" in a string array.
        item_attributes: As `user_attributes`, with one value per item.
        positive_from: The lowest rating that counts as implicit feedback. If None, every rating counts.
        weights: The positive sample weight of each entry, which a defence sets. None means that all are 1.
    """

    indptr: Array
    items: Array
    ratings: Array
    user_ids: tuple[str, ...]
    item_ids: tuple[str, ...]
    scale: Scale
    timestamps: Array | None = None
    user_attributes: Mapping[str, Array] = field(default_factory=dict)
    item_attributes: Mapping[str, Array] = field(default_factory=dict)
    positive_from: float | None = None
    weights: Array | None = None

    def __post_init__(self) -> None:
        set_field = partial(object.__setattr__, self)
        set_field("indptr", make_read_only(self.indptr, np.int32))
        set_field("items", make_read_only(self.items, np.int32))
        set_field("ratings", make_read_only(self.ratings, np.float64))
        for name in ("timestamps", "weights"):
            if getattr(self, name) is not None:
                set_field(name, make_read_only(getattr(self, name), np.float64))
        for name in ("user_attributes", "item_attributes"):
            columns = {key: make_read_only(values) for key, values in getattr(self, name).items()}
            set_field(name, MappingProxyType(columns))

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickle through the constructor, so that the copy is read-only too.
        state = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        state["user_attributes"] = dict(self.user_attributes)
        state["item_attributes"] = dict(self.item_attributes)
        return partial(type(self), **state), ()

    @classmethod
    def from_matrix(cls, matrix: Any, **field_values: Any) -> Self:
        """Create interactions from the stored entries of a users x items matrix.

        Args:
            matrix: Anything that `scipy.sparse.csr_array` accepts. Duplicate entries are summed.
            **field_values: Other fields. Ids default to the indices, and `scale` is inferred.
        """
        csr_matrix = sp.csr_array(matrix, copy=True)
        csr_matrix.sum_duplicates()
        n_users, n_items = csr_matrix.shape
        field_values.setdefault("user_ids", tuple(map(str, range(n_users))))
        field_values.setdefault("item_ids", tuple(map(str, range(n_items))))
        field_values.setdefault("scale", Scale.from_ratings(csr_matrix.data))
        return cls(
            indptr=csr_matrix.indptr, items=csr_matrix.indices, ratings=csr_matrix.data, **field_values
        )

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"<Interactions: {len(self)} by {self.n_users} users on {self.n_items} items>"

    @property
    def n_users(self) -> int:
        """The number of users, including those without entries."""
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        """The number of items, including those without entries."""
        return len(self.item_ids)

    @property
    def has_ratings(self) -> bool:
        """False for implicit feedback, whose scale has only one value."""
        return self.scale.low < self.scale.high

    @property
    def matrix(self) -> Profiles:
        """The users x items ratings. Each access returns a new matrix over the shared read-only arrays."""
        return self._create_matrix(self.ratings)

    @property
    def binary(self) -> Profiles:
        """As `matrix`, with 1 in every stored entry."""
        return self._create_matrix(np.ones(len(self)))

    @property
    def weighted(self) -> Profiles:
        """As `matrix`, with the sample weight in every stored entry."""
        return self.binary if self.weights is None else self._create_matrix(self.weights)

    def _create_matrix(self, values: Array) -> Profiles:
        matrix = sp.csr_array((values, self.items, self.indptr), shape=(self.n_users, self.n_items))
        matrix.has_canonical_format = True
        return matrix

    @cached_property
    def users(self) -> Array:
        """The user index of each entry."""
        return make_read_only(np.repeat(np.arange(self.n_users, dtype=np.int32), self.user_counts))

    @cached_property
    def user_counts(self) -> Array:
        """The number of entries of each user."""
        return make_read_only(np.diff(self.indptr))

    @cached_property
    def item_counts(self) -> Array:
        """The number of entries of each item."""
        return make_read_only(np.bincount(self.items, minlength=self.n_items))

    @cached_property
    def item_means(self) -> Array:
        """Each item's mean rating; the global mean for an item that has none."""
        totals = np.bincount(self.items, self.ratings, minlength=self.n_items)
        counts = self.item_counts
        return make_read_only(np.where(counts > 0, totals / np.maximum(counts, 1), self.ratings.mean()))

    @cached_property
    def by_popularity(self) -> Array:
        """All item indices, in descending order of `item_counts`."""
        return make_read_only(np.argsort(-self.item_counts, kind="stable"))

    @cached_property
    def distinct_timestamps(self) -> Array:
        """The distinct timestamps in ascending order; empty if the data has none."""
        return make_read_only(np.unique([] if self.timestamps is None else self.timestamps))

    @cached_property
    def attack_scale(self) -> Scale:
        """The ratings that fake users may give: `scale`, without the values above what real users give."""
        return self.scale.exclude_outliers(self.positives().ratings)

    @cached_property
    def user_index(self) -> Mapping[str, int]:
        """The index of each user id."""
        return MappingProxyType({user_id: index for index, user_id in enumerate(self.user_ids)})

    @cached_property
    def item_index(self) -> Mapping[str, int]:
        """The index of each item id."""
        return MappingProxyType({item_id: index for index, item_id in enumerate(self.item_ids)})

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the entries and the shape, from which seeds derive."""
        return compute_hash(self.indptr, self.items, self.ratings, self.n_items)

    @cached_property
    def content_hash(self) -> str:
        """A hash of all fields, which is part of the key of stored results."""
        attributes = dict(self.user_attributes), dict(self.item_attributes)
        rating_settings = repr(self.scale), self.positive_from
        weights = () if self.weights is None else (self.weights,)
        return compute_hash(
            self.fingerprint,
            self.timestamps,
            self.user_ids,
            self.item_ids,
            attributes,
            rating_settings,
            *weights,
        )

    def compute_checksum(self) -> int:
        """Hash the entries quickly, to detect writes by native code that ignores read-only flags."""
        return hash(tuple(xxh3_64_intdigest(array.data) for array in (self.indptr, self.items, self.ratings)))

    @contextmanager
    def assert_not_mutated(self, plugin_name: str) -> Iterator[None]:
        """Raise ProtocolError if the block modifies the entries."""
        checksum = self.compute_checksum()
        yield
        if self.compute_checksum() != checksum:
            raise ProtocolError(f"{plugin_name} wrote to its read-only input. Work on a copy.")

    def items_of(self, user: int | np.integer[Any]) -> Array:
        """Return the indices of the items that `user` rated, in ascending order."""
        return self.items[self.indptr[user] : self.indptr[user + 1]]

    def raters_of(self, item: int | np.integer[Any]) -> Array:
        """Return the indices of the users who rated `item`, in ascending order."""
        return np.asarray(self.users[self.items == item])

    def filter_entries(self, mask: Array) -> Self:
        """Return the entries where `mask` is true. Every user and item keeps its index."""
        if np.shape(mask) != (len(self),):
            raise ProtocolError(
                f"mask must have one element for each of the {len(self)} entries; got the shape "
                f"{np.shape(mask)}. For one element per user, pass mask[train.users]."
            )
        kept_indices = np.flatnonzero(mask)
        return self._select_entries(kept_indices, indptr=np.searchsorted(kept_indices, self.indptr))

    def with_weights(self, weights: Array) -> Self:
        """Return the entries whose element of `weights` is positive, with that as their sample weight.

        Raises:
            ProtocolError: If `weights` is not one finite, non-negative number for each entry.
        """
        weights = np.array(weights, np.float64)
        if weights.shape != (len(self),):
            raise ProtocolError(
                f"weights must have one element for each of the {len(self)} entries; got the shape "
                f"{weights.shape}. For one weight per user, pass weights[train.users]."
            )
        if len(invalid_weights := weights[~(np.isfinite(weights) & (weights >= 0))]):
            raise ProtocolError(f"weights must be finite and at least 0; got {invalid_weights[0]:g}.")
        is_binary = ((weights == 0) | (weights == 1)).all()
        return replace(self, weights=None if is_binary else weights).filter_entries(weights > 0)

    def _get_entry_arrays(self) -> dict[str, Array]:
        """Return the fields that have an element for each entry, by name."""
        arrays = {name: getattr(self, name) for name in ("items", "ratings", "timestamps", "weights")}
        return {name: array for name, array in arrays.items() if array is not None}

    def _select_entries(self, entries: Array, **field_values: Any) -> Self:
        """Return a copy with the elements `entries` of every per-entry array, and with `field_values`."""
        selected: dict[str, Any] = {name: array[entries] for name, array in self._get_entry_arrays().items()}
        return replace(self, **selected, **field_values)

    def subset_and_reindex(self, users: Array, items: Array) -> Self:
        """Return the users and items where the masks `users` and `items` are true, with new indices."""
        subset = self.filter_entries(users[self.users] & items[self.items])
        return replace(
            subset,
            indptr=np.append(0, subset.indptr[1:][users]),
            items=(np.cumsum(items) - 1)[subset.items],
            user_ids=tuple(compress(self.user_ids, users)),
            item_ids=tuple(compress(self.item_ids, items)),
            user_attributes={name: values[users] for name, values in self.user_attributes.items()},
            item_attributes={name: values[items] for name, values in self.item_attributes.items()},
        )

    def positives(self) -> Self:
        """Return the entries that count as implicit feedback; see `positive_from`."""
        return self if self.positive_from is None else self.filter_entries(self.ratings >= self.positive_from)

    def reorder_users(self, order: Array) -> Self:
        """Return the same data with the user `order[n]` at index `n`. `order` is a permutation."""
        # An order that interleaves fake users leaves long runs of users in sequence, which are copied whole.
        run_starts, run_ends = order[np.diff(order, prepend=-2) != 1], order[np.diff(order, append=-2) != 1]
        runs = list(
            map(slice, self.indptr[run_starts].tolist(), self.indptr[run_ends + 1].tolist(), strict=True)
        )
        entry_arrays: dict[str, Any] = {
            name: concatenate_read_only(map(array.__getitem__, runs), array.dtype)
            for name, array in self._get_entry_arrays().items()
        }
        return replace(
            self,
            **entry_arrays,
            indptr=np.append(0, np.cumsum(self.user_counts[order])),
            user_ids=tuple(map(self.user_ids.__getitem__, order.tolist())),
            user_attributes={name: values[order] for name, values in self.user_attributes.items()},
        )

    def anonymize_users(self, rng: np.random.Generator) -> Self:
        """Return the data as a defence receives it, without the users' ids, attributes and times.

        Ids become the row indices. Timestamps become positions in the user's history, with ties in a random
        order. Appended users do not change the positions of the others.
        """
        positions = None
        if self.timestamps is not None:
            order = np.lexsort((rng.random(len(self)), self.timestamps, self.users))
            positions = np.argsort(order) - self.indptr[self.users]
        user_ids = tuple(map(str, range(self.n_users)))
        return replace(self, user_ids=user_ids, user_attributes={}, timestamps=positions)

    def append_users(
        self,
        profiles: Profiles,
        *,
        timestamps: Array | None = None,
        user_ids: tuple[str, ...] | None = None,
        attribute_donors: Array | None = None,
    ) -> Self:
        """Return these interactions with one user appended for each row of `profiles`.

        Args:
            profiles: The new users' ratings, in canonical CSR format.
            timestamps: One for each entry of `profiles`. The default is the latest existing timestamp.
            user_ids: The new users' ids. The default is `fake-1`, `fake-2` and so on.
            attribute_donors: For each new user, the index of the user whose attributes it gets. The default
                is the first user.
        """
        new_user_count = profiles.shape[0]
        donors = np.zeros(new_user_count, np.int64) if attribute_donors is None else attribute_donors
        if self.timestamps is not None:
            new_times = np.full(profiles.nnz, self.timestamps.max()) if timestamps is None else timestamps
            timestamps = concatenate_read_only([self.timestamps, new_times], np.float64)
        return replace(
            self,
            indptr=np.append(self.indptr, profiles.indptr[1:] + len(self)),
            items=concatenate_read_only([self.items, profiles.indices], np.int32),
            ratings=concatenate_read_only([self.ratings, profiles.data], np.float64),
            timestamps=timestamps,
            weights=None if self.weights is None else np.append(self.weights, np.ones(profiles.nnz)),
            user_ids=self.user_ids + (user_ids or tuple(f"fake-{row + 1}" for row in range(new_user_count))),
            user_attributes={
                name: np.append(values, values[donors]) for name, values in self.user_attributes.items()
            },
        )
