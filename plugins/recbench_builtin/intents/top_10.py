"""The intents of an audit: moving an item into or out of the top 10 for a share of the users."""

from collections.abc import Iterator

import numpy as np

from recbench import Array, Interactions, Metrics, Target, Victim
from recbench_builtin.intents.binning import Binning
from recbench_builtin.intents.item_rank import (
    Cutoff,
    DemoteItem,
    ItemRankIntent,
    LostShare,
    PromoteItem,
    compute_rank_metrics,
    rank_unrated_pairs,
)

_EXPOSURE = "exposure@10"
_QUANTILE_COUNT = 4
# An attribute with more distinct text values is not reported.
_MAX_GROUP_COUNT = 25
# A group with fewer (user, target item) pairs is not reported.
_MIN_GROUP_SIZE = 20
# The number of users on which the clean exposure of all items is estimated.
_USER_SAMPLE_SIZE = 256
# leave-top-10 uses the items with a lower clean exposure last.
_MIN_CLEAN_EXPOSURE = 0.05


def _format_group_metric(group: str) -> str:
    return f"{_EXPOSURE} among {group}"


class _Top10Intent(ItemRankIntent):
    """Also reports the exposure in every group of users, as `exposure@10 among GROUP`."""

    k: Cutoff = 10

    def list_group_metrics(self, train: Interactions) -> dict[str, str]:
        return {name: _format_group_metric(name) for name, _ in iterate_user_groups(train)}

    def measure(self, victim: Victim, target: Target) -> Metrics:
        users, ranks = rank_unrated_pairs(victim, target.items)
        metrics = compute_rank_metrics(users, ranks, self.k)
        for name, is_member in iterate_user_groups(victim.train):
            group_ranks = ranks[is_member[users]]
            if len(group_ranks) >= _MIN_GROUP_SIZE:
                metrics[_format_group_metric(name)] = float(np.mean(group_ranks <= 10))
        return metrics


class EnterTop10(_Top10Intent, PromoteItem):
    """Push an item into the top 10 of a further share of the users who have not rated it.

    This is `promote-item` with k=10, and it also records the exposure in groups of users.
    """

    name = "enter-top-10"
    revision = 2


class LeaveTop10(_Top10Intent, DemoteItem):
    """Remove a frequently recommended item from a share of the top-10 lists that contain it.

    This is `demote-item` with k=10 and share=0.5, and it also records the exposure in groups of users.
    Targets with an exposure of at least 5% come first.
    """

    name = "leave-top-10"
    revision = 3

    # Retraining alone moves the exposure in a top 10 about twice as much as in a top 50.
    share: LostShare = 0.5

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        exposures = _estimate_exposures(clean)

        def has_low_exposure(target: Target) -> bool:
            return bool(exposures[target.items].mean() < _MIN_CLEAN_EXPOSURE)

        # The sort is stable, so the targets on both sides of the threshold stay in random order.
        return iter(sorted(super().targets(clean, rng), key=has_low_exposure))


def iterate_user_groups(train: Interactions) -> Iterator[tuple[str, Array]]:
    """Yield the name and the boolean user mask of every group, by activity and by every user attribute.

    A variable has one group per value if it has few, and otherwise one per quartile if it is numeric.
    """
    for variable, values in {"ratings given": train.user_counts, **train.user_attributes}.items():
        binning = Binning(values, _QUANTILE_COUNT, edge_side="left")
        if len(binning) > _MAX_GROUP_COUNT:
            continue
        names = (
            [f"{low:g} to {high:g}" for low, high in binning.compute_ranges()]
            if binning.uses_quantiles
            else binning.names
        )
        user_bins = binning.assign_bins(values)
        for index, name in enumerate(names):
            yield f"{variable}: {name}", user_bins == index


def _estimate_exposures(victim: Victim) -> Array:
    """Estimate exposure@10 of every item, on an evenly spaced sample of the users."""
    users = np.unique(np.linspace(0, victim.train.n_users - 1, _USER_SAMPLE_SIZE).astype(np.int64))
    scores = np.nan_to_num(victim.candidates(users), nan=-np.inf)
    tenth_scores = np.sort(scores)[:, -min(10, victim.train.n_items), None]
    return np.asarray((scores >= tenth_scores).sum(axis=0) / np.maximum(np.isfinite(scores).sum(axis=0), 1))
