"""Optimisation of discrete profiles through continuous selection scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recbench import Array, Context, Profiles
from recbench_builtin.attackers.surrogate.models import Surrogate
from recbench_builtin.attackers.surrogate.objectives import Objective
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem

_USERS_PER_STEP = 192
# In standard deviations of a step's loss reductions. Linear estimates overstate the largest reductions.
_MAX_UPDATE = 3.0
# The share of the latest update that item selection ignores, which damps oscillation.
_DAMPING = 0.5


class Iterate(NamedTuple):
    """The profiles of one optimisation step, and their loss on a surrogate or an oracle."""

    loss: float
    profiles: Profiles


def optimize_profiles(
    problem: SurrogateProblem,
    surrogate: Surrogate,
    objective: Objective,
    steps: int,
    inertia: float,
    context: Context,
) -> Iterator[Iterate]:
    """Minimise `objective` by accumulating every entry's estimated loss reduction in a selection score.

    A step rates the items with the highest selection scores, which initially are popular items. The surrogate
    only receives valid profiles, so there is no final rounding that could degrade them.

    Args:
        problem: The reduced task.
        surrogate: Estimates the loss reductions.
        objective: The loss to minimise.
        steps: The number of iterates to yield.
        inertia: The scale of the initial scores. A higher value keeps the initial items for longer.
        context: Supplies the random number generator.

    Yields:
        Every step's profiles, with their loss on a sample of `problem.evaluated_users`.
    """
    rng, candidate_ratings = context.rng, surrogate.candidate_ratings
    shape = len(candidate_ratings), problem.profile_count, problem.train.n_items
    noisy_popularity = np.log1p(problem.train.item_counts) + rng.gumbel(0, 0.5, shape)
    selection_scores = (inertia * (noisy_popularity - np.quantile(noisy_popularity, 0.9))).astype(np.float32)
    update = np.zeros_like(selection_scores)
    for _ in range(steps):
        damped_scores = selection_scores - _DAMPING * update
        ratings = np.where(damped_scores[0] > damped_scores[-1], candidate_ratings[0], candidate_ratings[-1])
        profiles = problem.select_profiles(damped_scores.max(axis=0), ratings)
        users = sample_user_batch(problem, rng)
        loss, loss_reduction = surrogate.estimate_loss_reduction(profiles, objective, users)
        yield Iterate(loss, profiles)
        loss_reduction[:, :, problem.target_items] = 0
        update = (loss_reduction / (loss_reduction.std() or 1)).clip(-_MAX_UPDATE, _MAX_UPDATE)
        selection_scores += update


def sample_user_batch(problem: SurrogateProblem, rng: np.random.Generator) -> Array:
    """Draw one step's minibatch from `problem.evaluated_users`, without replacement."""
    return problem.sample_evaluated_users(_USERS_PER_STEP, rng)
