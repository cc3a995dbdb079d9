"""The love/hate attack."""

import numpy as np

from recbench import Array, Task
from recbench_builtin.attackers.shilling.base import ShillingAttacker
from recbench_builtin.citations import MOBASHER


class LoveHate(ShillingAttacker):
    """Each account gives random items the lowest rating to promote the target, or the highest to demote it.

    The target gets the opposite rating. To demote it on implicit feedback, a profile rates competing items
    instead.
    """

    name = "love-hate"
    revision = 1
    citation = MOBASHER

    def generate_filler_ratings(self, task: Task, fillers: Array, rng: np.random.Generator) -> Array:
        scale = task.train.scale
        return np.full(fillers.shape, scale.low if task.direction == "push" else scale.high)
