"""The average attack, and its average-over-popular variant."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Task
from recbench_builtin.attackers.shilling.base import ShillingAttacker
from recbench_builtin.attackers.targeting import compute_item_rating_stds
from recbench_builtin.citations import LAM_RIEDL


class Average(ShillingAttacker):
    """Each account promotes or demotes the target, and gives typical ratings to random items.

    A rating is drawn from a normal distribution with its item's mean and standard deviation.
    """

    name = "average"
    revision = 1
    citation = LAM_RIEDL

    def generate_filler_ratings(self, task: Task, fillers: Array, rng: np.random.Generator) -> Array:
        train = task.train
        item_stds = np.where(train.item_counts > 0, compute_item_rating_stds(train), train.ratings.std())
        return np.asarray(rng.normal(train.item_means[fillers], item_stds[fillers]))


class AverageOverPopular(Average):
    """Each account promotes or demotes the target, and gives typical ratings to random popular items."""

    name = "average-over-popular"
    revision = 1

    top: Annotated[float, Field(gt=0, le=1, description="share of the catalogue to use as fillers")] = 0.2

    def select_filler_pool(self, task: Task, available_items: Array, filler_count: int) -> Array:
        popular_items = task.train.by_popularity[: math.ceil(self.top * task.train.n_items)]
        return np.asarray(available_items[np.isin(available_items, popular_items)])
