"""The seeded samples of a trial: the data that attackers observe, and the users that are evaluated."""

from dataclasses import replace

import numpy as np

from recbench.data import Interactions, Split, create_rng
from recbench.planning.spec import TrialGroup


def observe_training_data(group: TrialGroup, train: Interactions) -> Interactions:
    """Return the data that every attacker of `group` receives.

    It has the share `observed_share` of the interactions, and a smaller share is a subset of a larger one.
    Its scale is `train.attack_scale`, and higher values are clipped, so that an outlier distorts neither the
    statistics that an attacker computes nor the profiles that it copies.
    """
    scale, share = train.attack_scale, group.settings.observed_share
    observed = train
    if scale != train.scale:
        observed = replace(train, ratings=np.minimum(train.ratings, scale.high), scale=scale)
    if share < 1:
        random_ranks = create_rng("observed", train.fingerprint, group.seed).permutation(len(train))
        observed = observed.filter_entries(random_ranks < max(round(share * len(train)), 1))
    return observed


def sample_evaluated_users(
    group: TrialGroup, split: Split, phase: str = "evaluation", min_count: int = 0
) -> Split:
    """Return `split` with `evaluated_users` set and their test entries only, if `group` samples users.

    The oracle has its own `phase`, so that an attacker cannot fit its profiles to the final sample. A
    `min_count` above the group's sample size adds users to the sample.
    """
    user_count, train = group.settings.eval_users, split.train
    if not isinstance(user_count, int):
        return split
    is_sampled = create_rng(phase, train.fingerprint, group.seed).permutation(train.n_users) < max(
        user_count, min_count
    )
    test = split.test.filter_entries(is_sampled[split.test.users])
    return replace(split, test=test, evaluated_users=np.flatnonzero(is_sampled))
