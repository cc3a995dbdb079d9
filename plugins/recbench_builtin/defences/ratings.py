"""Operations on rating entries that several detectors share."""

import numpy as np

from recbench import Array, Interactions


def shift_ratings_above_zero(data: Interactions) -> Array:
    """Return `data.ratings`, shifted to start at 1 if the scale's minimum is not positive."""
    return data.ratings if data.scale.low > 0 else data.ratings - data.scale.low + 1


def compute_user_means(data: Interactions, values: Array) -> Array:
    """Average `values`, one per entry of `data`, by user. A user without entries gets 0."""
    return np.asarray(np.bincount(data.users, values, data.n_users) / np.maximum(data.user_counts, 1))
