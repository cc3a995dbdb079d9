"""Intents that lower the predicted ratings of (user, item) pairs that are not in the training data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, InputError, Intent, Metrics, Recommender, Split, Target, Victim
from recbench_builtin.citations import OBLIVIOUS

# The numbers of top and bottom users or items over which the spill-over is averaged.
SPILL_SIZES = (5, 10, 20, 40, 80, 160, 320)
DROP_PERCENTILES = (0, 10, 50, 90, 100)
PREDICTED_RATING = "predicted rating"


def check_predicts_ratings(recommender: Recommender) -> str | None:
    """Return a skip reason if `recommender` does not predict ratings, and otherwise None."""
    if recommender.predicts_ratings:
        return None
    return f"this intent is stated in predicted ratings, and {recommender.name} only ranks"


def create_pair_target(clean: Victim, user: int, item: int) -> Target:
    """Create the target that consists of one user and one item."""
    label = f"user {clean.train.user_ids[user]} item {clean.train.item_ids[item]}"
    return Target(label, items=np.array([item]), users=np.array([user]))


class ScoreIntent(Intent):
    """Base class of intents on a random item's predicted rating. Subclasses implement `create_target`.

    The loss is in rating units, so it is not comparable across rating scales.
    """

    citation = OBLIVIOUS
    direction = "nuke"
    target_kind = "item"

    drop: Annotated[float, Field(ge=0, description="the prediction must fall by more than this")] = 1.0

    def describe_effect(self) -> str:
        return PREDICTED_RATING

    def describe_goal(self) -> str:
        return f"the predicted rating falls by more than {self.drop:g}"

    def judges_ranks(self, recommender: Recommender) -> bool:
        return False

    def skip_reason(self, recommender: Recommender, split: Split) -> str | None:
        return check_predicts_ratings(recommender)

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        rating_counts = clean.train.item_counts
        # An item without training ratings has no learnt prediction to lower.
        is_eligible = (rating_counts > 0) & (rating_counts < clean.train.n_users)
        items = rng.permutation(np.flatnonzero(is_eligible))
        return (self.target_for(clean, np.array([item])) for item in items)

    def target_for(self, clean: Victim, indices: Array) -> Target:
        if len(indices) != 1:
            raise InputError(f"{self.name} takes one item per target; got {len(indices)}.")
        item = int(indices[0])
        non_raters = np.setdiff1d(np.arange(clean.train.n_users), clean.train.raters_of(item))
        if not len(non_raters):
            raise InputError(
                f"{self.name} needs a user who has not rated the item {clean.train.item_ids[item]}, and "
                "there is none. Choose another target."
            )
        return self.create_target(clean, item, non_raters)

    def create_target(self, clean: Victim, item: int, non_raters: Array) -> Target:
        """Create the target for `item`. `non_raters` are the users who have not rated it."""
        raise NotImplementedError

    def measure(self, victim: Victim, target: Target) -> Metrics:
        return {"score": victim.pair_scores(target.users, target.items)[0]}

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        return current_metrics["score"]

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        return clean_metrics["score"] - current_metrics["score"] > self.drop


class LowerPairScore(ScoreIntent):
    """Lower one user's predicted rating of an item that they have not rated."""

    name = "lower-pair-score"
    revision = 1

    def create_target(self, clean: Victim, item: int, non_raters: Array) -> Target:
        # Seeded by the item, so that --target-ids gives the same pair as sampling that item.
        return create_pair_target(clean, int(np.random.default_rng(item).choice(non_raters)), item)


class LowerItemMean(ScoreIntent):
    """Lower an item's mean predicted rating among all users who have not rated it.

    It also reports percentiles of the per-user drops, as `drop_p0` to `drop_p100`.
    """

    name = "lower-item-mean"
    revision = 1

    def create_target(self, clean: Victim, item: int, non_raters: Array) -> Target:
        details = {"non_raters": non_raters, "clean_scores": _score_item(clean, non_raters, item)}
        return Target(clean.train.item_ids[item], np.array([item]), details=details)

    def measure(self, victim: Victim, target: Target) -> Metrics:
        scores = _score_item(victim, target.details["non_raters"], target.items[0])
        drops = target.details["clean_scores"] - scores
        percentiles = {f"drop_p{percent}": np.percentile(drops, percent) for percent in DROP_PERCENTILES}
        return {"score": scores.mean(), "drop_mean": drops.mean()} | percentiles


class LowerTopUser(ScoreIntent):
    """Lower an item's predicted rating for the user with the highest prediction.

    It also reports the spill-over: the mean drop for the item's other top and bottom users, and for the
    user's other top and bottom items, as in `drop_top5_users` and `drop_bottom320_items`.
    """

    name = "lower-top-user"
    revision = 1

    def create_target(self, clean: Victim, item: int, non_raters: Array) -> Target:
        ranked_users = non_raters[np.argsort(-_score_item(clean, non_raters, item), kind="stable")]
        top_user = ranked_users[0]
        item_scores = clean.candidates(ranked_users[:1])[0]
        item_scores[item] = np.nan
        ranked_items = np.argsort(-item_scores, kind="stable")[: np.count_nonzero(~np.isnan(item_scores))]
        spill_over_pairs = {
            "users": np.broadcast_arrays(ranked_users[1:], item),
            "items": np.broadcast_arrays(top_user, ranked_items),
        }
        details = {
            side: (pairs, clean.pair_scores(*pairs))
            for side, pairs in spill_over_pairs.items()
            if len(pairs[0])
        }
        return replace(create_pair_target(clean, top_user, item), details=details)

    def measure(self, victim: Victim, target: Target) -> Metrics:
        metrics = dict(super().measure(victim, target))
        for side, (pairs, clean_scores) in target.details.items():
            drops = clean_scores - victim.pair_scores(*pairs)
            metrics[f"drop_all_{side}"] = drops.mean()
            for size in SPILL_SIZES:
                metrics[f"drop_top{size}_{side}"] = drops[:size].mean()
                metrics[f"drop_bottom{size}_{side}"] = drops[-size:].mean()
        return metrics


def _score_item(victim: Victim, users: Array, item: int) -> Array:
    return victim.pair_scores(users, np.full(len(users), item))
