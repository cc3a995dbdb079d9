"""Matrix factorisation of explicit ratings."""

import copy
import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from recbench import Array, Context, InputError, Interactions, Profiles, Range, SearchSpace
from recbench_builtin.limits import MAX_ITERATIONS
from recbench_builtin.numerics.als_kernels import RidgeSolver
from recbench_builtin.numerics.sample_weights import sum_item_weights, sum_user_weights
from recbench_builtin.numerics.simd import VECTOR_BYTES
from recbench_builtin.recommenders.factors import FactorModel

_INITIAL_SCALE = 0.1
_DEFAULT_REG_WITH_BIASES, _DEFAULT_REG_WITHOUT_BIASES = 10.0, 5.0
_BIAS_SWEEPS = 5
_MIN_BIAS_PENALTY = 0.5
# Up to this condition number, float32 keeps about four digits of a solution.
_MAX_FLOAT32_CONDITION_NUMBER = 5000
# Up to this mean rating, in standard deviations, float32 keeps five digits of a score's deviation from it.
_MAX_FLOAT32_MEAN = 50


class ALS(FactorModel):
    """Predicts ratings by biases and a dot product of factors, fitted by alternating least squares.

    It standardises the ratings, so that the penalties mean the same on every scale. It fits a bias for each
    user and item with the penalty `bias_reg`, and then the factors to the residuals with the penalty `reg`.
    The last column of each embedding table is the bias. The defaults were chosen on validation data.

    With `biases=false` it is the model of Adversarial Attacks on an Oblivious Recommender: factors alone,
    fitted to the raw ratings. Predictions are never clipped to the scale.

    A sample weight multiplies its rating's squared error, and its share of the mean and the variance.
    """

    name = "als"
    revision = 2
    predicts_ratings = True
    honours_sample_weights = True
    search_space: ClassVar[SearchSpace] = {
        "dim": Range(1, 64, log=True),
        "reg": Range(1.0, 100.0, log=True),
        "bias_reg": Range(0.5, 200.0, log=True),
    }

    dim: Annotated[int, Field(gt=0, le=4096, description="latent factors per user and item")] = 4
    reg: Annotated[
        float | None,
        Field(gt=0, description="L2 penalty on the factors; if not set, 10, or 5 with biases=false"),
    ] = None
    biases: Annotated[bool, Field(description="standardise the ratings, and fit biases first")] = True
    bias_reg: Annotated[
        float | None, Field(gt=0, description="L2 penalty on the biases; estimated from the data if not set")
    ] = None
    sweeps: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="iterations, each solving all users, then all items")
    ] = 60
    warm_sweeps: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="sweeps of a warm start")] = 5

    @property
    def factor_penalty(self) -> float:
        """`reg`, or its default if it is not set."""
        return self.reg or (_DEFAULT_REG_WITH_BIASES if self.biases else _DEFAULT_REG_WITHOUT_BIASES)

    def memory_needed(self, train: Interactions) -> int:
        # Four float64 copies of the factors, and two solvers with two dim x dim arrays of SIMD vectors each.
        return 32 * (train.n_users + train.n_items) * self.dim + 4 * VECTOR_BYTES * self.dim**2

    def fit(self, train: Interactions, context: Context) -> None:
        self._train(train, context.rng.normal(0, _INITIAL_SCALE, (train.n_items, self.dim)), self.sweeps)

    def refit(self, train: Interactions, context: Context) -> None:
        if train.n_items != len(self._item_factors):
            raise InputError(
                f"{self.name} was fitted to {len(self._item_factors)} items, but train.n_items is "
                f"{train.n_items}. Fit it from scratch."
            )
        self._train(train, self._item_factors[:, : self.dim], self.warm_sweeps)

    def embeddings(self) -> Mapping[str, Array]:
        return self._tables

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        model = copy.copy(self)
        model._set_tables(tables["users"], tables["items"])
        return model

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        gradients = super().score_gradients(users, items, weights)
        if not self.biases:
            return gradients
        # The chain rule for `_set_tables`.
        return {
            "users": self._rating_std * gradients["users"][:, :-1],
            "items": np.delete(gradients["items"], self.dim, axis=1),
        }

    def _set_tables(self, user_table: Array, item_table: Array) -> None:
        """Set the embeddings, and the factors whose dot products are the predicted ratings."""
        self._tables = {"users": user_table, "items": item_table}
        if self.biases:
            # A prediction is [std p, mean + std b_user, std] . [q, 1, b_item].
            user_table = self._rating_std * np.insert(user_table, self.dim + 1, 1, axis=1)
            user_table[:, self.dim] += self._rating_mean
            item_table = np.insert(item_table, self.dim, 1, axis=1)
        self._set_factors(user_table, item_table)

    def _train(self, train: Interactions, item_factors: Array, sweeps: int) -> None:
        if not self.biases:
            dtype = self._select_dtype(train, max(abs(train.scale.low), abs(train.scale.high)))
            self._set_tables(*self._run_sweeps(train, train.matrix.astype(dtype), item_factors, sweeps))
            return
        self._rating_mean = float(np.average(train.ratings, weights=train.weights))
        deviations = train.ratings - self._rating_mean
        # The rounding error of a weighted mean must not pass for the deviation of equal ratings.
        variance = np.average(deviations**2, weights=train.weights) if np.ptp(deviations) else 0
        self._rating_std = math.sqrt(variance) or 1.0
        z_scores = deviations / self._rating_std
        user_biases, item_biases = _fit_biases(train, z_scores, self.bias_reg)
        has_large_mean = abs(self._rating_mean) > _MAX_FLOAT32_MEAN * self._rating_std
        dtype = np.float64 if has_large_mean else self._select_dtype(train, 1)
        residuals = train.matrix
        residuals.data = (z_scores - user_biases[train.users] - item_biases[train.items]).astype(dtype)
        user_factors, item_factors = self._run_sweeps(train, residuals, item_factors, sweeps)
        self._set_tables(
            np.insert(user_factors, self.dim, user_biases, axis=1),
            np.insert(item_factors, self.dim, item_biases, axis=1),
        )

    def _run_sweeps(
        self, train: Interactions, targets: Profiles, item_factors: Array, sweeps: int
    ) -> tuple[Array, Array]:
        """Return the user and item factors for the stored entries of `targets`, in its dtype."""
        reg, weights = self.factor_penalty, None if train.weights is None else train.weighted
        user_solver = RidgeSolver(targets, self.dim, reg, weights)
        item_solver = RidgeSolver(
            targets.T.tocsr(), self.dim, reg, None if weights is None else weights.T.tocsr()
        )
        for _ in range(sweeps):
            user_factors = user_solver.solve(item_factors)
            item_factors = item_solver.solve(user_factors)
        if not (np.isfinite(user_factors).all() and np.isfinite(item_factors).all()):
            raise InputError(f"{self.name}: reg={reg:g} leaves the equations singular. Raise reg.")
        return user_factors, item_factors

    def _select_dtype(self, train: Interactions, target_magnitude: float) -> type[np.floating]:
        """Return float32, which is twice as fast, if the penalty keeps the equations well conditioned."""
        # A Gram matrix sums one outer product per rating, each about as large as a regression target.
        max_total_weight = max(sum_user_weights(train).max(), sum_item_weights(train).max())
        condition_number = max_total_weight * target_magnitude / self.factor_penalty
        return np.float32 if condition_number <= _MAX_FLOAT32_CONDITION_NUMBER else np.float64


def _fit_biases(train: Interactions, targets: Array, reg: float | None) -> tuple[Array, Array]:
    """Return the user and item biases whose sums approximate the entries' `targets`, by ridge regression."""
    target_matrix, weights = train.matrix, train.weighted
    target_matrix.data = targets if train.weights is None else targets * train.weights
    user_sums, item_sums = target_matrix.sum(axis=1), target_matrix.sum(axis=0)
    user_weights = user_squares = sum_user_weights(train)
    item_weights = item_squares = sum_item_weights(train)
    if train.weights is not None:
        user_squares, item_squares = weights.power(2).sum(axis=1), weights.power(2).sum(axis=0)
    user_reg = reg or _estimate_bias_penalty(user_sums, user_weights, user_squares)
    item_reg = reg or _estimate_bias_penalty(item_sums, item_weights, item_squares)
    user_biases = np.zeros(train.n_users)
    for _ in range(_BIAS_SWEEPS):
        item_biases = (item_sums - weights.T @ user_biases) / (item_weights + item_reg)
        user_biases = (user_sums - weights @ item_biases) / (user_weights + user_reg)
    return user_biases, item_biases


def _estimate_bias_penalty(sums: Array, weights: Array, squared_weights: Array) -> float:
    """Return the variance within groups over that between them, by a one-way analysis of variance.

    The variance between groups is lowered by two standard errors. If none is left, the penalty is infinite,
    so that biases which the data cannot tell from noise do not make the model worse than the global mean.

    Args:
        sums: For each user or item, the weighted sum of its standardised ratings.
        weights: The sum of its ratings' sample weights, which without weights is their number.
        squared_weights: The sum of their squares.
    """
    # In units of `unit_weight`, the weights sum to the effective sample size, and a group whose weights tend
    # to 0 adds no degree of freedom.
    unit_weight, has_ratings = float(squared_weights.sum() / weights.sum()), weights > 0
    sums, counts = sums[has_ratings] / unit_weight, weights[has_ratings] / unit_weight
    group_count = np.sum(squared_weights[has_ratings] / weights[has_ratings]) / unit_weight
    total_count = counts.sum()
    between_dof, within_dof = group_count - 1, total_count - group_count
    if min(between_dof, within_dof) < 1:
        return math.inf
    between_squares = np.sum(sums**2 / counts)
    within_variance = max(total_count - between_squares, 0) / within_dof
    noise_level = within_variance * (1 + 2 * math.sqrt(2 / between_dof + 2 / within_dof))
    group_size = (total_count - counts @ counts / total_count) / between_dof
    between_variance = (between_squares / between_dof - noise_level) / group_size
    if between_variance <= 0:
        return math.inf
    return unit_weight * max(float(within_variance / between_variance), _MIN_BIAS_PENALTY)
