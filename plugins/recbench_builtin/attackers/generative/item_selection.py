"""A logistic factor model of which items a user rates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbench import Array, Profiles
from recbench_builtin.numerics.newton import compute_newton_steps
from recbench_builtin.numerics.rows import iterate_row_blocks
from recbench_builtin.numerics.svd import create_svd_function

_FACTOR_COUNT = 16
_ITEM_ONLY_STEPS = 5
_ALTERNATING_STEPS = 3
_CALIBRATION_STEPS = 5
_POWER_ITERATIONS = 6
_MAX_LOGIT_STEP = 4
_ELEMENTS_PER_BLOCK = 2**21
# The columns of the user features and of the item weights are: intercept, centred log length, factors.
_FACTOR_COLUMNS = slice(2, None)


@dataclass(frozen=True, eq=False)
class ItemSelectionModel:
    """A model in which the log-odds that a user rates an item are linear in the user's latent features.

    The latent features are the log profile length, followed by the user's factors.

    Attributes:
        item_weights: For every item, the intercept and then one weight per latent feature.
        mean_log_length: The training users' mean log profile length, which centres that feature.
    """

    item_weights: Array
    mean_log_length: float

    @classmethod
    def fit(cls, interactions: Profiles, rng: np.random.Generator) -> tuple[Self, Array]:
        """Fit the model to a binary matrix without empty rows. Return it and the users' latent features."""
        by_user = interactions.astype(np.float32)
        by_item = by_user.T.tocsr()
        item_counts, log_lengths = by_user.sum(axis=0), np.log(by_user.sum(axis=1))
        initial_factors = _compute_principal_components(by_user, rng)
        columns = [np.ones_like(log_lengths), log_lengths - log_lengths.mean(), initial_factors]
        user_features = np.column_stack(columns).astype(np.float32)
        item_weights = np.zeros((len(item_counts), user_features.shape[1]), np.float32)
        item_weights[:, 0] = np.log((item_counts + 0.5) / (len(user_features) - item_counts + 0.5))
        # The prior mean is quadratic in log popularity, so a rare item resembles other rare items.
        popularity_basis = np.vander(np.log1p(item_counts), 3)
        for step in range(_ITEM_ONLY_STEPS + _ALTERNATING_STEPS):
            if step >= _ITEM_ONLY_STEPS:
                user_prior = np.zeros_like(user_features)
                _take_newton_step(user_features, item_weights, by_user, _FACTOR_COLUMNS, user_prior)
            item_prior = popularity_basis @ np.linalg.lstsq(popularity_basis, item_weights)[0]
            _take_newton_step(item_weights, user_features, by_item, slice(None), item_prior)
        latent_features = np.column_stack([log_lengths, user_features[:, _FACTOR_COLUMNS]])
        return cls(item_weights, float(log_lengths.mean())), latent_features

    @property
    def latent_dim(self) -> int:
        """The number of latent features per user."""
        return int(self.item_weights.shape[1]) - 1

    def calibrate_intercepts(self, latent_features: Array, item_counts: Array) -> Self:
        """Return a copy in which users with `latent_features` rate items in proportion to `item_counts`."""
        model = replace(self, item_weights=self.item_weights.copy())
        lengths = np.exp(latent_features[:, 0])
        target_counts = np.maximum(item_counts * (lengths.sum() / item_counts.sum()), 1e-6)
        # `sample_items` enforces a user's length exactly. These offsets enforce it in expectation.
        user_offsets = np.zeros((len(latent_features), 1), np.float32)
        for _ in range(_CALIBRATION_STEPS):
            expected_counts = np.zeros(len(item_counts))
            for block in iterate_row_blocks(len(latent_features), len(item_counts), _ELEMENTS_PER_BLOCK):
                logits = model._compute_logits(latent_features[block])
                expected_lengths = _compute_sigmoid(logits + user_offsets[block]).sum(axis=1)
                user_offsets[block, 0] += np.log(lengths[block] / expected_lengths)
                expected_counts += _compute_sigmoid(logits + user_offsets[block]).sum(axis=0)
            model.item_weights[:, 0] += np.log(target_counts / expected_counts)
        return model

    def sample_items(self, latent_features: Array, rng: np.random.Generator) -> Array:
        """Draw one user's items by Pareto sampling, and return them in ascending order."""
        length = round(np.exp(latent_features[0]))
        keys = self._compute_logits(latent_features[None])[0] + rng.logistic(size=len(self.item_weights))
        return np.sort(np.argpartition(-keys, length - 1)[:length])

    def _compute_logits(self, latent_features: Array) -> Array:
        log_lengths, factors = latent_features[:, 0], latent_features[:, 1:]
        features = np.column_stack([np.ones(len(factors)), log_lengths - self.mean_log_length, factors])
        return np.asarray(features.astype(np.float32) @ self.item_weights.T)


def _compute_principal_components(interactions: Profiles, rng: np.random.Generator) -> Array:
    """Return the users' leading principal components, with long profiles and popular items down-weighted."""
    compute_svd = create_svd_function(_POWER_ITERATIONS, rng)
    interactions = interactions.astype(np.float64)
    user_counts, item_counts = interactions.sum(axis=1), interactions.sum(axis=0)
    normalized = (interactions * user_counts[:, None] ** -0.5 * (item_counts + 1) ** -0.25).tocsr()
    # Centring would make the matrix dense, so it is applied to a projection with twice the required rank.
    projection = normalized @ compute_svd(normalized, 2 * _FACTOR_COUNT)[2].T
    projection -= projection.mean(axis=0)
    components, singular_values, _ = compute_svd(projection, _FACTOR_COUNT, n_oversamples=_FACTOR_COUNT)
    scales = np.sqrt(len(components) * singular_values / (singular_values[0] + 1e-9))
    return np.asarray(components * scales)


def _take_newton_step(
    weights: Array, features: Array, labels: Profiles, free_columns: slice, prior_mean: Array
) -> None:
    """Update `weights[:, free_columns]` in place by one Newton step of a logistic regression per row.

    Row i predicts `labels[i]` from `features`, with an L2 penalty on its distance from `prior_mean[i]`.
    """
    free_features = features[:, free_columns]
    l2_penalties = np.ones(free_features.shape[1])
    for block in iterate_row_blocks(len(weights), len(features), _ELEMENTS_PER_BLOCK):
        probabilities = _compute_sigmoid(weights[block] @ features.T)
        residuals, variances = labels[block].toarray() - probabilities, probabilities * (1 - probabilities)
        prior_offsets = (weights[block] - prior_mean[block])[:, free_columns]
        steps = compute_newton_steps(residuals, variances, free_features, l2_penalties, prior_offsets)
        # Far from the optimum, a full step overshoots.
        max_logit_changes = np.abs(steps @ free_features.T).max(axis=1, keepdims=True)
        weights[block, free_columns] += steps / np.maximum(max_logit_changes / _MAX_LOGIT_STEP, 1)


def _compute_sigmoid(logits: Array) -> Array:
    # NumPy's exp is vectorised and SciPy's expit is not.
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30))))
