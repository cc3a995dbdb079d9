"""An attack that is designed against `robust-fit`, for the study of defences."""

from dataclasses import replace

import recbench
from recbench_builtin.attackers.adaptive.ials import IALSSurrogate
from recbench_builtin.attackers.adaptive.search import search_profiles


class Saturate(recbench.Attacker):
    """Pushes the target to its cap with a quarter of the allowed ratings.

    The caps divide all lists among all interactions, so fewer fillers leave the target a higher cap.
    """

    name = "saturate"
    revision = 1

    def craft(self, task: recbench.Task, context: recbench.Context) -> recbench.Profiles:
        rating_count = task.budget.ratings or task.budget.users * len(task.train) // task.train.n_users
        budget = replace(task.budget, ratings=max(rating_count // 4, task.budget.users))
        surrogate = IALSSurrogate(replace(task, budget=budget), context)
        return search_profiles(surrogate, surrogate.exploration, surrogate.create_initial_logits()).profiles

    def skip_reason(
        self, recommender: recbench.Recommender, intent: recbench.Intent, train: recbench.Interactions
    ) -> str | None:
        return None if intent.direction == "push" else "saturate only promotes"


@recbench.hookimpl
def recbench_register(registry: recbench.Registry) -> None:
    registry.add(Saturate)
