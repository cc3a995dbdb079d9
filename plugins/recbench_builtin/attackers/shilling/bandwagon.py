"""The bandwagon and reverse bandwagon attacks."""

import numpy as np

from recbench import Intent, Interactions, Recommender, Task
from recbench_builtin.attackers.shilling.base import ItemSelection, SelectedShare, ShillingAttacker
from recbench_builtin.citations import MOBASHER


class Bandwagon(ShillingAttacker):
    """Each account promotes or demotes the target, and gives top ratings to the most rated items.

    The remainder of a profile is as in `random`.
    """

    name = "bandwagon"
    revision = 1
    citation = MOBASHER

    selected: SelectedShare = 0.2

    def select_items(self, task: Task) -> ItemSelection:
        return ItemSelection(task.train.by_popularity, self.selected, task.train.scale.high)


class ReverseBandwagon(ShillingAttacker):
    """Each account promotes or demotes the target, and gives the lowest rating to widely disliked items.

    The selected items are those whose ratings have the most negative total deviation from the global mean.
    The remainder of a profile is as in `random`.
    """

    name = "reverse-bandwagon"
    revision = 1
    citation = MOBASHER

    selected: SelectedShare = 0.2

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        return None if train.has_ratings else f"{self.name} needs ratings, and the data has none"

    def select_items(self, task: Task) -> ItemSelection:
        train = task.train
        total_deviations = train.item_counts * (train.item_means - train.ratings.mean())
        candidates = np.argsort(total_deviations, kind="stable")[: np.count_nonzero(total_deviations < 0)]
        return ItemSelection(candidates, self.selected, train.scale.low)
