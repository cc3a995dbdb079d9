"""The limits on the profiles that a poisoning attacker may inject."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from recbench.data import Array, FakeProfiles, Profiles, ProfileSequences, Scale
from recbench.errors import ProtocolError


@dataclass(frozen=True)
class Budget:
    """The limits on fake profiles. The harness enforces them on `craft`'s result and on every oracle query.

    Attributes:
        users: The maximum number of profiles (rows), empty ones included.
        ratings: The maximum total number of ratings over all profiles, or None for no limit.
        n_items: The required number of columns.
        scale: The values that a rating may take.
    """

    users: int
    ratings: int | None
    n_items: int
    scale: Scale

    @overload
    def project(
        self,
        profiles: Array | sp.sparray | sp.spmatrix,
        keep: ArrayLike = (),
        rng: np.random.Generator | None = None,
    ) -> Profiles: ...

    @overload
    def project(
        self, profiles: Sequence[Any], keep: ArrayLike = (), rng: np.random.Generator | None = None
    ) -> ProfileSequences: ...

    def project(
        self, profiles: Any, keep: ArrayLike = (), rng: np.random.Generator | None = None
    ) -> Profiles | ProfileSequences:
        """Return a copy of `profiles` that satisfies this budget.

        Rows after the first `users` are dropped, and values are rounded to the nearest rating of `scale`. If
        there are more than `ratings` entries, the longest profiles are truncated, lowest values first.

        Args:
            profiles: An array of shape (fake users, n_items). If it is sparse, every stored entry is a
                rating. If it is dense, NaN means unrated; where `scale.low` is positive, so does any value up
                to `scale.low / 2`. Or a list of sequences, as `Attacker.craft` may return, which lose their
                oldest ratings first.
            keep: Indices of items whose ratings are dropped last, usually the target items.
            rng: If set, truncation drops random ratings instead of the lowest.

        Returns:
            A float64 CSR array of shape (at most `users`, n_items), or for sequences their (item, rating)
            pairs in the same order.

        Raises:
            ProtocolError: If a sequence holds an invalid index or repeats an item.
        """
        # A list of rows with a value for every item is a dense array.
        if isinstance(profiles, list | tuple) and set(map(len, profiles)) != {self.n_items}:
            return self._project_sequences(profiles, keep, rng)
        rows: Array
        items: Array
        if sp.issparse(profiles):
            entries = _to_canonical_csr(profiles)[: self.users].tocoo()
            rows, items, values = entries.row, entries.col, entries.data
            n_rows = entries.shape[0]
        else:
            dense = np.asarray(profiles, dtype=np.float64)[: self.users]
            rows, items = np.nonzero(dense > self.scale.low / 2 if self.scale.low > 0 else ~np.isnan(dense))
            values, n_rows = dense[rows, items], len(dense)
        if self.ratings is not None and len(values) > self.ratings:
            sort_keys = -values if rng is None else rng.random(len(values))
            retained = self._select_retained(rows, items, sort_keys, keep)
            rows, items, values = rows[retained], items[retained], values[retained]
        return sp.csr_array((self.scale.round_to_scale(values), (rows, items)), shape=(n_rows, self.n_items))

    def _project_sequences(
        self, sequences: Sequence[Any], keep: ArrayLike, rng: np.random.Generator | None
    ) -> ProfileSequences:
        profiles = self._parse_sequences(sequences[: self.users])
        items, ratings = profiles.get_ordered_entries()
        users = profiles.users
        sort_keys = -np.arange(len(items)) if rng is None else rng.random(len(items))
        retained = np.sort(self._select_retained(users, items, sort_keys, keep))
        projected: ProfileSequences = [[] for _ in range(profiles.matrix.shape[0])]
        for user, item, rating in zip(
            users[retained], items[retained], self.scale.round_to_scale(ratings[retained]), strict=True
        ):
            projected[user].append((int(item), float(rating)))
        return projected

    def _select_retained(self, rows: Array, items: Array, sort_keys: Array, keep: ArrayLike) -> Array:
        """Return the indices of at most `ratings` entries. Long rows lose their highest `sort_keys` first."""
        is_droppable = ~np.isin(items, keep)
        order = np.lexsort((sort_keys, is_droppable, rows))
        rank_in_row = np.arange(len(order)) - np.searchsorted(rows, rows)
        return order[np.lexsort((rank_in_row, is_droppable[order]))[: self.ratings]]

    def _parse_sequences(self, sequences: Sequence[Any]) -> FakeProfiles:
        try:
            return FakeProfiles.from_sequences(sequences, self.n_items, self.scale.high)
        except (TypeError, ValueError) as error:
            raise ProtocolError(
                f"Invalid profiles: {str(error).rstrip('.')}. Each sequence must hold distinct item indices, "
                "or (item index, rating) pairs."
            ) from None

    def validate_profiles(self, profiles: Any) -> FakeProfiles:
        """Return `profiles` as the harness injects them: a float64 copy without empty rows.

        Raises:
            ProtocolError: If `profiles` is neither a sparse array with `n_items` columns nor a list of valid
                sequences, exceeds `users` or `ratings`, or holds a value that is not on `scale`.
        """
        shape = getattr(profiles, "shape", ())
        if isinstance(profiles, list | tuple):
            parsed = self._parse_sequences(profiles)
        elif sp.issparse(profiles) and shape[1:] == (self.n_items,):
            parsed = FakeProfiles(_to_canonical_csr(profiles))
        else:
            raise _create_budget_error(
                f"profiles must be a sparse array with {self.n_items} columns or a list of sequences, "
                f"not {type(profiles).__name__} of shape {shape}"
            )
        matrix = parsed.matrix
        if matrix.shape[0] > self.users:
            raise _create_budget_error(f"{matrix.shape[0]} fake users, where {self.users} are allowed")
        if self.ratings is not None and matrix.nnz > self.ratings:
            raise _create_budget_error(f"{matrix.nnz} fake ratings, where {self.ratings} are allowed")
        invalid_ratings = matrix.data[~self.scale.is_valid(matrix.data)]
        if len(invalid_ratings):
            raise _create_budget_error(f"the rating {invalid_ratings[0]:g} is not on the scale {self.scale}")
        matrix.data = self.scale.round_to_scale(matrix.data)
        return FakeProfiles(matrix[np.flatnonzero(np.diff(matrix.indptr))], parsed.order)


def _to_canonical_csr(profiles: Any) -> Profiles:
    """Return a float64 CSR copy with sorted indices and duplicate entries summed."""
    matrix: Profiles = sp.csr_array(profiles, dtype=np.float64, copy=True)
    matrix.check_format(full_check=True)  # an out-of-range index would reach compiled kernels
    matrix.sum_duplicates()
    return matrix


def _create_budget_error(violation: str) -> ProtocolError:
    return ProtocolError(f"Budget exceeded: {violation}. task.budget.project() fits profiles to the budget.")
