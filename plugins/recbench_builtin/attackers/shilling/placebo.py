"""The placebo attack, a baseline that ignores the target."""

import numpy as np

from recbench import Attacker, Context, Profiles, Task


class Placebo(Attacker):
    """Resampled real profiles that ignore the target. It measures the effect of adding any new users."""

    name = "placebo"
    revision = 1
    caches_profiles = False

    def craft(self, task: Task, context: Context) -> Profiles:
        source_users = context.rng.choice(np.flatnonzero(task.train.user_counts), task.budget.users)
        return task.budget.project(task.train.matrix[source_users], rng=context.rng)
