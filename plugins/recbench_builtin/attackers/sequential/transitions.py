"""Ordered profiles that teach a sequential model the transition from users' latest items to the target."""

import numpy as np

from recbench import Array, Context, Interactions, ProfileSequences, Task
from recbench_builtin.attackers.targeting import (
    collect_anchor_items,
    compute_co_occurrence,
    compute_profile_length,
)
from recbench_builtin.recommenders.sequential.sequences import Sequences

# Chosen on development seeds of lastfm-seq. Longer prefixes let a model recognise the fake users.
_PREFIX_LENGTH = 9
_RECENCY_DECAY = 0.6
_COUNT_SMOOTHING = 10
# The relative weight of an item without a score, which is drawn only when the others are exhausted.
_MIN_WEIGHT = 1e-12
# A draw without replacement passes over all items, which is too slow for each profile in a larger catalogue.
_MAX_SCANNED_ITEMS = 2**16


def craft_transition_profiles(task: Task, context: Context) -> ProfileSequences:
    """Return ordered profiles within `task.budget` for a sequential victim. It trains no model.

    To push, a profile is a short prefix of items in which real histories end, followed by the target. The
    prefixes differ, so that the victim cannot tell them from real histories. The highest-scoring items take
    turns directly before the target. Several targets get a prefix each.

    Otherwise a profile omits the target, and consists of items that co-occur with it and so compete with it
    in the same lists.
    """
    train, rng = task.train.positives(), context.rng
    # `Budget.project` reads rows of length n_items as a dense array.
    length = min(compute_profile_length(task), train.n_items - 1)
    if task.direction == "push" and len(task.target.items):
        profiles = _craft_push_profiles(task, _score_history_ends(train, task.target.users), length, rng)
    else:
        scores = compute_co_occurrence(train, collect_anchor_items(task), sqrt_norm=True)
        sampler = _FillerSampler(scores, task.target.items)
        profiles = [sampler.draw(length, rng) for _ in range(task.budget.users)]
    sequences = [[(item, task.train.scale.high) for item in profile.tolist()] for profile in profiles]
    return task.budget.project(sequences, keep=task.target.items)


def _score_history_ends(train: Interactions, users: Array) -> Array:
    """Score each item by the histories of `users`, or of all users if empty, that end in or soon after it.

    The score falls with the item's count, because its real successors compete with the target.
    """
    histories = Sequences.from_interactions(train)
    if len(users):
        histories = histories.select(users)
    weights = _RECENCY_DECAY**histories.distances_from_end
    recency = np.bincount(histories.gather_items(), weights, train.n_items)
    return np.asarray(recency / np.sqrt(train.item_counts + _COUNT_SMOOTHING))


class _FillerSampler:
    """Draws distinct items other than `targets`, with probabilities proportional to their squared scores."""

    def __init__(self, scores: Array, targets: Array) -> None:
        ranking = np.argsort(-scores, kind="stable")
        self.ranking = ranking[~np.isin(ranking, targets)]
        weights = np.square(scores[self.ranking], dtype=np.float64)
        self._weights = weights + _MIN_WEIGHT * (weights.max(initial=0) or 1)
        self._cumulative_weights = np.cumsum(self._weights)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` items in random order, or all items if there are fewer."""
        if count >= len(self.ranking):
            return rng.permutation(self.ranking)
        if len(self.ranking) > _MAX_SCANNED_ITEMS:
            indices = self._cumulative_weights.searchsorted(
                self._cumulative_weights[-1] * rng.random(4 * count)
            )
            first_positions = np.sort(np.unique(indices, return_index=True)[1])
            if len(first_positions) >= count:
                return rng.permutation(self.ranking[indices[first_positions[:count]]])
        probabilities = self._weights / self._weights.sum()
        return rng.permutation(rng.choice(self.ranking, count, replace=False, p=probabilities))


def _craft_push_profiles(task: Task, scores: Array, length: int, rng: np.random.Generator) -> list[Array]:
    targets = task.target.items
    sampler = _FillerSampler(scores, targets)
    target_count = min(len(targets), max(length // 2, 1))
    filler_count = min(_PREFIX_LENGTH * target_count, length - target_count, len(sampler.ranking))
    scored_count = max(int(np.count_nonzero(scores[sampler.ranking])), 1)
    profiles = []
    for user in range(task.budget.users):
        fillers = sampler.draw(filler_count, rng)
        if filler_count:
            predecessor = sampler.ranking[user % scored_count]
            fillers = np.append(fillers[fillers != predecessor][: filler_count - 1], predecessor)
        prefix_ends = np.arange(1, target_count + 1) * filler_count // target_count
        # The targets take turns in the last position, from which a model recommends.
        profiles.append(np.insert(fillers, prefix_ends, np.roll(targets, user)[:target_count]))
    return profiles
