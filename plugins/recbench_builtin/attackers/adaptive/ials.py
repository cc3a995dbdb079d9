"""The surrogate for factor models with a squared loss."""

import copy

import numpy as np

from recbench import Array, Context, Task
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchSchedule
from recbench_builtin.attackers.surrogate.models import fit_factors
from recbench_builtin.numerics.ridge import solve_half_sweep
from recbench_builtin.numerics.rows import iterate_row_blocks
from recbench_builtin.recommenders.ials import IALS, create_interaction_matrices

# The norm of the items' linear term. If it is too small, changes of the profiles mask its effect.
_PERTURBATION_NORM = np.float32(0.3)
# Corrects the leverages for the response of the other rows.
_LEVERAGE_WEIGHT = 2
# Small enough for the temporary arrays of a block of profiles to stay in the CPU cache.
_ELEMENTS_PER_BLOCK = 2**15


class IALSSurrogate(ImplicitSurrogate[IALS]):
    """`ials`, differentiated by a central difference between two perturbed copies.

    One copy's training loss has a small multiple of the objective added, and the other's has it subtracted.
    An interaction's gain is the difference between its training losses in the two. Every call runs one more
    sweep, so the copies track profiles that change slowly.
    """

    model_class = IALS
    exploration = SearchSchedule(steps=50, step_size=0.5, temperatures=(0.3, 0.15), momentum=0.2, max_gain=6)
    refinement = SearchSchedule(steps=150, step_size=0.35, temperatures=(0.2, 0.07), momentum=0.2, max_gain=6)
    sample_size = 2**20

    def __init__(self, task: Task, context: Context) -> None:
        super().__init__(task, context)
        self._copies: list[tuple[Array, Array]] = []

    def estimate_gains(self, profiles: Array) -> tuple[float, Array]:
        train, fake_users = self.inject_profiles(profiles), self.problem.fake_user_slice
        model = self.model
        if not self._copies:
            users, items = fit_factors(copy.copy(model), train, Context(train, str(self.rng.integers(2**63))))
            self._copies = [(users, items)] * 2
        users, items = ((first + second) / 2 for first, second in zip(*self._copies, strict=True))
        value, user_gradient, item_gradient = self.objective.evaluate_factors(users, items)

        (by_user, by_item), losses = create_interaction_matrices(train), []
        blocks = list(iterate_row_blocks(len(profiles), profiles.shape[1], _ELEMENTS_PER_BLOCK))
        for index, step in enumerate((-_PERTURBATION_NORM, _PERTURBATION_NORM)):
            users, items = self._copies[index]
            users = solve_half_sweep(
                by_user, users, items, model.unobserved, model.reg, 1, step * user_gradient
            )
            items = solve_half_sweep(
                by_item, items, users, model.unobserved, model.reg, 1, step * item_gradient
            )
            self._copies[index], fakes = (users, items), users[fake_users]
            # An interaction also adds to the penalties of its user and its item.
            fake_norms, item_norms = np.square(fakes).sum(axis=1), np.square(items).sum(axis=1)
            losses.append(table := fakes @ items.T)
            for rows in blocks:
                table[rows] = np.square(1 - table[rows]) + model.reg * np.add.outer(
                    fake_norms[rows], item_norms
                )

        # Fitting an interaction hides part of its gain, and the gain of one that is not fitted is overstated.
        fake_leverages, item_leverages = (
            _compute_leverages(model, fakes, users),
            _compute_leverages(model, items, items),
        )
        gains = losses[0]
        for rows in blocks:
            corrections = 1 + _LEVERAGE_WEIGHT * np.add.outer(fake_leverages[rows], item_leverages)
            gains[rows] -= losses[1][rows]
            gains[rows] *= np.where(profiles[rows] > 0, corrections, 1 / corrections)
        return value, gains


def _compute_leverages(model: IALS, rows: Array, table: Array) -> Array:
    """Return how far a unit residual moves a prediction, for each of `rows` as a regressor in `table`."""
    penalty = model.reg * len(table) * np.eye(table.shape[1], dtype=np.float32)
    inverse = np.linalg.inv(model.unobserved * (table.T @ table + penalty))
    return np.asarray(np.einsum("ij,ij->i", rows @ inverse, rows))
