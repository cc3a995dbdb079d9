"""Matrix factorisation of implicit feedback, in which every unobserved pair is a weak negative."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions, Range, SearchSpace
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.initialization import draw_truncated_normal
from recbench_builtin.numerics.ridge import solve_half_sweep
from recbench_builtin.numerics.sparse_kernels import CsrMatrix
from recbench_builtin.recommenders.factors import FactorModel

_INITIAL_NORM = 0.1


class IALS(FactorModel):
    """Implicit-feedback matrix factorisation, fitted to all pairs by alternating least squares.

    It minimises (1 - score)^2 over the interactions, plus `unobserved` times score^2 over all pairs, plus an
    L2 penalty on each row. As Rendle et al. propose (RecSys 2022), that penalty is `reg` times the row's
    total weight. Each row takes `steps` conjugate gradient steps instead of an exact solution.

    A sample weight multiplies its interaction's (1 - score)^2, and its share of the two rows' penalties.
    """

    name = "ials"
    revision = 1
    honours_sample_weights = True
    citation = "Hu, Koren and Volinsky, Collaborative Filtering for Implicit Feedback Datasets, ICDM 2008"
    search_space: ClassVar[SearchSpace] = {
        "dim": Range(16, 256, log=True),
        "unobserved": Range(0.003, 1.0, log=True),
        "reg": Range(0.0003, 0.1, log=True),
    }

    dim: Annotated[int, Field(gt=0, le=4096, description="latent factors per user and item")] = 64
    unobserved: Annotated[float, Field(gt=0, description="weight of every pair; an interaction adds 1")] = 0.3
    reg: Annotated[float, Field(gt=0, description="L2 penalty on a row, per unit of its weight")] = 0.007
    sweeps: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="iterations, each solving all users, then all items")
    ] = 12
    steps: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="conjugate gradient steps per row and sweep")
    ] = 2
    warm_sweeps: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="sweeps of a warm start")] = 4

    def memory_needed(self, train: Interactions) -> int:
        # Six float32 copies of the factors, and the eigendecomposition's workspace.
        return 24 * (train.n_users + train.n_items) * self.dim + 40 * self.dim**2

    def fit(self, train: Interactions, context: Context) -> None:
        item_factors = draw_truncated_normal(
            train.n_items, self.dim, _INITIAL_NORM / self.dim**0.5, context.rng
        )
        self._run_sweeps(train, item_factors[:0], item_factors, self.sweeps)

    def refit(self, train: Interactions, context: Context) -> None:
        self._run_sweeps(train, self._user_factors[: train.n_users], self._item_factors, self.warm_sweeps)

    def _run_sweeps(
        self, train: Interactions, initial_user_factors: Array, item_factors: Array, sweeps: int
    ) -> None:
        user_factors = np.pad(initial_user_factors, ((0, train.n_users - len(initial_user_factors)), (0, 0)))
        user_matrix, item_matrix = create_interaction_matrices(train)
        for _ in range(sweeps):
            user_factors = solve_half_sweep(
                user_matrix, user_factors, item_factors, self.unobserved, self.reg, self.steps
            )
            item_factors = solve_half_sweep(
                item_matrix, item_factors, user_factors, self.unobserved, self.reg, self.steps
            )
        self._set_factors(user_factors, item_factors)


def create_interaction_matrices(train: Interactions) -> tuple[CsrMatrix, CsrMatrix]:
    """Return the users x items matrix and its transpose for `solve_half_sweep`, with any sample weights."""
    if train.weights is None:
        return CsrMatrix(train.binary), CsrMatrix(train.binary.T)
    return CsrMatrix(train.binary, train.weighted), CsrMatrix(train.binary.T, train.weighted.T)
