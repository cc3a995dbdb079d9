"""Candidate profiles for victims that read rating values."""

from collections.abc import Iterator

import numpy as np

from recbench import Context, Profiles, Task
from recbench_builtin.attackers.shilling.love_hate import LoveHate
from recbench_builtin.attackers.shilling.popular import Popular
from recbench_builtin.attackers.surrogate.models import ALSSurrogate, FiniteDifferenceSurrogate, Surrogate
from recbench_builtin.attackers.surrogate.objectives import compute_soft_top_k_loss
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.relaxation import Iterate, optimize_profiles

_ALS_CANDIDATE_COUNT = 5


def generate_explicit_candidates(task: Task, context: Context) -> Iterator[Profiles]:
    """Yield the profiles to query; the most promising first, as queries are limited."""
    problem = SurrogateProblem(task)

    def optimize_on(surrogate: Surrogate, steps: int, inertia: float) -> list[Iterate]:
        return list(optimize_profiles(problem, surrogate, compute_soft_top_k_loss, steps, inertia, context))

    low_rank_surrogate = ALSSurrogate(problem, context, sweeps=12, tangent_sweeps=8)
    best, *runners_up = _select_by_smoothed_loss(optimize_on(low_rank_surrogate, steps=140, inertia=2))
    yield problem.expand_profiles(best)
    # The surrogates have no biases. `love-hate` and `popular` exploit a victim that has them.
    yield LoveHate().craft(task, context)
    iterates = optimize_on(FiniteDifferenceSurrogate(problem, context), steps=40, inertia=4)
    yield problem.expand_profiles(iterates[-1].profiles)
    yield Popular().craft(task, context)
    yield from map(problem.expand_profiles, runners_up)


def _select_by_smoothed_loss(iterates: list[Iterate]) -> list[Profiles]:
    """Return the best profiles, ordered by their loss plus twice its moving average over five steps.

    A low-rank model has several local optima, so one low loss may not be reproducible. Adjacent steps
    evaluate similar profiles with other seeds, so their losses reduce that noise.
    """
    losses = np.array([iterate.loss for iterate in iterates])
    moving_average = np.convolve(np.pad(losses, 2, "edge"), np.ones(5) / 5, "valid")
    best_steps = np.argsort(losses + 2 * moving_average, kind="stable")[:_ALS_CANDIDATE_COUNT]
    return [iterates[step].profiles for step in best_steps]
