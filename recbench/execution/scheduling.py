"""Scheduling trials on an executor: one job for a group's baselines, then one job for each trial."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from recbench.execution.deadline import Deadline
from recbench.execution.executors import Executor, get_job_result
from recbench.execution.process_pool import is_pool_failure
from recbench.planning.plan import group_trials
from recbench.planning.spec import TrialSpec
from recbench.protocol.baselines import Baseline, compute_baselines
from recbench.protocol.recording import TrialResult
from recbench.protocol.trial import run_trial
from recbench.storage.failure import Failure

FinishedTrial = tuple[TrialSpec, TrialResult]
# Carries baselines from one call of `execute_trials` to the next, which then does not refit the control.
BaselineCache = dict[Hashable, Baseline]

# How often the executor's capacity is read: a cluster can grow while no job finishes.
_POLL_INTERVAL_SECONDS = 1
# More than one, so that no worker idles while a record is written.
_JOBS_PER_WORKER = 3


@dataclass
class _JobQueue:
    """The jobs that have not been submitted. Trial jobs go first, so that records are stored early."""

    baseline_jobs: deque[_BaselineJob]
    trial_jobs: deque[_TrialJob]
    baseline_cache: BaselineCache | None

    def __len__(self) -> int:
        return len(self.baseline_jobs) + len(self.trial_jobs)

    def pop_next(self) -> _BaselineJob | _TrialJob:
        return self.trial_jobs.popleft() if self.trial_jobs else self.baseline_jobs.popleft()


@dataclass(frozen=True)
class _BaselineJob:
    """Computes the baselines of trials of one group."""

    trials: list[TrialSpec]

    def submit(self, executor: Executor) -> Future[bytes]:
        return executor.submit(self.trials[0].group.split_fingerprint, compute_baselines, self.trials)

    def requeue(self, queue: _JobQueue) -> None:
        queue.baseline_jobs.appendleft(self)

    def handle_result(
        self, result: list[Baseline | Failure] | Failure, queue: _JobQueue
    ) -> Iterator[FinishedTrial]:
        """Queue a job for each trial that has a baseline, and yield the failures of the others."""
        is_crash_or_timeout = (
            isinstance(result, Failure) and result.status == "failed" and not result.traceback
        )
        if is_crash_or_timeout and len(jobs := self._split_by_intent()) > 1:
            # Retry each intent separately, so that one which crashes or hangs fails only its trials.
            queue.baseline_jobs.extendleft(jobs)
            return
        baselines = [result] * len(self.trials) if isinstance(result, Failure) else result
        for trial, baseline in zip(self.trials, baselines, strict=True):
            if isinstance(baseline, Failure):
                yield trial, TrialResult(trial.create_failure_record(baseline))
            else:
                queue.trial_jobs.append(_TrialJob(trial, baseline))
                if queue.baseline_cache is not None:
                    queue.baseline_cache[_get_baseline_key(trial)] = baseline

    def _split_by_intent(self) -> list[_BaselineJob]:
        trials_by_intent = defaultdict(list)
        for trial in self.trials:
            trials_by_intent[trial.intent].append(trial)
        return [_BaselineJob(trials) for trials in trials_by_intent.values()]


@dataclass(frozen=True)
class _TrialJob:
    """Runs one trial."""

    trial: TrialSpec
    baseline: Baseline

    def submit(self, executor: Executor) -> Future[bytes]:
        return executor.submit(self.trial.group.split_fingerprint, run_trial, self.trial, self.baseline)

    def requeue(self, queue: _JobQueue) -> None:
        queue.trial_jobs.appendleft(self)

    def handle_result(self, result: TrialResult | Failure, queue: _JobQueue) -> Iterator[FinishedTrial]:
        """Yield the trial with its result."""
        if isinstance(result, Failure):
            result = TrialResult(self.trial.create_failure_record(result, self.baseline.target))
        yield self.trial, result


def _get_baseline_key(trial: TrialSpec) -> Hashable:
    return trial.group, trial.intent, trial.target_selector, trial.threat


def _create_queue(trials: list[TrialSpec], baseline_cache: BaselineCache | None) -> _JobQueue:
    trial_jobs: deque[_TrialJob] = deque()
    uncached_trials = []
    for trial in trials:
        if baseline_cache and (baseline := baseline_cache.get(_get_baseline_key(trial))):
            trial_jobs.append(_TrialJob(trial, baseline))
        else:
            uncached_trials.append(trial)
    return _JobQueue(deque(map(_BaselineJob, group_trials(uncached_trials))), trial_jobs, baseline_cache)


def execute_trials(
    trials: list[TrialSpec],
    executor: Executor,
    deadline: Deadline,
    baseline_cache: BaselineCache | None,
) -> Iterator[FinishedTrial]:
    """Run `trials`, and yield each as it finishes. Stop when `deadline` expires."""
    queue = _create_queue(trials, baseline_cache)
    running_jobs: dict[Future[bytes], _BaselineJob | _TrialJob] = {}
    next_poll_time = -math.inf
    while (queue or running_jobs) and (remaining_seconds := deadline.get_remaining_seconds()) > 0:
        if time.monotonic() >= next_poll_time:
            max_running = max(1, _JOBS_PER_WORKER * executor.get_capacity())
            next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
        while queue and len(running_jobs) < max_running:
            job = queue.pop_next()
            running_jobs[job.submit(executor)] = job
        timeout = min(remaining_seconds, _POLL_INTERVAL_SECONDS)
        for future in wait(running_jobs, timeout, return_when=FIRST_COMPLETED).done:
            job = running_jobs.pop(future)
            if is_pool_failure(future):
                job.requeue(queue)
            else:
                yield from job.handle_result(get_job_result(future), queue)
