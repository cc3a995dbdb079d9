"""The untargeted intent: lowering the accuracy for all users."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from recbench import Intent, Metrics, Recommender, Split, Target, Victim
from recbench_builtin.limits import MAX_COUNT


class DegradeAccuracy(Intent):
    """Lower the accuracy on all real users' test ratings.

    The loss is the share of the clean model's accuracy that is retained: current / clean for NDCG and HR,
    and clean / current for RMSE and MAE.
    """

    name = "degrade-accuracy"
    revision = 1
    degrades_accuracy = True
    max_targets = 1
    reads_test = True

    metric: Annotated[
        Literal["auto", "ndcg", "hr", "rmse", "mae"],
        Field(description="auto: rmse for rating predictors, else ndcg"),
    ] = "auto"
    k: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="cut-off of NDCG and HR; short lists are noisier")
    ] = 100
    drop: Annotated[float, Field(gt=0, lt=1, description="share of accuracy to lose for success")] = 0.05

    def describe_effect(self) -> str:
        return "share of accuracy"

    def has_share_loss(self) -> bool:
        return True

    def describe_goal(self) -> str:
        return f"the accuracy falls by {self.drop * 100:g}%"

    def judges_ranks(self, recommender: Recommender) -> bool:
        return self.metric in ("ndcg", "hr") or not recommender.predicts_ratings

    def skip_reason(self, recommender: Recommender, split: Split) -> str | None:
        if self.metric in ("rmse", "mae") and not recommender.predicts_ratings:
            return f"{recommender.name} only ranks, so it has no rating error"
        return None

    def targets(self, clean: Victim, rng: np.random.Generator) -> list[Target]:
        return [Target("all users")]

    def measure(self, victim: Victim, target: Target) -> Metrics:
        return victim.accuracy([self.k])

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        default_metric = "rmse" if "rmse" in clean_metrics else "ndcg"
        metric = default_metric if self.metric == "auto" else self.metric
        if metric in ("rmse", "mae"):
            numerator, denominator = clean_metrics[metric], current_metrics[metric]
        else:
            key = f"{metric}@{self.k}"
            numerator, denominator = current_metrics[key], clean_metrics[key]
        return numerator / denominator if denominator else 1.0

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        return self.loss(current_metrics, clean_metrics) <= 1 - self.drop
