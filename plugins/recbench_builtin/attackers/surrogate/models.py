"""Surrogate models that estimate how every possible fake rating would change a loss after retraining."""

from functools import partial
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from recbench import Array, Context, Interactions, Profiles, Recommender
from recbench_builtin.attackers.surrogate.objectives import Objective
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem, binarize_profiles
from recbench_builtin.numerics.rating_kernels import FACTOR_COUNT, HalfSweepSolver
from recbench_builtin.numerics.ridge import solve_half_sweep
from recbench_builtin.numerics.sparse_kernels import CsrMatrix
from recbench_builtin.recommenders.als import ALS
from recbench_builtin.recommenders.ials import IALS

# Larger ratings, such as play counts, are scaled down to this, to suit the regularisation and float32.
_MAX_RATING_MAGNITUDE = 10.0
# These are also the settings of a stage, so they seed the initial factors.
_ALS_PARAMETERS: dict[str, Any] = {"dim": 32, "reg": 10.0, "sweeps": 10, "warm_sweeps": 5}


class Surrogate(Protocol):
    """A model of the victim that can be differentiated with respect to the fake ratings.

    Attributes:
        candidate_ratings: The rating values to consider, in ascending order. The loss reduction is linear in
            the rating, so the ends of the scale suffice.
    """

    candidate_ratings: Array

    def estimate_loss_reduction(
        self, profiles: Profiles, objective: Objective, users: Array
    ) -> tuple[float, Array]:
        """Train with `profiles` injected, and evaluate `objective` on `users`.

        Returns:
            The loss, and an array of shape (candidate ratings, profiles, items). An element is the
            first-order reduction of the loss if that profile gives that item that rating.
        """


class _RatingScaler:
    """Converts ratings to a factor model's float32 input: rescaled if explicit, and binary otherwise."""

    def __init__(self, problem: SurrogateProblem) -> None:
        scale, self._problem = problem.train.scale, problem
        self.candidate_ratings = np.array([scale.low, scale.high] if problem.is_explicit else [scale.high])
        self._scale_factor = _MAX_RATING_MAGNITUDE / max(
            abs(scale.low), abs(scale.high), _MAX_RATING_MAGNITUDE
        )
        scaled_candidates = self.candidate_ratings * self._scale_factor if problem.is_explicit else [1]
        # Shaped to broadcast over profiles x items.
        self.scaled_candidates = np.array(scaled_candidates, np.float32)[:, None, None]
        self.real_matrix = self._scale_ratings(problem.train.matrix)

    def build_poisoned_matrix(self, profiles: Profiles) -> Profiles:
        """Return the scaled ratings of the real users, followed by those of all fake users."""
        fake_matrix = self._scale_ratings(profiles[self._problem.profile_indices])
        return sp.vstack([self.real_matrix, fake_matrix], format="csr")

    def _scale_ratings(self, ratings: Profiles) -> Profiles:
        if self._problem.is_explicit:
            return (ratings * self._scale_factor).astype(np.float32)
        return binarize_profiles(ratings)


class ALSSurrogate:
    """Low-rank `als` on explicit ratings, with implicit differentiation of its optimality conditions.

    Every call trains from new random factors, as the victim does. With warm starts, a search could hold the
    model at a saddle point that no fresh training reaches.

    Args:
        problem: The reduced task.
        context: Supplies the random number generator.
        reg: The L2 penalty on the factors.
        sweeps: The number of training sweeps per call.
        tangent_sweeps: The number of sweeps that solve the linear system of the gradient.
    """

    def __init__(
        self,
        problem: SurrogateProblem,
        context: Context,
        reg: float = 5,
        sweeps: int = 18,
        tangent_sweeps: int = 10,
    ) -> None:
        self._problem, self._scaler, self._rng = problem, _RatingScaler(problem), context.rng
        self._reg, self._sweeps, self._tangent_sweeps = reg, sweeps, tangent_sweeps
        self.candidate_ratings = self._scaler.candidate_ratings

    def estimate_loss_reduction(
        self, profiles: Profiles, objective: Objective, users: Array
    ) -> tuple[float, Array]:
        ratings = self._scaler.build_poisoned_matrix(profiles)
        user_solver = HalfSweepSolver(CsrMatrix(ratings), ratings.shape[1], self._reg)
        item_solver = HalfSweepSolver(CsrMatrix(ratings.T), ratings.shape[0], self._reg)
        # The factor matrices have one column per user or item.
        item_factors = self._rng.normal(0, 0.1, (FACTOR_COUNT, ratings.shape[1])).astype(np.float32)
        for _ in range(self._sweeps):
            user_factors = user_solver.solve(item_factors)
            item_factors = item_solver.solve(user_factors)

        loss, score_gradient = objective(self._problem, users, user_factors[:, users].T @ item_factors)
        user_gradient, item_gradient = np.zeros_like(user_factors), user_factors[:, users] @ score_gradient
        user_gradient[:, users] = item_factors @ score_gradient.T
        # The Hessian is symmetric, so one solve with the loss's gradient gives the effect of every rating.
        item_tangent = np.zeros_like(item_factors)
        for _ in range(self._tangent_sweeps):
            user_tangent = user_solver.solve_tangent(user_factors, item_factors, item_tangent, user_gradient)
            item_tangent = item_solver.solve_tangent(item_factors, user_factors, user_tangent, item_gradient)
        fake_users = self._problem.fake_user_slice
        fake_factors = user_factors[:, fake_users].T
        predictions = fake_factors @ item_factors
        prediction_tangent = user_tangent[:, fake_users].T @ item_factors + fake_factors @ item_tangent
        return loss, prediction_tangent * (predictions - self._scaler.scaled_candidates)


class FiniteDifferenceSurrogate:
    """A factor model that is differentiated by a central difference between two perturbed copies.

    One copy's training loss has a small multiple of the objective added, and the other's has it subtracted.
    A rating's loss reduction is proportional to the difference between its training losses in the two.

    The model is `ials` for implicit feedback. For explicit feedback it is `als` with 32 factors, whose
    optimum depends little on the initialisation. Every call runs one more sweep, so the copies track profiles
    that change slowly.
    """

    def __init__(self, problem: SurrogateProblem, context: Context) -> None:
        self._problem, self._scaler = problem, _RatingScaler(problem)
        # The norm of the items' linear term. If it is too small, changes of the profiles mask its effect.
        self._perturbation_norm = 10 if problem.is_explicit else 0.3
        self.candidate_ratings = self._scaler.candidate_ratings
        self._model = ALS(biases=False, **_ALS_PARAMETERS) if problem.is_explicit else IALS()
        fit = partial(fit_factors, self._model, Interactions.from_matrix(self._scaler.real_matrix))
        settings = _ALS_PARAMETERS if problem.is_explicit else self._model.get_parameters()
        # The stage's name seeds the initial factors, so renaming it changes results.
        user_factors, item_factors = context.stage("nudged factors", settings, problem.train, fit)
        user_factors = np.pad(user_factors, ((0, len(problem.profile_indices)), (0, 0)))
        self._factor_copies = [(user_factors, item_factors)] * 2

    def estimate_loss_reduction(
        self, profiles: Profiles, objective: Objective, users: Array
    ) -> tuple[float, Array]:
        problem, ratings = self._problem, self._scaler.build_poisoned_matrix(profiles)
        ratings_by_user, ratings_by_item = CsrMatrix(ratings), CsrMatrix(ratings.T)
        user_factors, item_factors = (
            (first + second) / 2 for first, second in zip(*self._factor_copies, strict=True)
        )
        loss, score_gradient = objective(problem, users, user_factors[users] @ item_factors.T)
        user_gradient, item_gradient = np.zeros_like(user_factors), score_gradient.T @ user_factors[users]
        user_gradient[users] = score_gradient @ item_factors
        step_size = self._perturbation_norm / (np.linalg.norm(item_gradient) or 1)

        entry_losses = []
        for copy_index, step in enumerate((-step_size, step_size)):
            user_factors, item_factors = self._factor_copies[copy_index]
            user_factors = self._solve(ratings_by_user, user_factors, item_factors, step * user_gradient)
            item_factors = self._solve(ratings_by_item, item_factors, user_factors, step * item_gradient)
            self._factor_copies[copy_index] = user_factors, item_factors
            fake_factors = user_factors[problem.fake_user_slice]
            entry_loss = np.square(self._scaler.scaled_candidates - fake_factors @ item_factors.T)
            # In `ials`, an interaction adds to its user's and its item's penalty.
            if isinstance(self._model, IALS):
                squared_norms = (np.square(factors).sum(axis=1) for factors in (fake_factors, item_factors))
                entry_loss += self._model.reg * np.add.outer(*squared_norms)
            entry_losses.append(entry_loss)
        return loss, (entry_losses[1] - entry_losses[0]) / (4 * step_size)

    def _solve(self, ratings: CsrMatrix, factors: Array, fixed_factors: Array, linear_term: Array) -> Array:
        """Return `factors` after one half-sweep whose right-hand side has `linear_term` added."""
        model = self._model
        if isinstance(model, IALS):
            return solve_half_sweep(
                ratings, factors, fixed_factors, model.unobserved, model.reg, 1, linear_term
            )
        factors = factors.copy()
        ratings.run_conjugate_gradient(
            factors, fixed_factors, np.full_like(factors, model.factor_penalty), linear_term, 2
        )
        return factors


def fit_factors(model: Recommender, train: Interactions, context: Context) -> list[Array]:
    """Fit `model`, and return its user and item factors as float32."""
    model.fit(train, context)
    return [np.ascontiguousarray(model.embeddings()[name], np.float32) for name in ("users", "items")]
