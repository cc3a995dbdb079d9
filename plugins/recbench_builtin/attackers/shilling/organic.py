"""The organic baseline: new users who would plausibly have liked the target."""

import numpy as np

from recbench import Array, Task
from recbench_builtin.attackers.shilling.clone import Clone


class Organic(Clone):
    """Each account copies a real user who is like the target's raters, and promotes or demotes the target.

    This is a baseline: the effect of the same number of real users discovering the target. The audience is
    the users who gave a target item at least the global mean rating, or else all of its raters. The source
    users are those of `clone`, in descending order of their mean cosine similarity to the audience. A target
    without raters gets random ones. The profiles are real users' ratings, so they are never published.
    """

    name = "organic"
    revision = 1

    def rank_source_users(self, task: Task, rng: np.random.Generator) -> Array:
        train = task.train.positives()
        is_target = np.isin(train.items, task.target.items)
        is_positive = is_target & (train.ratings >= task.train.ratings.mean())
        audience = train.users[is_positive if is_positive.any() else is_target]
        inverse_norms = 1 / np.sqrt(np.maximum(train.user_counts, 1))
        centroid = (np.bincount(audience, minlength=train.n_users) * inverse_norms) @ train.binary
        similarities = inverse_norms * (train.binary @ centroid)
        users = super().rank_source_users(task, rng)
        return np.asarray(users[np.argsort(-similarities[users], kind="stable")])
