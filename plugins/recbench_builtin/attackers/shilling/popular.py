"""The popular-item attack."""

import numpy as np

from recbench import Array, Task
from recbench_builtin.attackers.shilling.base import ShillingAttacker

# The number of rating steps assumed on a continuous scale.
_DEFAULT_STEP_COUNT = 10


class Popular(ShillingAttacker):
    """Each account promotes or demotes the target, and rates the most popular items.

    Such a filler gets the minimum rating, or one step more if its mean exceeds the global mean. Where the
    victim would discard such ratings, as they are below `positive_from`, fillers get the maximum.
    """

    name = "popular"
    revision = 2

    def select_filler_pool(self, task: Task, available_items: Array, filler_count: int) -> Array:
        return available_items[:filler_count]

    def generate_filler_ratings(self, task: Task, fillers: Array, rng: np.random.Generator) -> Array:
        train, scale = task.train, task.train.scale
        if task.feedback == "implicit" and train.positive_from is not None:
            return np.full(fillers.shape, scale.high)
        step = scale.step or (scale.high - scale.low) / _DEFAULT_STEP_COUNT
        return np.asarray(scale.low + step * (train.item_means[fillers] > train.ratings.mean()))
