"""The score of one configuration on validation data. Workers import this module, so it avoids Optuna."""

import math
from collections.abc import Callable
from typing import Literal

from recbench.contracts.context import ComputationCache
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Split
from recbench.errors import ProtocolError
from recbench.metrics.rating import compute_rating_errors
from recbench.protocol.baseline_models import fit_baseline_model
from recbench.protocol.training import ModelTrainer
from recbench.registry.selectors import PluginSpec

Metric = Literal["ndcg@10", "rmse"]


def convert_to_loss(metric: Metric, score: float) -> float:
    """Return `score` with the sign that makes lower values better."""
    return score if metric == "rmse" else -score


def score_configuration(
    recommender: PluginSpec[Recommender],
    metric: Metric,
    seed: int,
    device: str,
    validation: Split,
    cache: ComputationCache,
) -> float:
    """Fit `recommender` as `recbench evaluate --validation` does, and return its `metric`.

    Raises:
        ProtocolError: The score is not finite.
    """

    def cache_for_this_run[T](key: str, compute: Callable[[], T], code_hash: str = "") -> T:
        return cache(key, compute)  # without `code_hash`, since no later run needs a trial's stages

    trainer = ModelTrainer(recommender, validation.train, seed, device, cache_for_this_run)
    score = _score_model(trainer.fit("clean", validation.train).model, validation, metric)
    if not math.isfinite(score):
        raise ProtocolError(f"{recommender.plugin.name} diverged: its {metric} is {score}.")
    return score


def score_baseline(validation: Split, metric: Metric) -> float:
    """Return the `metric` of the item means if it is the RMSE, and otherwise that of popularity."""
    model = fit_baseline_model(validation.train, predicts_ratings=metric == "rmse")
    return _score_model(model, validation, metric)


def _score_model(model: Recommender, validation: Split, metric: Metric) -> float:
    victim, test = Victim(model, validation), validation.test
    if metric == "rmse":  # `accuracy` would rank all items too
        return compute_rating_errors(victim.pair_scores(test.users, test.items), test.ratings)[metric]
    return victim.accuracy([10])[metric]
