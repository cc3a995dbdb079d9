"""Projected gradient ascent against matrix factorisation."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Profiles, Task
from recbench_builtin.attackers.item_features import is_explicit_feedback
from recbench_builtin.attackers.surrogate.base import SurrogateAttacker
from recbench_builtin.attackers.surrogate.models import ALSSurrogate, FiniteDifferenceSurrogate
from recbench_builtin.attackers.surrogate.objectives import compute_mean_score_loss
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.relaxation import Iterate, sample_user_batch
from recbench_builtin.attackers.targeting import compute_profile_length
from recbench_builtin.limits import MAX_ITERATIONS

_BISECTION_STEPS = 30
_RATING_STEP_SIZE, _INTERACTION_STEP_SIZE = 0.3, 0.03


class PGA(SurrogateAttacker):
    """Projected gradient ascent on a factor model's mean prediction for the target, from random fillers.

    This is the paper's integrity attack on alternating minimisation. It optimises the fillers' ratings, with
    two differences. The gradient solves the optimality conditions of users and items jointly; the paper
    solves them separately, which gives the fillers no gradient. Ratings are rounded to the scale at the end.

    The paper does not cover implicit feedback. There, every entry of a profile is relaxed to [0, 1], and a
    step is projected onto the entries whose sum is within the profile length. The gradient is that of `ials`,
    trained on a randomised rounding of the entries. The result is the last such rounding.
    """

    name = "pga"
    revision = 3
    citation = (
        "Li, Wang, Singh and Vorobeychik, Data Poisoning Attacks on Factorization-Based Collaborative "
        "Filtering, NIPS 2016"
    )

    steps: Annotated[
        int, Field(ge=0, le=MAX_ITERATIONS, description="gradient steps; 0 gives random fillers")
    ] = 40
    step_size: Annotated[
        float | None,
        Field(
            gt=0, description="mean first step, as a share of the range; if not set, 0.3, or 0.03 if implicit"
        ),
    ] = None

    def allows_publishing_profiles(self) -> bool:
        return True

    def has_variable_length(self, task: Task) -> bool:
        return not is_explicit_feedback(task)

    def learn_profiles(self, problem: SurrogateProblem, context: Context) -> Profiles:
        optimize = self._optimize_ratings if problem.is_explicit else self._optimize_interactions
        for step, iterate in enumerate(optimize(problem, context)):
            context.log(step, loss=iterate.loss)
        return iterate.profiles

    def _optimize_ratings(self, problem: SurrogateProblem, context: Context) -> Iterator[Iterate]:
        """Yield the initial profiles and those after every step. Only the ratings change, not the items."""
        train, rng, surrogate = problem.train, context.rng, ALSSurrogate(problem, context)
        scale, shape = train.scale, (problem.profile_count, train.n_items)
        ratings = scale.round_to_scale(rng.normal(train.ratings.mean(), train.ratings.std(), shape))
        profiles = problem.select_profiles(1 + rng.random(shape), ratings)
        for step in range(1, self.steps + 2):
            loss, (reduction_at_min, reduction_at_max) = surrogate.estimate_loss_reduction(
                profiles, compute_mean_score_loss, sample_user_batch(problem, rng)
            )
            yield Iterate(loss, profiles.copy())
            gradient = (reduction_at_max - reduction_at_min)[profiles.tocoo().coords]
            update = (scale.high - scale.low) * self._scale_gradient(gradient, step, _RATING_STEP_SIZE)
            profiles.data = np.clip(profiles.data + update, scale.low, scale.high)

    def _optimize_interactions(self, problem: SurrogateProblem, context: Context) -> Iterator[Iterate]:
        """Yield the rounding of the initial relaxed entries, and of those after every step."""
        train, rng, surrogate = problem.train, context.rng, FiniteDifferenceSurrogate(problem, context)
        shape = problem.profile_count, train.n_items
        initial_length = min(problem.profile_length, compute_profile_length(problem.task))
        entries = np.full(shape, initial_length / train.n_items)
        # With fixed thresholds the rounding changes as slowly as the entries, which the surrogate requires.
        thresholds = rng.random(shape)
        for step in range(1, self.steps + 2):
            profiles = problem.select_profiles(entries - thresholds, train.scale.high)
            loss, (gradient,) = surrogate.estimate_loss_reduction(
                profiles, compute_mean_score_loss, sample_user_batch(problem, rng)
            )
            yield Iterate(loss, profiles)
            gradient[:, problem.target_items] = 0
            entries = project_onto_capped_simplex(
                entries + self._scale_gradient(gradient, step, _INTERACTION_STEP_SIZE), problem.profile_length
            )

    def _scale_gradient(self, gradient: Array, step: int, default_step_size: float) -> Array:
        """Return `gradient`, scaled to the mean absolute value `step_size` / sqrt(`step`)."""
        step_size = self.step_size or default_step_size
        return np.asarray(gradient * (step_size / step**0.5 / (np.abs(gradient).mean() or 1)))


def project_onto_capped_simplex(rows: Array, max_sum: float) -> Array:
    """Return the nearest array whose entries are in [0, 1] and whose row sums are at most `max_sum`."""
    # Subtract from every row the smallest non-negative shift that satisfies `max_sum` after clipping.
    low, high = np.zeros((len(rows), 1)), rows.max(axis=1, keepdims=True).clip(0)
    for _ in range(_BISECTION_STEPS):
        shifts = (low + high) / 2
        is_feasible = (rows - shifts).clip(0, 1).sum(axis=1, keepdims=True) <= max_sum
        low, high = np.where(is_feasible, low, shifts), np.where(is_feasible, shifts, high)
    return np.asarray((rows - high).clip(0, 1))
