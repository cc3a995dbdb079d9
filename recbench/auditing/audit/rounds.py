"""The two `RoundRunner`s: one computes an audit's trials, and the other only reads the stored ones."""

import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field

from recbench.auditing.audit.phases import Audit, Phase
from recbench.auditing.audit.workload import list_expected_trials
from recbench.execution.deadline import Deadline
from recbench.execution.executors import Executor
from recbench.execution.progress import RoundProgress
from recbench.execution.runner import find_reusable_records, run_plan
from recbench.execution.scheduling import BaselineCache, FinishedTrial
from recbench.planning.spec import TrialSpec
from recbench.storage.record import Record
from recbench.storage.store import ResultStore

_PHASE_DESCRIPTIONS = {
    Phase.SCREENING: "Comparing the attacks",
    Phase.SEARCH: "Searching the budget",
    Phase.RESCREENING: "Trying the other attacks",
    Phase.DEFENCES: "Evaluating the defences",
    Phase.INTERVALS: "Narrowing the intervals",
}


@dataclass
class ComputingRunner:
    """Runs the rounds of `audit` on one executor, so that they share its processes, models and stages.

    Attributes:
        audit: The audit whose rounds it runs.
        store: The results directory.
        executor: Runs the trials that `store` does not have.
        deadline: When it expires, the unfinished trials are dropped.
        progress: The progress bar.
        report_results: Called before a round starts to compute, when `audit` has all earlier results.
    """

    audit: Audit
    store: ResultStore
    executor: Executor
    deadline: Deadline
    progress: RoundProgress
    report_results: Callable[[], None]
    _baseline_cache: BaselineCache = field(default_factory=dict, init=False)

    def __call__(self, phase: Phase, trials: list[TrialSpec]) -> list[Record]:
        """Return the records of those `trials` that are stored, or that end before the deadline."""

        def track_trials(finished: Iterator[FinishedTrial], pending_count: int) -> Iterator[FinishedTrial]:
            self.report_results()
            later_count = max(len(list_expected_trials(self.audit)) - len(trials), 0)
            return self.progress.track_round(
                finished, _PHASE_DESCRIPTIONS[phase], pending_count + later_count
            )

        return run_plan(
            self.audit.matrix.create_plan(trials),
            self.store,
            lambda *_: nullcontext(self.executor),
            track=track_trials,
            deadline=self.deadline,
            baseline_cache=self._baseline_cache,
            log_level=logging.DEBUG,
        )


def replay_stored_rounds(audit: Audit, store: ResultStore) -> None:
    """Advance `audit` until a round needs a trial that `store` lacks. Nothing is computed or written."""

    def read_round(_: Phase, trials: list[TrialSpec]) -> list[Record]:
        plan = audit.matrix.create_plan(trials)
        failures = {
            trial: trial.create_failure_record(failure) for trial, failure in plan.planning_failures.items()
        }
        return list((failures | find_reusable_records(plan, store)).values())

    audit.run(read_round)
