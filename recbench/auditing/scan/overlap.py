"""How much of each account's profile its most similar accounts repeat."""

import numpy as np

from recbench.auditing.scan.actions import Action, has_ratings
from recbench.contracts.context import Context
from recbench.contracts.defence import Defence
from recbench.data import Array, Interactions

NEIGHBOUR_COUNT = 3
# Comparing accounts takes a step for each pair that shares an item. This keeps the time linear in the log.
_MAX_PAIRS_PER_ENTRY = 2000


def compute_overlaps(data: Interactions, actions: list[Action], detector: Defence) -> Array:
    """Return a number from 0 to 1 for each user.

    It is the mean Jaccard overlap with the nearest accounts, weighted by the share of the profile that is
    compared. Top ratings are compared with top ratings, and bottom ratings with bottom ratings. A short
    profile is discounted, since it matches others by chance.

    Args:
        data: The log.
        actions: The result of `list_actions`.
        detector: Returns each user's summed overlap with the `NEIGHBOUR_COUNT` nearest users.
    """
    overlaps = np.zeros(data.n_users)
    for action in actions[:-1] if has_ratings(actions) else actions[-1:]:
        subset = _drop_most_popular_items(data.filter_entries(action.entry_mask), len(data))
        compared_shares = np.maximum(subset.user_counts - 1, 0) / (data.user_counts + 1)
        overlaps += compared_shares * detector.suspicion(subset, Context(subset)) / NEIGHBOUR_COUNT
    return overlaps


def _drop_most_popular_items(subset: Interactions, entry_count: int) -> Interactions:
    counts = np.sort(subset.item_counts)
    excess_counts = counts[np.cumsum(counts.astype(float) ** 2) > _MAX_PAIRS_PER_ENTRY * entry_count]
    if not len(excess_counts):
        return subset
    return subset.filter_entries(subset.item_counts[subset.items] < excess_counts[0])
