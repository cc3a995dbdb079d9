"""Running and planning the trials of a suite."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from recbench.analysis.results import build_results_table
from recbench.errors import InputError
from recbench.execution.estimate import estimate_seconds
from recbench.execution.progress import track_progress
from recbench.execution.resources import choose_worker_count, select_shard
from recbench.execution.runner import (
    create_dask_factory,
    create_local_factory,
    find_reusable_records,
    run_plan,
)
from recbench.planning.plan import Plan, create_plan
from recbench.planning.suite import Suite, load_suite
from recbench.registry.discovery import PluginFile, PluginFiles, discover_plugins, read_plugin_files
from recbench.storage.store import ResultStore

log = logging.getLogger(__name__)

DEFAULT_OUT = "recbench-results"
MAX_JOBS = 4096


def run(
    suite: str | Path | None = None,
    *,
    out: str | Path = DEFAULT_OUT,
    jobs: int | None = None,
    timeout: float | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
    allow_programs: bool = False,
    plugins: PluginFiles = (),
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Run a matrix of trials, reusing those that the results directory `out` already contains.

    Args:
        suite: A suite's name or path. The default is `quick`, or `basic` if `settings` names datasets,
            recommenders, attackers or intents.
        out: The results directory.
        jobs: The number of worker processes; by default, as many as cores and memory allow. 0 runs the
            trials in this process, for debugging.
        timeout: The seconds after which a trial fails.
        scheduler: The address of a Dask cluster to run on.
        shard: The part of the trials to run, such as "2/8".
        allow_programs: Allow a suite file to name plugins that run programs.
        plugins: Plugin files to load.
        progress: Report progress on stderr.
        **settings: Overrides of the suite: datasets, recommenders, attackers, intents, defences, budgets,
            max_ratings, queries, seeds, targets, target_ids, retrain, observed_share, eval_users, columns
            and device.

    Returns:
        A row for each trial of the suite, including the reused ones.

    Raises:
        InputError: An argument or dataset is invalid, or the results cannot be written.
    """
    validate_jobs(jobs)
    validate_timeout(timeout, jobs)
    if scheduler is not None and jobs is not None:
        raise InputError(f"jobs={jobs} has no effect with a scheduler, whose workers set it. Omit jobs.")
    plugin_files = read_plugin_files(plugins)
    trial_plan = _plan_suite(suite, settings, shard, plugin_files, allow_programs)
    if scheduler is None:
        create_executor = create_local_factory(plugin_files, choose_worker_count(trial_plan, jobs), timeout)
    else:
        create_executor = create_dask_factory(scheduler, plugin_files, timeout)
    records = run_plan(
        trial_plan,
        ResultStore(out),
        create_executor,
        track=track_progress if progress else lambda trials, _: trials,
    )
    for warning, count in Counter(warning for record in records for warning in record.warnings).items():
        log.warning("In %d of %d trials: %s", count, len(records), warning)
    return build_results_table(records)


def validate_jobs(jobs: int | None) -> None:
    """Raise InputError unless `jobs` is None or in [0, MAX_JOBS]."""
    if jobs is not None and not 0 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be 0 or more, and at most {MAX_JOBS:,}; got {jobs}.")


def validate_timeout(timeout: float | None, jobs: int | None) -> None:
    """Raise InputError unless `timeout` is None, or is positive and `jobs` allows worker processes."""
    if timeout is not None and not timeout > 0:
        raise InputError(f"timeout must be above 0; got {timeout}.")
    if timeout is not None and jobs == 0:
        raise InputError(f"timeout={timeout} needs worker processes. Set jobs to 1 or more.")


def plan(
    suite: str | Path | None = None,
    *,
    out: str | Path = DEFAULT_OUT,
    estimate: bool = False,
    shard: str | None = None,
    jobs: int | None = None,
    allow_programs: bool = False,
    plugins: PluginFiles = (),
    **settings: Any,
) -> pd.DataFrame:
    """Count the trials that `run` would run, reuse or skip with these arguments. Nothing is written.

    `estimate` fills in `core_hours`, by timing each recommender and attacker on a sample of the users.

    Returns:
        A row for each combination of plugins and budget, with the columns `to_run`, `cached`, `skipped`,
        `core_hours` and `reason`. With `estimate`, `attrs["workers"]` is the number of workers.
    """
    validate_jobs(jobs)
    plugin_files = read_plugin_files(plugins)
    trial_plan = _plan_suite(suite, settings, shard, plugin_files, allow_programs)
    reusable_records = find_reusable_records(trial_plan, ResultStore(out))
    pending = [
        trial
        for trial in trial_plan.trials
        if trial not in reusable_records and trial not in trial_plan.planning_failures
    ]
    worker_count = max(choose_worker_count(trial_plan, jobs), 1) if estimate else None
    seconds = (
        estimate_seconds(pending, trial_plan, worker_count, plugin_files)
        if worker_count
        else dict.fromkeys(pending, math.nan)
    )
    rows = []
    for trial in trial_plan.trials:
        failure = trial_plan.planning_failures.get(trial)
        state = "skipped" if failure else "cached" if trial in reusable_records else "to_run"
        counts = {column: int(column == state) for column in ("to_run", "cached", "skipped")}
        rows.append(
            {
                **trial.labels,
                **counts,
                "core_hours": seconds.get(trial, 0) / 3600,
                "reason": failure and failure.reason,
            }
        )
    combination = ["dataset", "recommender", "attacker", "intent", "defence", "budget"]
    groups = pd.DataFrame(rows).groupby(combination, dropna=False, sort=False, as_index=False)
    totals: dict[str, Any] = dict.fromkeys(["to_run", "cached", "skipped"], "sum")
    totals |= {"core_hours": lambda hours: hours.sum(skipna=False), "reason": "first"}
    table = groups.agg(totals)
    table.attrs["workers"] = worker_count
    return table


def _plan_suite(
    suite: str | Path | None,
    overrides: dict[str, Any],
    shard: str | None,
    plugin_files: tuple[PluginFile, ...],
    allow_programs: bool,
) -> Plan:
    registry = discover_plugins(plugin_files)
    suite_parts = load_suite(Suite, registry, suite, overrides, allow_programs)
    return select_shard(create_plan(registry, suite_parts), shard)
