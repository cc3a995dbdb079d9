"""The forms of `Interactions.weights` that several models share. Without weights, each entry counts 1."""

import numpy as np

from recbench import Array, Interactions, Profiles


def sum_user_weights(train: Interactions) -> Array:
    """Return the total weight of each user's entries."""
    if train.weights is None:
        return train.user_counts
    return np.bincount(train.users, train.weights, minlength=train.n_users)


def sum_item_weights(train: Interactions) -> Array:
    """Return the total weight of each item's entries."""
    if train.weights is None:
        return train.item_counts
    return np.bincount(train.items, train.weights, minlength=train.n_items)


def create_root_weight_matrix(train: Interactions) -> Profiles:
    """Return the float32 square roots Z of the weights. With one weight for each user, Z'Z = X'WX."""
    matrix = train.weighted
    matrix.data = np.sqrt(matrix.data).astype(np.float32)
    return matrix
