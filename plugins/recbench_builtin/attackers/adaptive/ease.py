"""The surrogate for linear autoencoders."""

from functools import cache

import numpy as np

from recbench import Array, Context, Task
from recbench_builtin.attackers.adaptive.margin import compute_pair_products
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate, SearchSchedule
from recbench_builtin.numerics.ridge import RidgeInverse
from recbench_builtin.numerics.sample_weights import create_root_weight_matrix
from recbench_builtin.numerics.sparse_kernels import CsrMatrix
from recbench_builtin.recommenders.ease import EASE


class EASESurrogate(ImplicitSurrogate[EASE]):
    """`ease`, with the fake users as a low-rank update of its inverse Gram matrix P. The gradient is exact.

    An unrated item's score is its element of `-X P / diag(P)`.
    """

    model_class = EASE
    exploration = SearchSchedule(steps=30, step_size=0.35, temperatures=(0.25, 0.08), momentum=0.6)
    refinement = SearchSchedule(steps=90, step_size=0.2, temperatures=(0.12, 0.04), momentum=0.7)
    is_exact = True
    # The inverse is dense.
    max_items = 4096

    def __init__(self, task: Task, context: Context) -> None:
        super().__init__(task, context)
        train, reg = self.problem.train, self.model.reg
        self._clean_inverse = context.stage(
            "ease inverse", {"reg": reg}, train, lambda _: RidgeInverse(create_root_weight_matrix(train), reg)
        )
        self._users = np.empty(0, int)

    def estimate_gains(self, profiles: Array) -> tuple[float, Array]:
        # By the Woodbury identity, the poisoned inverse is the clean one minus `left @ right.T`.
        left = self._clean_inverse.multiply(np.ascontiguousarray(profiles.T))
        right = left @ np.linalg.inv(np.diag(1 / self.repeat_counts) + profiles @ left)
        diagonal = self._clean_inverse.diagonal - np.einsum("ij,ij->i", left, right)

        @cache  # the objective selects the users before the first call
        def project_users() -> Array:
            return self._user_rows.multiply_dense(right)

        def score_items(users: Array) -> Array:
            self._load_users(users)
            scores = project_users() @ left.T - self._clean_products
            return np.asarray(scores / diagonal)

        def score_pairs(users: Array, items: Array) -> Array:
            updates = compute_pair_products(project_users(), left, items)
            return np.asarray(
                (updates - np.take_along_axis(self._clean_products, items, 1)) / diagonal[items]
            )

        evaluation = self.objective.evaluate(score_items, score_pairs)
        gradient, scores = evaluation.gradient, score_pairs(self._users, self.objective.items)
        diagonal_gradient = np.bincount(gradient.indices, gradient.data * scores.ravel(), len(diagonal))
        scaled_right = right / diagonal[:, None]
        # With H the gradient for the poisoned inverse, this is -(H + H') @ right.
        projected_gradient = (
            2 * scaled_right * diagonal_gradient[:, None].astype(np.float32)
            + gradient.T @ project_users() / diagonal[:, None]
            + self._user_columns.multiply_dense(gradient @ scaled_right)
        )
        gains = self._clean_inverse.multiply(projected_gradient) - right @ (left.T @ projected_gradient)
        return evaluation.value, np.ascontiguousarray(gains.T)

    def _load_users(self, users: Array) -> None:
        """Keep the rows `users` of X, and of X P for the clean P."""
        if not np.array_equal(users, self._users):
            rows = self.real_matrix[users]
            self._users, self._user_rows, self._user_columns = users, CsrMatrix(rows), CsrMatrix(rows.T)
            inverse, is_weighted = self._clean_inverse, self.problem.train.weights is not None
            products = inverse.project_matrix(rows) if is_weighted else inverse.project_rows(users)
            self._clean_products = np.ascontiguousarray(products)
