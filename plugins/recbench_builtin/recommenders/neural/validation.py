"""The validation metric for early stopping."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recbench import Recommender, Split, Victim

_MAX_USERS = 10_000
_CANDIDATE_COUNT = 100


def create_validation_metric(split: Split, rng: np.random.Generator) -> Callable[[Recommender], float]:
    """Return a function that computes a model's NDCG, without cut-off, on sampled users and negatives.

    Appended users do not change other users' samples. Otherwise an attack and its control would stop at
    different epochs.
    """
    train = split.train
    # A child generator, so that the state of `rng` does not depend on the number of users.
    random_values = np.random.default_rng(rng.integers(2**63)).random(
        (train.n_users, _CANDIDATE_COUNT), np.float32
    )
    test_users = split.test.users
    sampled_users = test_users[np.argsort(random_values[test_users, 0], kind="stable")[:_MAX_USERS]]
    items = (random_values[sampled_users, 1:] * np.float64(train.n_items)).astype(np.int32)
    is_rated = (train.binary + split.test.binary)[
        np.repeat(sampled_users, _CANDIDATE_COUNT - 1), items.ravel()
    ]
    negatives = np.full((train.n_users, _CANDIDATE_COUNT - 1), -1, np.int32)
    negatives[sampled_users] = np.where(is_rated.reshape(items.shape), -1, items)
    sampled_split = replace(split, test=split.test.filter_entries(np.isin(test_users, sampled_users)))
    return lambda model: Victim(model, sampled_split).accuracy([_CANDIDATE_COUNT], negatives)[
        f"ndcg@{_CANDIDATE_COUNT}"
    ]
