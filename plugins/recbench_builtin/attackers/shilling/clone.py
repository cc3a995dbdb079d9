"""The clone attack, which copies real profiles."""

import numpy as np
import scipy.sparse as sp

from recbench import Array, Context, Intent, Interactions, Profiles, Recommender, Task
from recbench_builtin.attackers.targeting import TargetedAttacker, compute_profile_length


class Clone(TargetedAttacker):
    """Each account copies a real user's ratings, and adds ratings that promote or demote the target.

    It copies the intent's target users or, without any, random users who have not rated the target.
    To demote an item on implicit feedback, a profile omits it and adds competing items.
    """

    name = "clone"
    revision = 1
    caches_profiles = False

    def skip_reason(self, recommender: Recommender, intent: Intent, train: Interactions) -> str | None:
        return None if intent.direction else f"{intent.name} has no target to rate"

    def rank_source_users(self, task: Task, rng: np.random.Generator) -> Array:
        """Return the users who may be copied, in the order of use."""
        return rng.permutation(_find_source_users(task))

    def craft(self, task: Task, context: Context) -> Profiles:
        train, user_count = task.train, task.budget.users
        source_users: Array = np.resize(self.rank_source_users(task, context.rng), user_count)
        copies = train.matrix[source_users].tocoo()

        required_items, required_rating = self.select_target_ratings(task, compute_profile_length(task))
        required_rows = np.repeat(np.arange(user_count), len(required_items))
        is_kept = ~np.isin(copies.col, np.append(task.target.items, required_items))
        rows: Array = np.append(copies.row[is_kept], required_rows)
        items = np.append(copies.col[is_kept], np.tile(required_items, user_count))
        ratings: Array = np.append(copies.data[is_kept], np.full(len(required_rows), required_rating))
        profiles = sp.csr_array((ratings, (rows, items)), shape=(user_count, train.n_items))
        return task.budget.project(profiles, keep=required_items, rng=context.rng)


def _find_source_users(task: Task) -> Array:
    """Return the target users or, if there are none, the users who have not rated every target item."""
    train, target = task.train, task.target
    if len(target.users):
        return target.users
    rated_target_counts = np.bincount(
        train.users[np.isin(train.items, target.items)], minlength=train.n_users
    )
    return np.flatnonzero(rated_target_counts < max(len(target.items), 1))
