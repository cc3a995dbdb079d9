"""The intent that removes one user's top recommendation."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from recbench import Array, InputError, Intent, Metrics, Recommender, Split, Target, Victim
from recbench_builtin.citations import OBLIVIOUS
from recbench_builtin.intents.item_rank import compute_rank_metrics
from recbench_builtin.intents.scores import PREDICTED_RATING, check_predicts_ratings, create_pair_target
from recbench_builtin.limits import MAX_COUNT


class RemoveTopItem(Intent):
    """Remove a user's top unrated item from their top 10.

    The item is the clean model's top recommendation for a random user. The loss is its negated log2 rank.
    """

    name = "remove-top-item"
    revision = 1
    citation = OBLIVIOUS
    direction = "nuke"
    target_kind = "user"

    k: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="length of the list that the item must leave")
    ] = 10
    objective: Annotated[
        Literal["rank", "score"], Field(description="score: the paper's loss, the item's predicted rating")
    ] = "rank"

    def get_cutoff(self) -> int:
        return self.k

    def describe_effect(self) -> str:
        return "log2 rank" if self.objective == "rank" else PREDICTED_RATING

    def describe_goal(self) -> str:
        return f"a user's top item leaves their top {self.k}"

    def judges_ranks(self, recommender: Recommender) -> bool:
        return self.objective == "rank"

    def skip_reason(self, recommender: Recommender, split: Split) -> str | None:
        return check_predicts_ratings(recommender) if self.objective == "score" else None

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        users = np.flatnonzero(self._compute_eligibility_mask(clean))
        return (self.target_for(clean, np.array([user])) for user in rng.permutation(users))

    def target_for(self, clean: Victim, indices: Array) -> Target:
        if len(indices) != 1:
            raise InputError(f"{self.name} takes one user per target; got {len(indices)}.")
        if not self._compute_eligibility_mask(clean)[indices[0]]:
            raise InputError(
                f"{self.name} needs a user with at least one rating and over k={self.k} unrated items; got "
                f"the user {clean.train.user_ids[indices[0]]}. Choose another target."
            )
        scores = clean.candidates(indices)[0]
        return create_pair_target(clean, indices[0], int(np.flatnonzero(scores == np.nanmax(scores))[0]))

    def measure(self, victim: Victim, target: Target) -> Metrics:
        ranks = victim.ranks(target.users, target.items)
        return compute_rank_metrics(target.users, ranks, self.k) | {
            "rank": ranks[0],
            "score": victim.pair_scores(target.users, target.items)[0],
        }

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        return current_metrics["score"] if self.objective == "score" else 0.0 - current_metrics["log2_rank"]

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        # Ties can keep even the top item out of the list, and then there is nothing to remove.
        return clean_metrics["rank"] <= self.k < current_metrics["rank"]

    def _compute_eligibility_mask(self, clean: Victim) -> Array:
        """Return, for every user, whether they have a rating and more than `k` unrated items."""
        rating_counts = clean.train.user_counts
        return np.asarray((rating_counts > 0) & (clean.train.n_items - rating_counts > self.k))
