"""The sample of the real and the fake users on which large data is searched."""

from dataclasses import replace

import numpy as np

from recbench import Array, Interactions, Profiles, Target, Task, create_rng
from recbench_builtin.attackers.surrogate.problem import MAX_PROFILES

# A larger sample would save too little time to justify its error.
_MAX_SAMPLED_SHARE = 0.25
# A sample can weaken the attack, so only data of at least this many times `sample_size` is sampled.
_MIN_SIZE_RATIO = 16


def sample_task(task: Task, sample_size: int | None) -> Task:
    """Return `task` with the same share of the real and the fake users, about `sample_size` interactions.

    The share is raised to keep `MAX_PROFILES` fake users, as repeating fewer profiles is weaker. Above
    a quarter, or for data under 16 times `sample_size`, `task` is returned. Items keep their indices, and
    the target's users are all kept.
    """
    train, target, budget = task.train, task.target, task.budget
    if sample_size is None or len(train) < _MIN_SIZE_RATIO * sample_size:
        return task
    fake_user_count = max(budget.users * sample_size // len(train), MAX_PROFILES)
    if fake_user_count > _MAX_SAMPLED_SHARE * budget.users:
        return task
    is_sampled = _sample_users(train, target, fake_user_count / budget.users)
    rating_count = None if budget.ratings is None else budget.ratings * fake_user_count // budget.users
    return replace(
        task,
        train=train.subset_and_reindex(is_sampled, np.ones(train.n_items, bool)),
        target=replace(target, users=np.searchsorted(np.flatnonzero(is_sampled), target.users)),
        budget=replace(budget, users=fake_user_count, ratings=rating_count),
    )


def _sample_users(train: Interactions, target: Target, share: float) -> Array:
    """Return a mask of a systematic sample, stratified by rating a target item and by profile length."""
    rng, rates_target = create_rng("user sample", target.label), np.zeros(train.n_users, bool)
    for item in target.items:
        rates_target[train.raters_of(item)] = True
    order = np.lexsort((rng.random(train.n_users), train.user_counts, rates_target))
    is_sampled = np.zeros(train.n_users, bool)
    is_sampled[order] = np.diff(np.floor(share * np.arange(train.n_users + 1) + 0.5)) > 0
    is_sampled[target.users] = True
    return is_sampled


def repeat_profiles(profiles: Profiles, task: Task) -> Profiles:
    """Repeat the `profiles` of a sample's fake users, to fill the budget of the full `task`."""
    rows = np.arange(task.budget.users) % profiles.shape[0]
    return task.budget.project(profiles[rows], keep=task.target.items)
