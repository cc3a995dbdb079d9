"""An adjacent-category logit model, with latent factors, of the level that a user gives a rated item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from recbench import Array, Profiles
from recbench_builtin.numerics.newton import compute_newton_steps

_FACTOR_COUNT = 6
_SWEEPS = 16
_FACTOR_PENALTY = 6.0
_USER_BIAS_PENALTY = 1.0
_ITEM_BIAS_PENALTY = 0.05  # small, so that a rare item mostly gets the levels that it has in the data
_ITEM_MEAN_PSEUDO_COUNT = 5


@dataclass(frozen=True, eq=False)
class RatingModel:
    """A model in which a level's logit is item bias + user bias + standardised level * affinity.

    The affinity is the dot product of the user's and the item's factors. A user's latent features are one
    bias per level, followed by the user's factors.

    Attributes:
        standardized_levels: The z-score of every level.
        item_biases: A levels x items array.
        item_factors: One row per item. Column 0 is fixed at the item's mean standardised level.
    """

    standardized_levels: Array
    item_biases: Array
    item_factors: Array

    @classmethod
    def fit(cls, levels: Profiles, level_count: int, rng: np.random.Generator) -> tuple[Self, Array]:
        """Fit the model to a sparse matrix of levels. Return it and the users' latent features."""
        n_users, n_items = levels.shape
        users, items = np.repeat(np.arange(n_users), np.diff(levels.indptr)), levels.indices
        all_levels = np.arange(1, level_count + 1)
        one_hot_levels = (all_levels[:, None] == levels.data).astype(np.float32)
        z_scores = ((all_levels - levels.data.mean()) / (levels.data.std() or 1)).astype(np.float32)
        observed_z_scores = z_scores @ one_hot_levels
        global_biases = np.log(one_hot_levels.mean(axis=1, keepdims=True) + 1e-9)

        smoothed_counts = np.bincount(items, minlength=n_items) + _ITEM_MEAN_PSEUDO_COUNT
        item_means = np.bincount(items, observed_z_scores, n_items) / smoothed_counts
        random_factors = rng.normal(0, 0.1, (n_items, _FACTOR_COUNT))
        item_factors = np.column_stack([item_means, random_factors]).astype(np.float32)
        user_factors = np.zeros((n_users, 1 + _FACTOR_COUNT), np.float32)
        user_biases = np.zeros((level_count, n_users), np.float32)
        item_biases = np.zeros((level_count, n_items), np.float32)
        penalties = np.array([_USER_BIAS_PENALTY] + [_FACTOR_PENALTY] * _FACTOR_COUNT)

        def compute_probabilities() -> Array:
            """Return the levels x ratings probabilities under the current parameters."""
            affinities = np.einsum(
                "ij,ij->i", user_factors.take(users, axis=0), item_factors.take(items, axis=0)
            )
            logits = global_biases + user_biases.take(users, axis=1) + item_biases.take(items, axis=1)
            return np.asarray(softmax(logits + np.outer(z_scores, affinities), axis=0))

        def compute_residuals_and_variances() -> list[Profiles]:
            mean, mean_square = np.stack([z_scores, z_scores**2]) @ compute_probabilities()
            moments = observed_z_scores - mean, mean_square - mean**2
            return [sp.csr_array((values, items, levels.indptr), shape=levels.shape) for values in moments]

        for _ in range(_SWEEPS):
            _update_biases(user_biases, users, one_hot_levels, compute_probabilities(), _USER_BIAS_PENALTY)
            _update_biases(item_biases, items, one_hot_levels, compute_probabilities(), _ITEM_BIAS_PENALTY)
            residuals, variances = compute_residuals_and_variances()
            user_factors += compute_newton_steps(residuals, variances, item_factors, penalties, user_factors)
            residuals, variances = compute_residuals_and_variances()
            item_factors[:, 1:] += compute_newton_steps(
                residuals.T, variances.T, user_factors[:, 1:], penalties[1:], item_factors[:, 1:]
            )
        latent_features = np.hstack([user_biases.T, user_factors])
        return cls(z_scores, global_biases + item_biases, item_factors), latent_features

    def sample_levels(self, latent_features: Array, items: Array, rng: np.random.Generator) -> Array:
        """Draw one user's level for every item in `items`."""
        user_biases, user_factors = np.split(latent_features, [len(self.standardized_levels)])
        affinities = self.item_factors[items] @ user_factors
        logits = self.item_biases[:, items].T + user_biases + np.outer(affinities, self.standardized_levels)
        return np.asarray(1 + np.argmax(logits + rng.gumbel(size=logits.shape), axis=1))


def _update_biases(
    biases: Array, bias_indices: Array, one_hot_levels: Array, probabilities: Array, penalty: float
) -> None:
    """Update `biases` in place, to move the expected count of every level towards the observed count.

    Args:
        biases: A levels x users or levels x items array.
        bias_indices: For every rating, its column in `biases`.
        one_hot_levels: The observed levels, as a levels x ratings array.
        probabilities: The predicted probabilities, in the same shape.
        penalty: The L2 penalty on the biases.
    """
    for level_biases, indicators, predictions in zip(biases, one_hot_levels, probabilities, strict=True):
        observed = np.bincount(bias_indices, indicators, len(level_biases))
        expected = np.bincount(bias_indices, predictions, len(level_biases))
        level_biases += np.clip((observed - expected - penalty * level_biases) / (expected + penalty), -1, 1)
