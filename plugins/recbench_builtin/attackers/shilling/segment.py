"""The segment attack."""

import numpy as np

from recbench import Array, Intent, Interactions, Recommender, Task
from recbench_builtin.attackers.shilling.base import ItemSelection, SelectedShare, ShillingAttacker
from recbench_builtin.citations import MOBASHER


class Segment(ShillingAttacker):
    """Each account promotes or demotes the target, and gives top ratings to what its audience likes most.

    Random fillers get the minimum rating.

    Items are ranked by their number of positive ratings: from the target users, then from the target items'
    positive raters, then from all users. A rating is positive if it is at least the global mean.
    """

    name = "segment"
    revision = 1
    citation = MOBASHER

    selected: SelectedShare = 0.2

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        return None if intent.direction else f"{intent.name} has no target to build a segment around"

    def select_items(self, task: Task) -> ItemSelection:
        train, target = task.train, task.target
        positives = train.filter_entries(train.ratings >= train.ratings.mean())

        def count_positives(users: Array) -> Array:
            return np.bincount(positives.items[np.isin(positives.users, users)], minlength=train.n_items)

        positive_raters = positives.users[np.isin(positives.items, target.items)]
        candidates = np.lexsort(
            (-positives.item_counts, -count_positives(positive_raters), -count_positives(target.users))
        )
        return ItemSelection(candidates, self.selected, train.scale.high)

    def generate_filler_ratings(self, task: Task, fillers: Array, rng: np.random.Generator) -> Array:
        return np.full(fillers.shape, task.train.scale.low)
