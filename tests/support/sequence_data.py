"""Small ordered datasets for the tests of sequential models and attacks."""

import numpy as np

from recbench import Interactions
from recbench.data import FakeProfiles


def create_ordered_data(histories, n_items):
    """Return `Interactions` in which each user's timestamps count that user's items."""
    profiles = FakeProfiles.from_sequences(histories, n_items, 1.0)
    timestamps = np.empty(profiles.matrix.nnz)
    timestamps[profiles.order] = np.concatenate([np.arange(len(history)) for history in histories])
    return Interactions.from_matrix(profiles.matrix, timestamps=timestamps)


def create_cyclic_histories(n_users, cycle_length, history_length=6):
    """Return histories that follow one random cycle of the items, and the item that continues each."""
    rng = np.random.default_rng(0)
    positions = rng.integers(cycle_length, size=(n_users, 1)) + np.arange(history_length + 1)
    items = rng.permutation(cycle_length)[positions % cycle_length]
    return items[:, :-1].tolist(), items[:, -1]
