"""The accuracy of a recommender, with and without its defence, and under attack."""

import math
from typing import Literal

import numpy as np

from recbench.analysis.ratios import estimate_relative_change
from recbench.analysis.rows import AccuracyChanges, AccuracyIntervals, CleanAccuracy
from recbench.analysis.trial_view import Trials, create_view
from recbench.analysis.trials import (
    compute_mean,
    compute_means_by_seed,
    drop_repeated_trials,
    find_defended,
    get_float_column,
    select_trials,
)
from recbench.data import Array
from recbench.metrics.intervals import NO_ESTIMATE, estimate_mean_over_seeds

# In a defended trial, all but `undefended` are models of the defended system.
type Model = Literal["undefended", "clean", "control", "attacked"]

# In the order of the fields of `AccuracyIntervals`, `AccuracyChanges` and `AccuracyTests`.
COMPARED_METRICS = ("ndcg@10", "rmse", "band_recall")


def get_accuracy_values(trials: Trials, metric: str, model: Model) -> Array:
    """Return `metric` of each trial's `model`, or NaN where the record lacks it.

    A defended record without an undefended accuracy stores the undefended model as `clean`. Its control then
    stands for the clean defended model, whose band recall is unknown.

    Args:
        trials: Finished trials.
        metric: A metric of `Record.accuracy`, or `band_recall` for the clean and the undefended model.
        model: The model to read.
    """

    def read_column(stored_model: str) -> Array:
        band_columns = {"clean": "band_recall", "undefended": "undefended_band_recall"}
        column = (
            band_columns.get(stored_model) if metric == "band_recall" else f"test_{metric}_{stored_model}"
        )
        return get_float_column(trials, column or "")

    if model in ("control", "attacked"):
        return read_column(model)
    has_undefended = np.zeros(len(trials), bool)
    for name in ("ndcg@10", "rmse"):
        has_undefended |= ~np.isnan(get_float_column(trials, f"test_{name}_undefended"))
    if model == "undefended":
        return np.where(has_undefended, read_column("undefended"), read_column("clean"))
    is_clean_undefended = find_defended(trials) & ~has_undefended
    return np.where(is_clean_undefended, read_column("control"), read_column("clean"))


def select_accuracy(finished: Trials, metric: str, model: Model = "clean") -> Trials:
    """Return the trials of one system that have distinct measurements of an unattacked `model`, as `value`.

    A seed has one accuracy, and one band recall for each of its targets.
    """
    values = get_accuracy_values(finished, metric, model)
    recorded = select_trials(create_view(finished).assign(value=values), ~np.isnan(values))
    return drop_repeated_trials(recorded, ["seed", "target"] if metric == "band_recall" else ["seed"])


def summarize_clean_accuracy(finished: Trials) -> CleanAccuracy:
    """Return the mean accuracy without an attack, in the finished trials of one recommender and defence."""
    return CleanAccuracy(
        *(compute_mean(select_accuracy(finished, metric), "value") for metric in ("hr@10", *COMPARED_METRICS))
    )


def estimate_accuracy_intervals(finished: Trials) -> AccuracyIntervals:
    """Return the intervals over seeds of the means in `summarize_clean_accuracy`."""
    bounds: list[float] = []
    for metric in COMPARED_METRICS:
        trials = select_accuracy(finished, metric)
        estimate = estimate_mean_over_seeds(trials["value"], trials["seed"]) if len(trials) else NO_ESTIMATE
        bounds += estimate.low, estimate.high
    return AccuracyIntervals(*bounds)


def pair_accuracy(
    finished: Trials, reference_trials: Trials, reference_model: Model
) -> list[tuple[Array, Array]]:
    """Return, for each of `COMPARED_METRICS`, the clean and the reference model's means on shared seeds."""
    pairs = []
    for metric in COMPARED_METRICS:
        values = compute_means_by_seed(select_accuracy(finished, metric), "value")
        references = compute_means_by_seed(
            select_accuracy(reference_trials, metric, reference_model), "value"
        )
        seeds = values.index.intersection(references.index)
        pairs.append((values.loc[seeds].to_numpy(), references.loc[seeds].to_numpy()))
    return pairs


def estimate_accuracy_changes(pairs: list[tuple[Array, Array]]) -> AccuracyChanges:
    """Return the relative changes from the reference in the result of `pair_accuracy`."""
    return AccuracyChanges(*(estimate_relative_change(*pair) for pair in pairs))


def compute_accuracy_ratio(trials: Trials, reference_model: Model, model: Model) -> float:
    """Return the accuracy of `model` relative to `reference_model`; below 1 means less accurate.

    It is the inverse ratio of RMSE if the recommender predicts ratings, and otherwise the ratio of NDCG@10.

    Args:
        trials: The finished trials of one recommender and defence.
        reference_model: The model to compare with.
        model: The model to compare.
    """

    def compute_mean_accuracy(metric: str, model: Model) -> float:
        values = get_accuracy_values(trials, metric, model)
        count = int(np.count_nonzero(~np.isnan(values)))
        return float(np.nansum(values)) / count if count else math.nan

    numerator = compute_mean_accuracy("rmse", reference_model)
    denominator = compute_mean_accuracy("rmse", model)
    if math.isnan(numerator):
        numerator = compute_mean_accuracy("ndcg@10", model)
        denominator = compute_mean_accuracy("ndcg@10", reference_model)
    return numerator / denominator if denominator else math.nan
