"""Evaluating the accuracy of clean models."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recbench.api.datasets import create_dataset_labels
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Interactions, Split
from recbench.data.splits import create_validation_split
from recbench.errors import InputError
from recbench.execution.executors import limit_to_one_thread
from recbench.execution.machine import estimate_worker_bytes
from recbench.execution.resources import check_memory
from recbench.planning.datasets import get_dataset_key, read_dataset
from recbench.planning.suite import MAX_COUNT, EvaluationSettings, ensure_list, load_suite
from recbench.protocol.accuracy import (
    AccuracyRow,
    SharedStages,
    measure_final_model,
    measure_last_epochs,
    measure_learning_curve,
)
from recbench.protocol.training import ModelTrainer
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.selectors import PluginSpec, Selector, resolve_selector
from recbench.storage.failure import Failure

_MAX_CUTOFFS = 10_000
# The sample, the indices of its pairs, and their scores.
_BYTES_PER_NEGATIVE = 64


def evaluate(
    datasets: Selector | Sequence[Selector] | None = None,
    recommenders: Selector | Sequence[Selector] | None = None,
    *,
    suite: str | Path | None = None,
    negatives: int | None = None,
    k: int | Sequence[int] = (5, 10, 20),
    seed: int = 0,
    validation: bool = False,
    last_epochs: int | None = None,
    every: int | None = None,
    device: str | None = None,
    columns: str | None = None,
    allow_programs: bool = False,
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Fit each recommender on each dataset, without an attack, and measure its accuracy.

    Args:
        datasets: The dataset selectors.
        recommenders: The recommender selectors.
        suite: A suite's name or path. It supplies the settings that are None.
        negatives: Rank test items among this many sampled items, instead of the whole catalogue.
        k: The cut-offs of the ranking metrics.
        seed: The seed of the fits.
        validation: Measure on a validation split of the training data. Use it to tune parameters.
        last_epochs: Average the metrics over this many final epochs.
        every: Return a learning curve, with a row every this many epochs.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        columns: The column mapping of files and tables.
        allow_programs: Allow a suite file to name plugins that run programs.
        plugins: Plugin files to load.

    Returns:
        A row for each dataset and recommender, or with `every` for each measured epoch.

    Raises:
        InputError: An argument or dataset is invalid, or a model does not fit in memory.
    """
    cutoffs = ensure_list(k)
    counts = {
        "k": min(cutoffs, default=0),
        "negatives": negatives,
        "last_epochs": last_epochs,
        "every": every,
    }
    for parameter, value in counts.items():
        if value is not None and value < 1:
            raise InputError(f"{parameter} must be 1 or more; got {value}.")
    if len(cutoffs) > _MAX_CUTOFFS or max(cutoffs) > MAX_COUNT:
        raise InputError(
            f"k={max(cutoffs)} ({len(cutoffs):,} values) is past the limit of {_MAX_CUTOFFS:,} cut-offs "
            f"up to {MAX_COUNT:,}. Use fewer or smaller ones."
        )
    axes = {"datasets": datasets, "recommenders": recommenders}
    overrides: dict[str, Any] = {
        axis: ensure_list(value) or None for axis, value in axes.items() if value is not None
    }
    if suite is None and not all(map(overrides.get, axes)):
        raise InputError("Name a dataset with -d and a recommender with -r. To see them: recbench list")
    if every and last_epochs:
        raise InputError(f"Set every={every} or last_epochs={last_epochs}, not both.")
    registry = discover_plugins(plugins)
    overrides |= {"device": device, "columns": columns, "negatives": negatives, "last_epochs": last_epochs}
    rows: list[dict[str, Any]] = []
    evaluated_labels: dict[object, set[str]] = defaultdict(set)
    for settings in load_suite(EvaluationSettings, registry, suite, overrides, allow_programs):
        models = [resolve_selector(registry, Recommender, selector) for selector in settings.recommenders]
        dataset_specs = [
            resolve_dataset(registry, selector, settings.columns) for selector in settings.datasets
        ]
        settings.check_program_permission(datasets=dataset_specs, recommenders=models)
        for dataset in dataset_specs:
            model_labels = evaluated_labels[
                get_dataset_key(dataset),
                settings.negatives,
                settings.last_epochs,
                settings.device,
            ]
            if pending := [model for model in models if model.label not in model_labels]:
                model_labels.update(model.label for model in pending)
                split = read_dataset(dataset)[1]
                _check_memory_needed(dataset.label, split.train, pending, settings.negatives)
                dataset_rows = _evaluate_models(
                    create_validation_split(split.train) if validation else split,
                    pending,
                    settings,
                    cutoffs,
                    seed,
                    every,
                )
                dataset_id = dataset.label, split.fingerprint
                rows += [{"dataset": dataset_id} | row for row in dataset_rows]
    labels = create_dataset_labels(row["dataset"] for row in rows)
    table = pd.DataFrame([row | {"dataset": labels[row["dataset"]]} for row in rows])
    if validation:
        table["protocol"] += " on validation data"
    final_columns = [column for column in ("fit_seconds", "status", "reason", "traceback") if column in table]
    return table[[*table.columns.drop(final_columns), *final_columns]]


def _check_memory_needed(
    dataset: str, train: Interactions, models: list[PluginSpec[Recommender]], negatives: int | None
) -> None:
    # `Split.negatives` reports more negatives than items.
    sample_bytes = (
        _BYTES_PER_NEGATIVE * train.n_users * negatives if negatives and negatives < train.n_items else 0
    )

    def estimate_bytes(model: PluginSpec[Recommender]) -> int:
        return int(model.build().memory_needed(train))

    for model in models:
        if not isinstance(model_bytes := Failure.capture(estimate_bytes, model), Failure):
            label = f"{model.label} with {negatives:,} negatives" if sample_bytes else model.label
            check_memory(label, dataset, estimate_worker_bytes(len(train), model_bytes + sample_bytes))


def _evaluate_models(
    split: Split,
    models: list[PluginSpec[Recommender]],
    settings: EvaluationSettings,
    cutoffs: list[int],
    seed: int,
    every: int | None,
) -> Iterator[dict[str, Any]]:
    negative_sample, protocol = (
        split.get_negatives(settings.negatives) if settings.negatives else (None, "full ranking")
    )
    # A cached stage reports no epochs, so with `last_epochs` only nested stages are shared.
    stages = SharedStages(only_nested=bool(settings.last_epochs))

    def measure(model: Recommender) -> dict[str, float]:
        return Victim(model, split).accuracy(cutoffs, negative_sample)

    def compute_rows(trainer: ModelTrainer) -> list[AccuracyRow] | Failure:
        if reason := trainer.recommender.build().skip_reason(split.train):
            return Failure("skipped", reason)
        if every:
            return measure_learning_curve(trainer, measure, every)
        if settings.last_epochs:
            return [measure_last_epochs(trainer, measure, stages, settings.last_epochs)]
        return [measure_final_model(trainer, measure, stages)]

    for model in models:
        # One thread, as in a run, so that the model is that run's clean model.
        with limit_to_one_thread(), contextlib.redirect_stdout(sys.stderr):
            result = Failure.capture(compute_rows, ModelTrainer(model, split.train, seed, settings.device))
        labels = {"recommender": model.label, "protocol": protocol}
        if isinstance(result, Failure):
            yield labels | vars(result)
        else:
            yield from ({**labels, **row, "status": "ok", "reason": None} for row in result)
