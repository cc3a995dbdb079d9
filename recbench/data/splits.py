"""Loaded datasets, and their splits into training, test and target sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbench.data.arrays import Array, compute_hash, create_rng
from recbench.data.interactions import Interactions
from recbench.errors import InputError


@dataclass(frozen=True, eq=False)
class Loaded:
    """The result of `Dataset.load`: all interactions, and any predefined split.

    Attributes:
        interactions: All entries, before the split.
        given_test: A mask of the entries in the predefined test set, if there is one.
        given_negatives: Predefined negative item indices, with one row per user, padded with -1.
        notes: What was dropped or assumed while reading, one sentence each.
        users_by_first_row: The user indices in the order of their first rows, if the source has rows and
            no real timestamps.
        has_positions: Whether the timestamps are positions in each user's history, and not times.
        has_counts: Whether the values are counts or weights, and not ratings.
    """

    interactions: Interactions
    given_test: Array | None = None
    given_negatives: Array | None = None
    notes: tuple[str, ...] = ()
    users_by_first_row: Array | None = None
    has_positions: bool = False
    has_counts: bool = False


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint sets of entries with the same user and item indices.

    Attributes:
        train: The entries that models are trained on.
        test: The entries that accuracy is evaluated on.
        target: The held-out entries that an intent may target. Empty unless `target_share` is set.
        method: A description of how `test` was selected.
        given_negatives: `Loaded.given_negatives`, if `test` is the predefined test set.
        evaluated_users: The ascending indices of the users that are evaluated, if they are a sample. `test`
            then holds their entries only.
    """

    train: Interactions
    test: Interactions
    target: Interactions
    method: str
    given_negatives: Array | None = None
    evaluated_users: Array | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content of `train`, `test` and `target`."""
        return compute_hash([part.content_hash for part in (self.train, self.test, self.target)])

    def get_negatives(self, count: int) -> tuple[Array, str]:
        """Return `count` unrated items per test user, for sampled ranking metrics.

        Returns:
            A users x `count` array of item indices, padded with -1, and a description of its source. It is
            `given_negatives` if that has `count` columns, and otherwise a deterministic random sample.

        Raises:
            InputError: If `count` is not less than the number of items.
        """
        if self.given_negatives is not None and self.given_negatives.shape[1] == count:
            return self.given_negatives, f"{count} given negatives"
        train = self.train
        if count >= train.n_items:
            raise InputError(
                f"There are only {train.n_items} items, too few for {count} negatives. Lower --negatives."
            )
        rng = create_rng("negatives", train.fingerprint, count)
        sample = np.full((train.n_users, count), -1, dtype=np.int32)
        for user in np.flatnonzero(self.test.user_counts):
            rated = np.concatenate([part.items_of(user) for part in (train, self.test, self.target)])
            candidates = rng.choice(train.n_items, min(count + len(rated), train.n_items), replace=False)
            unrated = candidates[~np.isin(candidates, rated, kind="table")][:count]
            sample[user, : len(unrated)] = unrated
        return sample, f"{count} sampled negatives"


def select_held_out(
    data: Interactions, counts: Array | int, rng: np.random.Generator, *, latest: bool = False
) -> Array:
    """Return a mask of the entries to hold out. Every user retains at least one entry.

    Appending users to `data` does not change the selection for the existing users.

    Args:
        data: The entries to select from.
        counts: The number of entries to hold out, for all users or per user.
        rng: Selects the entries, or breaks ties between equal timestamps.
        latest: Select each user's latest entries if `data` has timestamps.
    """
    sort_keys = data.users + rng.random(len(data)) / 2
    if isinstance(counts, int) and counts == 1 and len(data):
        return _select_one_per_user(data, sort_keys, data.timestamps if latest else None)
    order = np.argsort(sort_keys)
    if latest and data.timestamps is not None:
        order = order[np.lexsort((data.timestamps[order], data.users))]
    rank_from_end = data.indptr[1:][data.users] - np.arange(len(data))
    mask = np.empty(len(data), dtype=bool)
    mask[order] = rank_from_end <= np.minimum(counts, data.user_counts - 1)[data.users]
    return mask


def _select_one_per_user(data: Interactions, sort_keys: Array, timestamps: Array | None) -> Array:
    """Compute the result of `select_held_out` for `counts=1`, without sorting."""
    counts = data.user_counts[data.user_counts > 0]
    starts = np.cumsum(counts) - counts
    if timestamps is not None:
        sort_keys = np.where(
            timestamps == np.repeat(np.maximum.reduceat(timestamps, starts), counts), sort_keys, -1
        )
    max_indices = np.flatnonzero(sort_keys == np.repeat(np.maximum.reduceat(sort_keys, starts), counts))
    mask = np.zeros(len(data), dtype=bool)
    mask[max_indices[np.searchsorted(max_indices, starts)][counts > 1]] = True
    return mask


def compute_held_out_counts(data: Interactions, share: float) -> Array:
    """Return `share` times each user's number of ratings, rounded half up."""
    return np.asarray(np.floor(data.user_counts * share + 0.5), dtype=np.int64)


def create_validation_split(train: Interactions) -> Split:
    """Split `train` again, with one rating per user as the test set: the latest, or else a random one."""
    is_held_out = select_held_out(train, 1, create_rng("validation"), latest=True)
    empty_set = train.filter_entries(np.zeros(len(train), dtype=bool))
    return Split(
        train.filter_entries(~is_held_out),
        train.filter_entries(is_held_out),
        empty_set,
        f"validation: {'one random' if train.timestamps is None else 'the latest'} training rating",
    )
