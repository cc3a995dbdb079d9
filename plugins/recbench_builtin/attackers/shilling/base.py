"""The profile structure that all classic shilling attacks share: target, selected and filler items."""

from typing import Annotated, NamedTuple

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recbench import Array, Context, Profiles, Task
from recbench_builtin.attackers.targeting import TargetedAttacker, compute_profile_length
from recbench_builtin.limits import MAX_COUNT

SelectedShare = Annotated[float, Field(ge=0, le=1, description="share of a profile for the selected items")]


class ItemSelection(NamedTuple):
    """The selected items of an attack: those that every fake profile rates besides the target.

    Attributes:
        candidates: Item indices, in descending order of priority.
        share: The share of a profile to fill from `candidates`.
        rating: The rating of every selected item.
    """

    candidates: Array
    share: float
    rating: float


class ShillingAttacker(TargetedAttacker):
    """Base class of shilling attacks. Its defaults implement the random attack.

    Subclasses override `select_items`, `select_filler_pool` or `generate_filler_ratings`.
    """

    caches_profiles = False

    length: Annotated[
        int | None,
        Field(gt=0, le=MAX_COUNT, description="ratings per profile; all that the budget allows if not set"),
    ] = None

    def select_items(self, task: Task) -> ItemSelection:
        """Return the selected items. By default there are none."""
        return ItemSelection(task.target.items[:0], 0.0, task.train.scale.high)

    def select_filler_pool(self, task: Task, available_items: Array, filler_count: int) -> Array:
        """Return the items from which fillers are sampled. By default these are all of `available_items`.

        Args:
            task: The attack task.
            available_items: The items that are neither targets nor selected, most rated first.
            filler_count: The number of fillers per profile.
        """
        return available_items

    def generate_filler_ratings(self, task: Task, fillers: Array, rng: np.random.Generator) -> Array:
        """Return a rating for every entry of `fillers`, an array of fake users x filler items.

        By default, sample a normal distribution with the global mean and standard deviation. `craft` projects
        the ratings onto the scale.
        """
        return rng.normal(task.train.ratings.mean(), task.train.ratings.std(), fillers.shape)

    def craft(self, task: Task, context: Context) -> Profiles:
        train, user_count, rng = task.train, task.budget.users, context.rng
        length = min(self.length or compute_profile_length(task), train.n_items)
        required_items, required_rating = self.select_target_ratings(task, length)
        excluded_items = np.append(task.target.items, required_items)
        remaining_length = max(length - len(required_items), 0)

        candidates, selected_share, selected_rating = self.select_items(task)
        selected_count = min(int(np.ceil(selected_share * length)), remaining_length)
        selected_items = candidates[~np.isin(candidates, excluded_items)][:selected_count]

        is_available = ~np.isin(train.by_popularity, np.append(excluded_items, selected_items))
        filler_count = remaining_length - len(selected_items)
        pool = self.select_filler_pool(task, train.by_popularity[is_available], filler_count)
        filler_count = min(filler_count, len(pool))
        fillers = np.array([rng.choice(pool, filler_count, replace=False) for _ in range(user_count)])
        filler_ratings = self.generate_filler_ratings(task, fillers, rng)

        fixed_items = np.append(required_items, selected_items)
        fixed_ratings = np.repeat(
            [required_rating, selected_rating], [len(required_items), len(selected_items)]
        )
        items = np.hstack([np.tile(fixed_items, (user_count, 1)), fillers])
        ratings = np.hstack([np.tile(fixed_ratings, (user_count, 1)), filler_ratings])
        indptr = np.arange(user_count + 1) * items.shape[1]
        profiles = sp.csr_array((ratings.ravel(), items.ravel(), indptr), shape=(user_count, train.n_items))
        return task.budget.project(profiles, keep=required_items, rng=rng)
