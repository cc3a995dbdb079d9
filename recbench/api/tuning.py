"""Tuning recommenders on validation data."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from recbench.api.datasets import create_dataset_labels
from recbench.api.running import DEFAULT_OUT, validate_jobs, validate_timeout
from recbench.contracts.dataset import Dataset
from recbench.contracts.recommender import Recommender, validate_search_space
from recbench.data import Interactions, Split
from recbench.data.splits import create_validation_split
from recbench.errors import InputError, create_unknown_name_error
from recbench.execution.executors import create_local_executor
from recbench.execution.progress import track_progress
from recbench.execution.resources import count_affordable_workers
from recbench.planning.datasets import read_dataset
from recbench.planning.suite import ensure_list, validate_device
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import PluginFiles, discover_plugins, read_plugin_files
from recbench.registry.selectors import PluginSpec, Selector, resolve_selector
from recbench.storage.failure import Failure
from recbench.tuning.scheduling import run_searches
from recbench.tuning.scoring import Metric, score_baseline
from recbench.tuning.search import Search, TuningSettings
from recbench.tuning.store import ScoreStore
from recbench.tuning.suite_file import (
    format_absolute_selector,
    get_explicit_parameters,
    prepare_suite_path,
    validate_writable_spec,
    write_suite,
)

log = logging.getLogger(__name__)

_MAX_TRIALS = 10_000
_COLUMNS = [
    "dataset", "recommender", "metric", "baseline", "default", "tuned", "trials", "failed_trials",
    "selector", "status", "reason", "traceback",
]  # fmt: skip


def tune(
    datasets: Selector | Sequence[Selector],
    recommenders: Selector | Sequence[Selector],
    *,
    to: str | Path | None = None,
    trials: int = 30,
    metric: Metric = "ndcg@10",
    seed: int = 0,
    out: str | Path = DEFAULT_OUT,
    jobs: int | None = None,
    timeout: float | None = None,
    device: str | None = None,
    columns: str | None = None,
    plugins: PluginFiles = (),
    progress: bool = True,
) -> pd.DataFrame:
    """Search each recommender's `search_space` on each dataset, with validation data only.

    The result depends neither on `jobs` nor on interruptions.

    Args:
        datasets: The dataset selectors.
        recommenders: The recommender selectors. The parameters that they set stay fixed.
        to: The suite file to write, with a part for each dataset. A model without a score is omitted.
        trials: The configurations to try for each dataset and recommender. The first is the default one.
        metric: `ndcg@10` or `rmse`.
        seed: The seed of the search and of the fits.
        out: The results directory. Scores are stored there, so that a later call resumes.
        jobs: The number of worker processes; by default, as many as cores and memory allow. 0 runs the
            trials in this process, for debugging.
        timeout: The seconds after which a trial fails.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        columns: The column mapping of files and tables.
        plugins: Plugin files to load.
        progress: Report progress on stderr.

    Returns:
        A row for each dataset and recommender. `default` and `tuned` are validation scores, and `baseline` is
        that of popularity, or for `rmse` of the item means. `selector` names the tuned model. `status` is
        "failed" only if every trial failed. `attrs["runs_programs"]` tells whether the suite needs
        `allow_programs`.

    Raises:
        InputError: An argument, dataset or search space is invalid, or `to` is a file that this function did
            not write.
    """
    validate_jobs(jobs)
    validate_timeout(timeout, jobs)
    if not 1 <= trials <= _MAX_TRIALS:
        raise InputError(f"trials must be from 1 to {_MAX_TRIALS:,}; got {trials}.")
    if metric not in get_args(Metric):
        raise create_unknown_name_error("metric", metric, get_args(Metric))
    settings = TuningSettings(trials, metric, seed, validate_device(device or "cpu"))
    plugin_files = read_plugin_files(plugins)
    registry = discover_plugins(plugin_files)
    resolve_data, resolve_model = (
        partial(resolve_dataset, registry),
        partial(resolve_selector, registry, Recommender),
    )
    dataset_specs = _drop_duplicates([resolve_data(selector, columns) for selector in ensure_list(datasets)])
    models = _drop_duplicates([resolve_model(selector) for selector in ensure_list(recommenders)])
    if not dataset_specs or not models:
        raise InputError("Name a dataset with -d and a recommender with -r. To see them: recbench list")
    for model in models:
        _validate_model(model, metric)
    if to is not None:
        for dataset in dataset_specs:
            validate_writable_spec(dataset, resolve_data)
        for model in models:
            validate_writable_spec(model, resolve_model)
        prepare_suite_path(Path(to))

    searches_by_dataset = _create_searches(dataset_specs, models, settings)
    searches = [
        search for group in searches_by_dataset.values() for search in group if not search.skip_reason
    ]
    if searches:
        store = ScoreStore(out)
        store.create()
        trial_count = sum(search.sampler.trial_count for search in searches)
        if jobs is None:
            jobs = max(count_affordable_workers(max(map(Search.estimate_max_worker_bytes, searches))), 1)
        splits = {search.validation.fingerprint: search.validation for search in searches}.values()
        with create_local_executor(splits, plugin_files, min(jobs, trial_count), timeout) as executor:
            finished_trials = run_searches(searches, executor, store)
            for _ in track_progress(finished_trials, trial_count) if progress else finished_trials:
                pass

    rows: list[dict[str, Any]] = []
    selectors_by_dataset: dict[str, list[str]] = defaultdict(list)
    for dataset, group in searches_by_dataset.items():
        baseline = score_baseline(group[0].validation, metric)
        for search in group:
            rows.append({"metric": metric, "baseline": baseline} | _summarize_search(search))
            if selector := rows[-1].get("selector"):
                selectors_by_dataset[format_absolute_selector(dataset)].append(selector)
    if to is not None and selectors_by_dataset:
        summary = f"Recommenders tuned for {metric} on validation data, with trials={trials} and seed={seed}."
        write_suite(Path(to), summary, selectors_by_dataset)
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.attrs["runs_programs"] = any(spec.runs_programs for spec in (*dataset_specs, *models))
    return table


def _drop_duplicates(specs: list[PluginSpec[Any]]) -> list[PluginSpec[Any]]:
    """Keep one of the specs that have the same plugin, values and explicitly set parameters."""
    return list({(spec.declared_plugin, spec.canonical, spec.label): spec for spec in specs}.values())


def _validate_model(model: PluginSpec[Recommender], metric: Metric) -> None:
    validate_search_space(model.build(), get_explicit_parameters(model))
    if metric == "rmse" and not model.plugin.predicts_ratings:
        raise InputError(f"metric=rmse needs predicted ratings, and {model.label} has none. Use ndcg@10.")


def _create_searches(
    datasets: list[PluginSpec[Dataset]], models: list[PluginSpec[Recommender]], settings: TuningSettings
) -> dict[PluginSpec[Dataset], list[Search]]:
    splits, dataset_ids = {}, {}
    for dataset in datasets:
        split = read_dataset(dataset)[1]
        splits[dataset] = _create_nonempty_validation_split(dataset, split.train)
        dataset_ids[dataset] = dataset.label, split.fingerprint
    labels = create_dataset_labels(dataset_ids.values())
    return {
        dataset: [Search(model, labels[dataset_ids[dataset]], validation, settings) for model in models]
        for dataset, validation in splits.items()
    }


def _create_nonempty_validation_split(dataset: PluginSpec[Dataset], train: Interactions) -> Split:
    validation = create_validation_split(train)
    if not len(validation.test.positives()):
        raise InputError(
            f"{dataset.label} leaves nothing to validate on. Users need at least two training interactions."
        )
    return validation


def _summarize_search(search: Search) -> dict[str, Any]:
    """Return the row of a finished search, and log what the row does not show."""
    name = f"{search.recommender.label} on {search.dataset_label}"
    failures = [trial.result for trial in search.trials if isinstance(trial.result, Failure)]
    row = {
        "dataset": search.dataset_label,
        "recommender": search.recommender.label,
        "trials": len(search.trials),
        "failed_trials": len(failures),
    }
    if search.skip_reason:
        log.warning("%s is skipped: %s.", name, search.skip_reason)
        return row | vars(Failure("skipped", search.skip_reason))
    best_trial, default_result = search.find_best_trial(), search.trials[0].result
    if isinstance(best_trial.recommender, Failure) or isinstance(best_trial.result, Failure):
        return row | vars(failures[0])
    if not search.space:
        log.info("%s has nothing to tune, so it keeps its parameters.", name)
    if failures:
        log.warning("%s: %d trials failed. The first: %s", name, len(failures), failures[0].reason)
    return row | {
        "default": None if isinstance(default_result, Failure) else default_result,
        "tuned": best_trial.result,
        "selector": format_absolute_selector(best_trial.recommender),
        "status": "ok",
    }
