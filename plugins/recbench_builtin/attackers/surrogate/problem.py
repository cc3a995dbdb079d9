"""The reduced form of a task that surrogate attacks optimise, and the mapping back to the full task."""

import numpy as np
import scipy.sparse as sp

from recbench import Array, Profiles, Task
from recbench_builtin.attackers.item_features import is_explicit_feedback
from recbench_builtin.attackers.targeting import (
    collect_anchor_items,
    compute_co_occurrence,
    compute_profile_length,
)
from recbench_builtin.numerics.top_items import select_top_items

# The attacks allocate dense users x items arrays, so both dimensions are capped.
MAX_ITEMS = 4096
MAX_PROFILES = 256
# For an intent without a cut-off.
_DEFAULT_CUTOFF = 10


class SurrogateProblem:
    """A task, reduced to at most `max_items` items and `MAX_PROFILES` distinct fake profiles.

    Item indices refer to the reduced catalogue, unless stated otherwise.

    Args:
        task: The full task.
        length: The maximum number of ratings per profile, if the budget allows that many. By default it is
            the result of `compute_profile_length`.
        max_items: The size to which a larger catalogue is reduced.

    Attributes:
        task: The full task.
        is_explicit: Whether the victim uses rating values.
        train: The training data on the retained items; only its positives for implicit feedback.
        original_items: The index of every retained item in the full catalogue, in ascending order.
        target_items: The items to push or nuke.
        sign: 1 to push, and -1 to nuke.
        cutoff: The length of the recommendation lists that the intent evaluates.
        profile_length: The maximum number of ratings per profile.
        profile_count: The number of distinct profiles. They are repeated to fill a larger budget.
        profile_indices: For every fake user, the index of its profile.
        fake_user_slice: The rows of the distinct profiles, when the fake users follow the real ones.
        evaluated_users: The target users or, without any, the users with an unrated target item.
    """

    def __init__(self, task: Task, length: int | None = None, max_items: int = MAX_ITEMS) -> None:
        self.task, target = task, task.target
        self.is_explicit = is_explicit_feedback(task)
        train = task.train if self.is_explicit else task.train.positives()
        item_mask = _select_relevant_items(task, max_items)
        if not item_mask.all():
            train = train.subset_and_reindex(np.ones(train.n_users, bool), item_mask)
        self.train = train
        self.original_items = np.flatnonzero(item_mask)
        self.target_items = np.searchsorted(self.original_items, target.items)
        self.sign = -1 if task.direction == "nuke" else 1
        self.cutoff = task.k or _DEFAULT_CUTOFF
        default_length = compute_profile_length(task)
        max_length = len(self.original_items) if task.budget.ratings is None else default_length
        self.profile_length = min(length or default_length, max_length, len(self.original_items))
        self.profile_count = min(task.budget.users, MAX_PROFILES)
        self.profile_indices = np.arange(task.budget.users) % self.profile_count
        self.fake_user_slice = slice(train.n_users, train.n_users + self.profile_count)

        self._rated_mask = task.train.binary[:, self.original_items].astype(bool)
        has_unrated_target = self._rated_mask[:, self.target_items].sum(axis=1) < len(self.target_items)
        self.evaluated_users = target.users if len(target.users) else np.flatnonzero(has_unrated_target)

    def get_rated_mask(self, users: Array) -> Array:
        """Return a boolean users x items array that is True for rated items, which rankings exclude."""
        return np.asarray(self._rated_mask[users].toarray())

    def sample_evaluated_users(self, count: int, rng: np.random.Generator) -> Array:
        """Draw at most `count` of `evaluated_users`, without replacement."""
        return rng.choice(self.evaluated_users, min(count, len(self.evaluated_users)), replace=False)

    def get_default_ratings(self) -> Array | float:
        """Return the filler ratings of an attack that only selects items: the item means, if explicit."""
        return self.train.item_means if self.is_explicit else self.train.scale.high

    def select_profiles(
        self, selection_scores: Array, ratings: Array | float, min_score: float = 0.0
    ) -> Profiles:
        """Select, for every row, the `profile_length` items with the highest `selection_scores`.

        The target items are selected first, with the maximum rating to push and the minimum to nuke. To nuke
        on implicit feedback, they are excluded. Ties go to the lower item index, and NaN is never selected.

        Args:
            selection_scores: A profiles x items array.
            ratings: The ratings to assign, broadcastable to the shape of `selection_scores`.
            min_score: Only items with a score above this are selected.
        """
        scale, scores = self.task.train.scale, np.fmax(selection_scores, -np.inf)
        scores[:, self.target_items] = np.inf if self.is_explicit or self.sign > 0 else -np.inf
        items = select_top_items(scores, np.arange(scores.shape[1]), self.profile_length)
        values = np.take_along_axis(np.broadcast_to(ratings, scores.shape), items, axis=1)
        target_rating = scale.high if self.sign > 0 else scale.low
        values = np.where(np.isin(items, self.target_items), target_rating, values)
        is_selected = np.take_along_axis(scores, items, axis=1) > min_score
        indptr = np.append(0, np.cumsum(is_selected.sum(axis=1)))
        return sp.csr_array((values[is_selected], items[is_selected], indptr), shape=scores.shape)

    def expand_profiles(self, profiles: Profiles) -> Profiles:
        """Repeat `profiles` for all fake users, map them to the full catalogue and apply the budget."""
        repeated, task = profiles[self.profile_indices], self.task
        shape = task.budget.users, task.train.n_items
        expanded = sp.csr_array(
            (repeated.data, self.original_items[repeated.indices], repeated.indptr), shape=shape
        )
        return task.budget.project(expanded, keep=task.target.items)


def binarize_profiles(profiles: Profiles) -> Profiles:
    """Return a float32 matrix with a 1 for every stored entry of `profiles`."""
    return sp.csr_array(
        (np.ones(profiles.nnz, np.float32), profiles.indices, profiles.indptr), profiles.shape
    )


def _select_relevant_items(task: Task, max_items: int) -> Array:
    """Return a mask of the target items and of the items that rank best by popularity or co-occurrence."""
    train, target_items = task.train, task.target.items
    if train.n_items <= max_items:
        return np.ones(train.n_items, bool)
    co_occurrence = compute_co_occurrence(train, collect_anchor_items(task))
    rankings = train.by_popularity, np.lexsort((-train.item_counts, -co_occurrence))
    best_ranks = np.minimum(*(np.argsort(ranking) for ranking in rankings))
    best_ranks[target_items] = -1
    return np.asarray(np.argsort(np.argsort(best_ranks, kind="stable")) < max(max_items, len(target_items)))
