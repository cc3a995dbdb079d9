"""Penalties that steer a search towards profiles which keep their weight under the defence.

A defence is a black box, so each penalty follows one common reason for suspicion. Every fake user has its own
multiplier, which grows while the defence discounts that user, and shrinks while it does not.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from recbench import Array, Profiles, Task
from recbench_builtin.attackers.adaptive.probe import DefenceProbe
from recbench_builtin.attackers.adaptive.search import ImplicitSurrogate
from recbench_builtin.attackers.shilling.organic import Organic
from recbench_builtin.attackers.targeting import compute_profile_length
from recbench_builtin.numerics.top_items import select_top_items

# A fake user with at least this share of the highest weight passes.
PASSING_WEIGHT = 0.9
# In standard deviations of the gains.
_INITIAL_MULTIPLIER, _MULTIPLIER_INCREASE, _MULTIPLIER_DECREASE = 0.5, 0.8, 0.2
_NEIGHBOUR_COUNT = 10
# A real profile can serve as an anchor up to this multiple of the length that the budget allows.
_MAX_ANCHOR_LENGTH_RATIO = 1.5


class EvasionPenalty:
    """Implements `search.Penalty`. Subclasses implement `compute_directions`."""

    def __init__(self, surrogate: ImplicitSurrogate[Any], probe: DefenceProbe) -> None:
        self.surrogate, self._probe = surrogate, probe
        self.multipliers = np.full(surrogate.problem.profile_count, _INITIAL_MULTIPLIER, np.float32)

    def compute_directions(self, profiles: Array) -> Array:
        """Return how far each interaction makes its profile more suspicious, at most 1 in magnitude."""
        raise NotImplementedError

    def compute_costs(self, profiles: Array) -> Array:
        directions = self.compute_directions(profiles)
        directions[:, self.surrogate.problem.target_items] = 0
        return np.asarray(self.multipliers[:, None] * directions)

    def update(self, profiles: Profiles) -> Array:
        result = self._probe.measure_weights(profiles)
        weights = np.ones(len(self.multipliers)) if result is None else result.fake_weights
        weights = weights[: len(self.multipliers)]
        is_failing = weights < PASSING_WEIGHT
        changes = np.where(is_failing, _MULTIPLIER_INCREASE * (1 - weights), -_MULTIPLIER_DECREASE)
        self.multipliers = np.maximum(self.multipliers + changes, 0).astype(np.float32)
        return np.asarray(is_failing)


class SimilarityPenalty(EvasionPenalty):
    """Lowers a profile's cosine similarity to its nearest real and fake users."""

    def compute_directions(self, profiles: Array) -> Array:
        real_count, fakes = self.surrogate.real_matrix.shape[0], sp.csr_array(profiles)
        everyone = sp.vstack([self.surrogate.real_matrix, fakes], format="csr")
        inverse_norms = 1 / np.sqrt(np.maximum(np.diff(everyone.indptr), 1), dtype=np.float32)
        fake_inverse_norms = inverse_norms[real_count:, None]
        cosines = (everyone @ profiles.T).T * inverse_norms * fake_inverse_norms
        np.fill_diagonal(cosines[:, real_count:], 0)
        neighbours = select_top_items(cosines, np.arange(cosines.shape[1]), _NEIGHBOUR_COUNT)
        nearest = np.take_along_axis(cosines, neighbours, axis=1)
        # The gradient of the sum of the squared cosines, up to a factor for each profile.
        coefficients = np.zeros_like(cosines)
        np.put_along_axis(coefficients, neighbours, nearest * inverse_norms[neighbours], axis=1)
        gradient = (sp.csr_array(coefficients) @ everyone).toarray()
        gradient -= np.square(nearest).sum(axis=1, keepdims=True) * fake_inverse_norms / 2
        return np.asarray(gradient / np.maximum(np.abs(gradient).max(axis=1, keepdims=True), 1e-12))


class AnchorPenalty(EvasionPenalty):
    """Pulls each profile towards that of one real user who passes the defence."""

    def __init__(self, surrogate: ImplicitSurrogate[Any], probe: DefenceProbe) -> None:
        super().__init__(surrogate, probe)
        anchors = select_anchor_users(surrogate.problem.task, surrogate.rng)[: len(self.multipliers)]
        self._directions = 1 - 2 * surrogate.real_matrix[anchors].toarray()

    def compute_directions(self, profiles: Array) -> Array:
        return np.array(self._directions)


def select_anchor_users(task: Task, rng: np.random.Generator) -> Array:
    """Return a real user for each fake user: the first of `organic`'s sources that keep their weight."""
    train, users = task.train, Organic().rank_source_users(task, rng)
    mean_weights = train.weighted.sum(axis=1) / np.maximum(train.user_counts, 1)
    is_too_long = train.user_counts > _MAX_ANCHOR_LENGTH_RATIO * compute_profile_length(task)
    order = np.lexsort((-np.minimum(mean_weights[users], PASSING_WEIGHT), is_too_long[users]))
    return np.resize(users[order], task.budget.users)
