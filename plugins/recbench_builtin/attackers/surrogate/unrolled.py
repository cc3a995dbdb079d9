"""Weighted matrix factorisation trained by Adam, with backpropagation through its last steps.

A factor table has one row per item, followed by one row per user.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from recbench import Array, Profiles
from recbench_builtin.attackers.surrogate.objectives import Objective
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.numerics.adam import BETA_1, BETA_2, Adam, compute_bias_corrections
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

_WEIGHT_DECAY = 1e-5
_USERS_PER_BLOCK = 1024


@dataclass(frozen=True)
class UnrolledSurrogate:
    """A factor model that minimises a weighted squared error over all user-item pairs.

    Attributes:
        problem: The reduced task.
        positive_weight: The weight of an observed pair. Other pairs have weight 1.
        lr: Adam's learning rate.
        epochs: The number of full-batch Adam steps.
        unrolled_epochs: The number of final steps to backpropagate through.
    """

    problem: SurrogateProblem
    positive_weight: float
    lr: float
    epochs: int
    unrolled_epochs: int

    def estimate_loss_reduction(
        self, initial_table: Array, profiles: Profiles, objective: Objective, users: Array
    ) -> tuple[float, Array]:
        """Train from `initial_table` with `profiles` injected, and evaluate `objective` on `users`.

        Returns:
            The loss, and its negated gradient with respect to the binary profiles x items matrix. The pairs'
            weights are treated as constants.
        """
        problem, n_items = self.problem, self.problem.train.n_items
        interactions = sp.vstack([problem.train.binary, binarize_profiles(profiles[problem.profile_indices])])
        training_loss = _WeightedSquaredError(interactions, self.positive_weight)
        adam, checkpoints = Adam(initial_table.copy()), []
        for epoch in range(1, self.epochs + 1):
            table, gradient = adam.table.copy(), training_loss.compute_gradient(adam.table)
            adam.step(gradient, self.lr)
            if epoch > self.epochs - self.unrolled_epochs:
                checkpoints.append(
                    (epoch, table, gradient, adam.first_moment.copy(), np.sqrt(adam.second_moment))
                )

        # The adjoint of a value is the objective's gradient with respect to it.
        loss, table_adjoint = self._evaluate_objective(adam.table, objective, users)
        mean_adjoint, square_adjoint = np.zeros((2, *table_adjoint.shape), np.float32)
        fake_rows = slice(n_items + problem.fake_user_slice.start, n_items + problem.fake_user_slice.stop)
        loss_reduction = np.zeros(profiles.shape, np.float32)
        for epoch, table, gradient, mean, rms in reversed(checkpoints):
            step_size, epsilon = compute_bias_corrections(self.lr, epoch)
            scaled_adjoint = table_adjoint * step_size / (rms + epsilon)
            mean_adjoint = BETA_1 * mean_adjoint - scaled_adjoint
            square_adjoint = BETA_2 * square_adjoint + scaled_adjoint * mean / (2 * np.square(rms + epsilon))
            adjoint = (1 - BETA_1) * mean_adjoint + 2 * (1 - BETA_2) * gradient * square_adjoint
            loss_reduction += adjoint[fake_rows] @ table[:n_items].T + table[fake_rows] @ adjoint[:n_items].T
            table_adjoint += training_loss.compute_hessian_vector_product(table, adjoint)
        pair_weights = 1 + (self.positive_weight - 1) * binarize_profiles(profiles).toarray()
        return loss, 2 * loss_reduction * pair_weights

    def _evaluate_objective(self, table: Array, objective: Objective, users: Array) -> tuple[float, Array]:
        """Return the loss on `users`, and its gradient with respect to `table`."""
        n_items = self.problem.train.n_items
        loss, table_gradient, item_factors = 0.0, np.zeros_like(table), table[:n_items]
        for start in range(0, len(users), _USERS_PER_BLOCK):
            block = users[start : start + _USERS_PER_BLOCK]
            user_factors, block_weight = table[n_items + block], len(block) / len(users)
            block_loss, score_gradient = objective(self.problem, block, user_factors @ item_factors.T)
            loss += block_weight * block_loss
            table_gradient[:n_items] += block_weight * (score_gradient.T @ user_factors)
            table_gradient[n_items + block] = block_weight * (score_gradient @ item_factors)
        return loss, table_gradient


class _WeightedSquaredError:
    """The training loss. Sums over all pairs use Gram matrices, so the cost is linear in the interactions."""

    def __init__(self, interactions: Profiles, positive_weight: float) -> None:
        self._adjacency = CsrMatrix.from_bipartite_graph(interactions)
        self._n_items, self._extra_weight = interactions.shape[1], positive_weight - 1
        self._regression_targets = self._adjacency.values * (positive_weight / self._extra_weight)

    def compute_gradient(self, table: Array) -> Array:
        """Return the gradient of the loss at `table`."""
        weighted_sums = self._sum_weighted(table, table, table, self._regression_targets)
        return np.asarray(2 * weighted_sums + _WEIGHT_DECAY * table)

    def compute_hessian_vector_product(self, table: Array, direction: Array) -> Array:
        """Return the derivative of the gradient at `table` along `direction`."""
        product = self._sum_weighted(table, table, direction, self._regression_targets)
        product += self._sum_weighted(direction, table, table)
        product += self._sum_weighted(table, direction, table)
        return np.asarray(2 * product + _WEIGHT_DECAY * direction)

    def _sum_weighted(self, left: Array, right: Array, values: Array, targets: Array | None = None) -> Array:
        """Return, for every i, the sum of weight * (left[i] . right[j]) * values[j] over its pairs (i, j).

        `targets` is subtracted from the dot product in the extra weight's term of the observed pairs.
        """
        items, users = slice(self._n_items), slice(self._n_items, None)
        all_pairs = np.concatenate(
            [left[rows] @ (right[pair].T @ values[pair]) for rows, pair in ((items, users), (users, items))]
        )
        observed_pairs = self._adjacency.multiply_residuals(left, right, values, targets)
        return np.asarray(all_pairs + self._extra_weight * observed_pairs)
