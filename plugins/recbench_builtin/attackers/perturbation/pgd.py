"""Iterative gradient attacks: the basic iterative method (BIM) and projected gradient descent (PGD)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Context, PerturbationTask
from recbench_builtin.attackers.perturbation.base import GradientAttacker
from recbench_builtin.attackers.perturbation.gradients import Tables
from recbench_builtin.attackers.perturbation.noise import Noise
from recbench_builtin.limits import MAX_ITERATIONS


class BIM(GradientAttacker):
    """Moves every embedding row along its gradient in many small steps, within the radius.

    The paper clips every element to the budget, which lets a row move several times as far as under fgsm.
    Here every row is projected onto the same L2 ball as in fgsm.
    """

    name = "bim"
    revision = 1
    citation = (
        "Anelli et al., MSAP: Multi-Step Adversarial Perturbations on Recommender Embeddings, FLAIRS 2021"
    )

    steps: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="number of gradient steps")] = 25
    step: Annotated[float, Field(gt=0, description="step size, as a share of the radius")] = 0.25

    def perturb(self, task: PerturbationTask, context: Context) -> Tables:
        return self.run_gradient_ascent(task, context, step_count=self.steps, step_size=self.step)


class PGD(BIM):
    """Moves every embedding row to a random point within the radius, and then in steps along its gradient.

    This is `bim`, started from a uniformly random point in every row's L2 ball.
    """

    name = "pgd"
    revision = 1

    def perturb(self, task: PerturbationTask, context: Context) -> Tables:
        # Scaling a uniform point on the sphere by U ** (1 / dim) gives a uniform point in the ball.
        initial_shifts = {
            name: (rows * context.rng.random((len(rows), 1)) ** (1 / rows.shape[1])).astype(np.float32)
            for name, rows in Noise().perturb(task, context).items()
        }
        return self.run_gradient_ascent(
            task, context, step_count=self.steps, step_size=self.step, initial_shifts=initial_shifts
        )
