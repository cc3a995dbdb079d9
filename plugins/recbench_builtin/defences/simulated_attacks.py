"""Attacks that a detector simulates on a copy of its data, to obtain users who are labelled as fake.

The four attack types can also be under evaluation, and a detector performs best on those.
"""

import numpy as np
import scipy.sparse as sp

from recbench import Budget, Context, Interactions, Target, Task
from recbench_builtin.attackers.shilling.average import Average, AverageOverPopular
from recbench_builtin.attackers.shilling.bandwagon import Bandwagon
from recbench_builtin.attackers.shilling.random import Random

_ATTACKER_CLASSES = (Random, Average, AverageOverPopular, Bandwagon)
# Profile lengths, as multiples of the mean length.
_LENGTH_FACTORS = (0.5, 1, 2)
# The fake users per attack: a share of all users, within bounds.
_USER_SHARE, _MIN_USERS, _MAX_USERS = 0.01, 3, 50


def append_simulated_attacks(train: Interactions, context: Context) -> Interactions:
    """Return `train` followed by the users of 12 attacks: four shilling attacks at three profile lengths.

    Every attack pushes or nukes one random item.
    """
    user_count = int(np.clip(_USER_SHARE * train.n_users, _MIN_USERS, _MAX_USERS))
    profiles = []
    for attacker_class in _ATTACKER_CLASSES:
        for length_factor in _LENGTH_FACTORS:
            profile_length = max(round(length_factor * len(train) / train.n_users), 2)
            target = Target("simulated", context.rng.integers(train.n_items, size=1))
            budget = Budget(user_count, user_count * profile_length, train.n_items, train.scale)
            task = Task(train, target, "push" if context.rng.random() < 0.5 else "nuke", budget, "explicit")
            profiles.append(attacker_class().craft(task, context))
    return train.append_users(sp.vstack(profiles, format="csr"))
