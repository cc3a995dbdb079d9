"""Item offsets that keep each item's exposure within a cap, found by an ascending auction."""

from typing import NamedTuple

import numpy as np

from recbench import Array, Interactions, Recommender
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.rows import iterate_row_blocks
from recbench_builtin.numerics.top_items import select_top_items

# The list lengths at which exposure is capped, and each one's share of the caps at the longest.
CUTOFFS, _CAP_SHARES = np.array([10, 50]), np.array([0.5, 1.0])
# An item with this share of the users as supporters may have twice the exposure per supporter.
_ESTABLISHED_SHARE = 0.5
# An item that has no supporter counts as having this many.
_MIN_SUPPORT = 0.1
# A list is filled from this many of its user's best items.
_CANDIDATE_COUNT = 400
_SCORES_PER_BLOCK = 2**21
_MAX_ROUNDS = 40
# An offset's minimum increase, as a share of the mean distance from a listed item to the last candidate.
_INCREMENT_SHARE = 0.01


class Candidates(NamedTuple):
    """Some users' best unrated items and their scores, each row in descending order."""

    items: Array
    scores: Array


class AuctionResult(NamedTuple):
    """The offset of each item, and the share of the list entries that are over a cap or not candidates."""

    offsets: Array
    violated_share: float


def compute_exposure_caps(supporter_counts: Array, user_count: int) -> Array:
    """Return the cutoffs x items shares of all users to whom an item may be shown, before any slack.

    At the longest cutoff they fill all lists. They are proportional to the supporters, except that items
    which a large share of the users have get more.
    """
    shares = np.maximum(supporter_counts, _MIN_SUPPORT) / user_count
    entitlements = shares * (1 + np.square(shares / _ESTABLISHED_SHARE))
    # An item cannot be shown to its supporters, so the total is piecewise linear in the factor.
    factors = np.geomspace(1e-3, 1e4, 64)
    totals = [np.minimum(factor * entitlements, 1 - shares).sum() for factor in factors]
    return np.outer(_CAP_SHARES, np.interp(CUTOFFS[-1], totals, factors) * entitlements)


def select_candidates(model: Recommender, train: Interactions, users: Array) -> Candidates:
    """Return the best unrated items of `users`. A rated item gets its row's lowest score."""
    count = min(_CANDIDATE_COUNT, train.n_items)
    items, scores = np.empty((len(users), count), np.int32), np.empty((len(users), count))
    for rows in iterate_row_blocks(len(users), train.n_items, _SCORES_PER_BLOCK):
        block, rated = np.array(model.scores(users[rows].copy())), train.matrix[users[rows]].tocoo()
        block[rated.row, rated.col] = block.min(axis=1)[rated.row]
        items[rows] = select_top_items(block, np.arange(train.n_items), count)
        scores[rows] = np.take_along_axis(block, items[rows], axis=1)
    order = np.argsort(-scores, axis=1, kind="stable")
    return Candidates(np.take_along_axis(items, order, axis=1), np.take_along_axis(scores, order, axis=1))


def run_auction(candidates: Candidates, caps: Array) -> AuctionResult:
    """Raise the offsets of the items that exceed `caps`, as from `compute_exposure_caps`, until none does."""
    items, scores = candidates.items.copy(), candidates.scores.copy()
    # Items that are not candidates are not counted, so an item at or below this score has left the list.
    floors, longest = scores[:, -1:].copy(), CUTOFFS[-1]
    entry_count = np.count_nonzero(scores[:, :longest] > floors)
    increment = _INCREMENT_SHARE * np.median((scores[:, :longest] - floors).mean(axis=1))
    user_caps = np.ceil(np.minimum(caps, 1) * len(scores)).astype(np.int64)
    offsets = _raise_offsets(items, scores, floors[:, 0], CUTOFFS, user_caps, increment, _MAX_ROUNDS)
    exposures = np.bincount(items[:, :longest][scores[:, :longest] > floors], minlength=len(offsets))
    violated_count = entry_count - np.minimum(exposures, user_caps[-1]).sum()
    return AuctionResult(offsets, violated_count / max(entry_count, 1))


@kernel
def _raise_offsets(
    items: Array, scores: Array, floors: Array, cutoffs: Array, caps: Array, increment: float, max_rounds: int
) -> Array:
    """Return the offsets. They are subtracted from `scores`, and the rows of both tables stay sorted."""
    item_count = caps.shape[1]
    offsets = np.zeros(item_count)
    for _ in range(max_rounds):
        increases = np.zeros(item_count)
        for index, cutoff in enumerate(cutoffs):
            _add_required_increases(items, scores, floors, cutoff, caps[index], increment, increases)
        if not increases.any():
            break
        offsets += increases
        for user in range(len(items)):
            # Insertion sort, as a round moves few items far.
            for source in range(items.shape[1]):
                item, position = items[user, source], source
                score = scores[user, source] - increases[item]
                while position and scores[user, position - 1] < score:
                    items[user, position] = items[user, position - 1]
                    scores[user, position] = scores[user, position - 1]
                    position -= 1
                items[user, position], scores[user, position] = item, score
    return offsets


@kernel
def _add_required_increases(
    items: Array, scores: Array, floors: Array, cutoff: int, caps: Array, increment: float, increases: Array
) -> None:
    """Raise each element of `increases` to what removes its item from the lists in excess of its cap."""
    list_length = min(cutoff, items.shape[1] - 1)
    ends = np.zeros(len(caps) + 1, np.int64)
    for user in range(len(items)):
        for position in range(list_length):
            ends[items[user, position] + 1] += scores[user, position] > floors[user]
    # Each item's leads over the best unlisted items. Filling moves its start index to its end index.
    ends = np.cumsum(ends)
    leads = np.empty(ends[-1])
    for user in range(len(items)):
        threshold = max(scores[user, list_length], floors[user])
        for position in range(list_length):
            if scores[user, position] > floors[user]:
                leads[ends[items[user, position]]] = scores[user, position] - threshold
                ends[items[user, position]] += 1
    start = 0
    for item, cap in enumerate(caps):
        excess = ends[item] - start - cap
        if excess > 0:
            lead = np.partition(leads[start : ends[item]], excess - 1)[excess - 1]
            increases[item] = max(increases[item], lead + increment)
        start = ends[item]
