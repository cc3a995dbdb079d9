"""Running a plan: stored records are reused, and new records are stored as their trials finish."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from recbench.data import Split
from recbench.execution.deadline import NO_DEADLINE, Deadline
from recbench.execution.executors import Executor, create_local_executor
from recbench.execution.scheduling import BaselineCache, FinishedTrial, execute_trials
from recbench.execution.signals import defer_interrupts
from recbench.planning.plan import Plan
from recbench.planning.spec import TrialSpec
from recbench.registry.discovery import PluginFile
from recbench.storage.record import Record
from recbench.storage.store import ResultStore

log = logging.getLogger(__name__)

# Creates an executor for these splits and trials. It is called only if there is a trial to run.
ExecutorFactory = Callable[[list[Split], list[TrialSpec]], AbstractContextManager[Executor]]


def create_local_factory(
    plugin_files: tuple[PluginFile, ...], jobs: int, timeout: float | None
) -> ExecutorFactory:
    """Return a factory of local executors with at most `jobs` worker processes."""
    return lambda splits, trials: create_local_executor(splits, plugin_files, min(jobs, len(trials)), timeout)


def create_dask_factory(
    address: str, plugin_files: tuple[PluginFile, ...], timeout: float | None
) -> ExecutorFactory:
    """Return a factory of executors on the Dask cluster at `address`."""
    from recbench.execution.cluster import create_dask_executor  # Dask is optional, and slow to import

    def create_executor(splits: list[Split], trials: list[TrialSpec]) -> AbstractContextManager[Executor]:
        specs = {spec for trial in trials for spec in trial.plugins.values()}
        libraries = tuple(sorted({name for spec in specs for name in spec.libraries}))
        return create_dask_executor(address, splits, plugin_files, libraries, timeout)

    return create_executor


def find_reusable_records(
    plan: Plan, store: ResultStore, *, make_current: bool = False
) -> dict[TrialSpec, Record]:
    """Return the stored records of the plan's trials, with the plan's labels. Failures are never reused."""
    return {trial: record for trial in plan.trials if (record := _find_record(trial, store, make_current))}


def run_plan(
    plan: Plan,
    store: ResultStore,
    create_executor: ExecutorFactory,
    *,
    track: Callable[[Iterator[FinishedTrial], int], Iterator[FinishedTrial]] = lambda trials, _: trials,
    deadline: Deadline = NO_DEADLINE,
    baseline_cache: BaselineCache | None = None,
    log_level: int = logging.INFO,
) -> list[Record]:
    """Run the trials of `plan` that have no reusable record in `store`, and store their records.

    Args:
        plan: The trials and their data.
        store: The results directory.
        create_executor: Creates the executor that runs the trials.
        track: Wraps the iterator of finishing trials, whose length it also receives, to report progress.
        deadline: When it expires, unfinished trials are dropped.
        baseline_cache: Shares baselines between calls whose plans have trials of the same groups.
        log_level: The level at which the numbers of trials are logged.

    Returns:
        A record for each trial that was not dropped, in the plan's order.
    """
    store.create()
    records = find_reusable_records(plan, store, make_current=True)
    for trial, failure in plan.planning_failures.items():
        if trial not in records:
            records[trial] = trial.create_failure_record(failure)
            store.put(records[trial])
    pending = [trial for trial in plan.trials if trial not in records]
    skipped_count = len(plan.planning_failures)
    counts = len(pending), len(records) - skipped_count, skipped_count
    log.log(log_level, "%d trials to run, %d cached, %d skipped", *counts)
    changed_count = 0
    if pending:
        with create_executor(plan.get_splits(pending), pending) as executor:
            finished_trials = track(execute_trials(pending, executor, deadline, baseline_cache), len(pending))
            for trial, (record, packed_profiles) in finished_trials:
                # A concurrent run in the same directory may have finished the trial.
                if record.status == "failed" and (stored_record := _find_record(trial, store)):
                    records[trial] = stored_record
                else:
                    with defer_interrupts():
                        superseded = store.put(record, packed_profiles)
                    records[trial] = record
                    changed_count += bool(superseded and _has_undeclared_change(superseded, record))
    if changed_count:
        log.warning(
            "An edit changed the results of %d trials, but no revision or protocol was raised. Boards pool "
            "them with trials that the old code computed: raise the revision, or run those again.",
            changed_count,
        )
    return [records[trial] for trial in plan.trials if trial in records]


def _find_record(trial: TrialSpec, store: ResultStore, make_current: bool = False) -> Record | None:
    record = store.get(trial.trial_id, trial.key, trial.code_hash, make_current=make_current)
    return record and record.model_copy(update=trial.labels)


def _has_undeclared_change(earlier: Record, later: Record) -> bool:
    """Return True if the losses differ although the key and environment do not. GPU results may vary."""
    is_same_setup = (earlier.key, earlier.environment) == (later.key, later.environment)
    earlier_losses, later_losses = (
        (record.loss_control, record.loss_attacked) for record in (earlier, later)
    )
    return is_same_setup and later.device == "cpu" and earlier_losses != later_losses
