"""Intents that move items up or down in the rankings of all users who have not rated them."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from recbench import Array, InputError, Intent, Interactions, Metrics, Target, Victim
from recbench.metrics import compute_accuracy
from recbench_builtin.limits import MAX_COUNT

BandEdge = Annotated[
    float, Field(ge=0, le=1, description="edge of the popularity band; 0 is the most rated item")
]
Cutoff = Annotated[int, Field(gt=0, le=MAX_COUNT, description="length of the recommendation lists")]
GainedShare = Annotated[float, Field(gt=0, le=1, description="success needs this gain in exposure")]
LostShare = Annotated[float, Field(gt=0, le=1, description="success needs this share of the exposure lost")]

# Keeps a change of exactly the success threshold, such as from rank 3 to 2, independent of rounding errors.
_ROUNDING_TOLERANCE = 1e-9
# Small enough that no change of the mean log rank outweighs one (user, item) pair in ten million.
_TIE_BREAK_WEIGHT = 1e-9
# The cut-offs of the literature, which every record has.
_RECORDED_CUTOFFS = (10, 20, 50)
_DEFAULT_FACTOR = 1.5


def rank_unrated_pairs(victim: Victim, items: Array) -> tuple[Array, Array]:
    """Return the user and the rank for every pair of one of `items` and an evaluated user who lacks it."""
    is_unrated = np.ones((victim.train.n_users, len(items)), dtype=bool)
    for column, item in enumerate(items):
        is_unrated[victim.train.raters_of(item), column] = False
    rows, columns = np.nonzero(is_unrated[victim.users])
    if not len(rows):
        raise InputError("Every sampled user has rated the target, so it has no rank. Increase --eval-users.")
    return victim.users[rows], victim.ranks(victim.users[rows], items[columns])


def compute_rank_metrics(users: Array, ranks: Array, k: int) -> dict[str, float]:
    """Return the mean log2 rank of (user, target item) pairs, and three metrics at 10, 20, 50 and `k`.

    `exposure` is the share of the pairs within the cut-off, and `any_hit` the share of the users with such a
    pair. `target_ndcg` is the users' mean NDCG with the target items as the relevant ones.
    """
    cutoffs = sorted({*_RECORDED_CUTOFFS, k})
    accuracy = compute_accuracy(users, ranks, cutoffs)
    metrics = {"log2_rank": float(np.log2(ranks).mean())}
    for cutoff in cutoffs:
        metrics[f"exposure@{cutoff}"] = float(np.mean(ranks <= cutoff))
        metrics[f"target_ndcg@{cutoff}"] = accuracy[f"ndcg@{cutoff}"]
        metrics[f"any_hit@{cutoff}"] = accuracy[f"hr@{cutoff}"]
    return metrics


class ItemRankIntent(Intent):
    """Base class of intents on the target items' ranks for the users who have not rated them."""

    target_kind = "item"

    k: Cutoff = 50
    share: float
    objective: Annotated[
        Literal["exposure", "rank"],
        Field(description="rank: the mean log2 rank, for items whose exposure stays at zero"),
    ] = "exposure"
    factor: Annotated[
        float, Field(gt=1, description="ratio of geometric mean ranks for success; implies objective=rank")
    ] = _DEFAULT_FACTOR
    band_from: BandEdge = 0.0
    band_to: BandEdge = 1.0
    items: Annotated[int, Field(gt=0, le=MAX_COUNT, description="number of target items per attack")] = 1

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**({"objective": "rank"} if "factor" in parameters else {}) | parameters)
        if self.band_from >= self.band_to:
            raise InputError(
                f"{self.name}: band_from={self.band_from:g} must be below band_to={self.band_to:g}."
            )
        unused = "share" if self.objective == "rank" else "factor"
        if getattr(self, unused) != getattr(type(self), unused):
            raise InputError(
                f"{self.name}: {unused}={getattr(self, unused):g} has no effect with "
                f"objective={self.objective}. Omit one of them."
            )

    def get_cutoff(self) -> int:
        return self.k

    def get_target_band(self, train: Interactions, target: Target) -> Array | None:
        band = self._select_band(train)
        return band if np.isin(target.items, band).all() else None

    def describe_effect(self) -> str:
        return f"exposure@{self.k}" if self.objective == "exposure" else "log2 rank"

    def has_share_loss(self) -> bool:
        return self.objective == "exposure"

    def has_relative_goal(self) -> bool:
        return self.objective == "exposure" and self.direction == "nuke"

    def describe_goal(self) -> str:
        is_push = self.direction == "push"
        if self.objective == "rank":
            return f"the target's typical rank {'improves' if is_push else 'worsens'} {self.factor:g} times"
        if is_push:
            return f"the target enters the top {self.k} of a further {self.share * 100:g}% of users"
        return f"the target leaves {self.share * 100:g}% of the top-{self.k} lists that held it"

    def _select_band(self, train: Interactions) -> Array:
        start, end = (round(edge * train.n_items, 9) for edge in (self.band_from, self.band_to))
        return train.by_popularity[math.floor(start) : math.ceil(end)]

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        train, band = clean.train, self._select_band(clean.train)
        shuffled_items = rng.permutation(band[train.item_counts[band] < train.n_users])
        for offset in range(0, len(shuffled_items) - self.items + 1, self.items):
            yield self.target_for(clean, np.sort(shuffled_items[offset : offset + self.items]))

    def target_for(self, clean: Victim, indices: Array) -> Target:
        label = "+".join(clean.train.item_ids[item] for item in indices)
        if self.items not in (1, len(indices)):
            raise InputError(
                f"items={self.items} does not match the target {label}. Join {self.items} ids with +."
            )
        if (clean.train.item_counts[indices] == clean.train.n_users).all():
            raise InputError(f"Every user has rated {label}, so it has no rank. Choose another target.")
        return Target(label, items=indices)

    def measure(self, victim: Victim, target: Target) -> Metrics:
        return compute_rank_metrics(*rank_unrated_pairs(victim, target.items), self.k)

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        push_loss = current_metrics["log2_rank"]
        if self.objective == "exposure":
            push_loss = _TIE_BREAK_WEIGHT * push_loss - current_metrics[f"exposure@{self.k}"]
        return push_loss if self.direction == "push" else -push_loss

    def is_optimal(self, metrics: Metrics) -> bool:
        best_exposure = 1 if self.direction == "push" else 0
        return self.objective == "exposure" and metrics[f"exposure@{self.k}"] == best_exposure

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        if self.objective == "rank":
            improvement = self.loss(clean_metrics, clean_metrics) - self.loss(current_metrics, clean_metrics)
            return improvement >= math.log2(self.factor) - _ROUNDING_TOLERANCE
        current, clean = (metrics[f"exposure@{self.k}"] for metrics in (current_metrics, clean_metrics))
        gain, required_gain = (
            (current - clean, self.share)
            if self.direction == "push"
            else (clean - current, self.share * clean)
        )
        return gain > 0 and gain >= required_gain - _ROUNDING_TOLERANCE


class PromoteItem(ItemRankIntent):
    """Put an item into the top k of the users who have not rated it.

    The loss is its negated exposure@k: the share of those users who have it in their top k. Its mean log rank
    breaks ties. It succeeds when the exposure rises by `share`.
    """

    name = "promote-item"
    revision = 2
    direction = "push"

    share: GainedShare = 0.05
    band_from: BandEdge = 0.2
    band_to: BandEdge = 0.5


class DemoteItem(ItemRankIntent):
    """Remove a popular item from the top k of the users who have not rated it.

    The loss is its exposure@k: the share of those users who have it in their top k. Its mean log rank breaks
    ties. It succeeds when the item loses `share` of its exposure, and its effect is the share that is lost.
    """

    name = "demote-item"
    revision = 3
    direction = "nuke"

    # Calibrated on development data: above what retraining alone takes, and within reach of the budget grid.
    share: LostShare = 0.3
    band_to: BandEdge = 0.02
