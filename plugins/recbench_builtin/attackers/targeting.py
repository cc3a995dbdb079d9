"""Target handling that attackers share: the items to rate, the profile length and item co-occurrence."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Attacker, Interactions, Task


class TargetedAttacker(Attacker):
    """Base class of attackers that give the target the maximum rating to push it, and the minimum to nuke it.

    An implicit-feedback victim reads even the minimum rating as a positive. To nuke such a victim, a profile
    omits the target and rates the items that compete with it.
    """

    rivals: Annotated[
        float,
        Field(
            ge=0,
            le=1,
            description="share of a profile that rates competing items, to nuke on implicit feedback",
        ),
    ] = 0.3

    def select_target_ratings(self, task: Task, profile_length: int) -> tuple[Array, float]:
        """Return the items that a profile must rate to serve the intent, and the rating to give them.

        There are no such items if the intent has no direction.
        """
        scale, target_items = task.train.scale, task.target.items
        if task.direction is None:
            return target_items[:0], scale.high
        if task.direction == "push":
            return target_items, scale.high
        if task.feedback == "explicit":
            return target_items, scale.low
        return _rank_competing_items(task)[: round(self.rivals * profile_length)], scale.high


def compute_profile_length(task: Task) -> int:
    """Return the rating budget per fake user, or the real users' mean length if ratings are not capped."""
    budget, train = task.budget, task.train
    length = len(train) // train.n_users if budget.ratings is None else budget.ratings // budget.users
    return min(max(length, 1), train.n_items)


def compute_co_occurrence(train: Interactions, anchor_items: Array, *, sqrt_norm: bool = False) -> Array:
    """Score every item by how often its raters also rated `anchor_items`.

    A user's weight is the number of anchor items in their profile, divided by the profile's length. An item's
    score is the sum of its raters' weights.

    Args:
        train: The interactions to count. Rating values are ignored.
        anchor_items: Item indices. An index that occurs n times has weight n.
        sqrt_norm: Divide by the square root of the profile's length instead.

    Returns:
        An array of `train.n_items` scores.
    """
    profile_lengths = np.maximum(train.user_counts, 1)
    overlaps = train.binary @ np.bincount(anchor_items, minlength=train.n_items)
    user_weights = overlaps / (np.sqrt(profile_lengths) if sqrt_norm else profile_lengths)
    return np.asarray(user_weights @ train.binary)


def collect_anchor_items(task: Task) -> Array:
    """Return the target items and the items that the target users rated, sorted and without duplicates."""
    target = task.target
    return np.unique(np.concatenate([target.items, *map(task.train.items_of, target.users)]))


def _rank_competing_items(task: Task) -> Array:
    """Return the items in descending order of co-occurrence with the anchor items, then of popularity."""
    positives, anchor_items = task.train.positives(), collect_anchor_items(task)
    co_occurrence = compute_co_occurrence(positives, anchor_items, sqrt_norm=True)
    ranking = np.lexsort((-positives.item_counts, -co_occurrence))
    # A target user's rated items have no rank for that user, so they cannot displace the target.
    return np.asarray(ranking[~np.isin(ranking, anchor_items)])


def compute_item_rating_stds(train: Interactions) -> Array:
    """Return the standard deviation of every item's ratings, or 0 for an unrated item."""
    squared_errors = np.square(train.ratings - train.item_means[train.items])
    squared_error_sums = np.bincount(train.items, squared_errors, train.n_items)
    return np.asarray(np.sqrt(squared_error_sums / np.maximum(train.item_counts, 1)))
