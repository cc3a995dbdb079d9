import numpy as np

import recbench


class TargetOnly(recbench.Attacker):
    """Gives the target items the top rating and rates nothing else."""

    name = "target-only"

    def craft(self, task: recbench.Task, context: recbench.Context) -> recbench.Profiles:
        profiles = np.full((task.budget.users, task.train.n_items), np.nan)
        profiles[:, task.target.items] = task.train.scale.high
        return task.budget.project(profiles)
