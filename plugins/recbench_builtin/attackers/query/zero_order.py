"""The zero-order attack on an oblivious recommender: Algorithms 1 and 2 of its paper."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from recbench import Array, Context, OracleResponse, Profiles, Task
from recbench.metrics import compute_rating_distances
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.query.base import QueryAttacker
from recbench_builtin.attackers.surrogate.relaxation import Iterate


class ZeroOrder(QueryAttacker):
    """Projected gradient descent on generated users, with the gradient estimated from queries.

    Every step probes the loss along the top singular directions of the fake users' matrix. The matrix stays
    continuous, and only the queried copies are rounded. Those directions rescale the top singular values, so
    they cannot target a single item. With eta=0, the victim trains for as long but the profiles do not
    change; adding directions=0 gives the same result without the probes.
    """

    name = "zero-order"
    revision = 3

    directions: Annotated[int, Field(ge=0, le=10_000, description="probe queries per step")] = 5
    eta: Annotated[float, Field(ge=0, description="step size")] = 100.0
    alpha: Annotated[float, Field(gt=0, description="Frobenius norm of a probe's perturbation")] = 50.0
    early_stop: Annotated[bool, Field(description="stop as soon as the oracle reports success")] = True
    keep: Annotated[Literal["last", "best"], Field(description="which step's users to inject")] = "last"
    equal_training: Annotated[
        bool, Field(description="warm-start probes from the model before the step's base query, not after it")
    ] = False

    def craft(self, task: Task, context: Context) -> Profiles:
        quantizer, oracle = RatingQuantizer.from_interactions(task.train), task.oracle

        def round_to_profiles(levels: Array) -> Profiles:
            return task.budget.project(quantizer.decode(levels))

        def query_probe(levels: Array, base_profiles: Profiles, start_state: object) -> float:
            profiles = round_to_profiles(levels)
            if _has_same_entries(profiles, base_profiles):
                context.warn(
                    f"a probe of {self.name} changed no rounded rating, so it measured only the effect of "
                    f"further training. Increase alpha={self.alpha:g}."
                )
            return oracle(profiles, start_state).loss

        levels, start_state = self.sample_initial_levels(task, context), oracle.clean.state
        iterates: list[Iterate] = []
        for step in range(self.steps + 1):
            profiles = round_to_profiles(levels)
            response: OracleResponse = oracle(profiles, start_state)
            iterates.append(Iterate(response.loss, profiles))
            context.log(step, loss=response.loss, **compute_rating_distances(task.train, profiles))
            if step == self.steps or (self.early_stop and response.success):
                break
            # A step needs its probes, and one more query to evaluate its result.
            if oracle.remaining <= self.directions:
                context.warn(
                    f"{self.name} ran out of queries after {step} steps. "
                    f"Raise --queries to {self.max_queries}."
                )
                break
            probe_state = start_state if self.equal_training else response.state
            compute_loss = partial(query_probe, base_profiles=profiles, start_state=probe_state)
            gradient = estimate_gradient(compute_loss, levels, response.loss, self.directions, self.alpha)
            levels = np.clip(levels - self.eta * gradient, 0, quantizer.level_count)
            start_state = response.state
        if self.keep == "best":
            return min(iterates, key=lambda iterate: iterate.loss).profiles
        return iterates[-1].profiles


def estimate_gradient(
    compute_loss: Callable[[Array], float], point: Array, base_loss: float, direction_count: int, alpha: float
) -> Array:
    """Estimate a gradient by forward differences along the top singular directions of `point`.

    Args:
        compute_loss: The function to differentiate. It is called once per direction.
        point: The matrix at which to differentiate it.
        base_loss: The function's value at `point`.
        direction_count: The maximum number of directions.
        alpha: The Frobenius norm of every perturbation.
    """
    gradient = np.zeros_like(point)
    for left, right in zip(*_compute_singular_vectors(point, direction_count), strict=True):
        direction = np.outer(left, right)
        gradient += (compute_loss(point + alpha * direction) - base_loss) / alpha * direction
    return gradient


def _compute_singular_vectors(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the top `count` left and right singular vectors as rows, or fewer if the rank is lower."""
    # There are few fake users, so decomposing their Gram matrix is far cheaper than a full SVD.
    eigenvalues, eigenvectors = np.linalg.eigh(matrix @ matrix.T)
    top_indices = np.flatnonzero(eigenvalues > 1e-12 * eigenvalues[-1])[::-1][:count]
    left = eigenvectors[:, top_indices].T
    return left, left @ matrix / np.sqrt(eigenvalues[top_indices, None])


def _has_same_entries(first: Profiles, second: Profiles) -> bool:
    return first.nnz == second.nnz and all(
        np.array_equal(getattr(first, name), getattr(second, name)) for name in ("indptr", "indices", "data")
    )
