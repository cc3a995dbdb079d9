"""Running the trials of several searches on one executor."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from recbench.execution.executors import Executor, get_job_result
from recbench.execution.process_pool import is_pool_failure
from recbench.execution.signals import defer_interrupts
from recbench.registry.selectors import PluginSpec
from recbench.storage.failure import Failure
from recbench.tuning.scoring import score_configuration
from recbench.tuning.search import Search, TuningTrial
from recbench.tuning.store import ScoreStore

# More than one, so that no worker idles while the next trial is proposed.
_JOBS_PER_WORKER = 2
# On Windows, a wait without a timeout cannot be interrupted.
_POLL_INTERVAL_SECONDS = 1


def run_searches(searches: list[Search], executor: Executor, store: ScoreStore) -> Iterator[TuningTrial]:
    """Finish `searches`, and yield each trial once it has a result.

    A search resumes by starting again: it makes the same proposals, whose scores are in `store`. Failures are
    not stored, so they are tried again.
    """
    max_running = max(1, _JOBS_PER_WORKER * executor.get_capacity())
    running_jobs: dict[Future[bytes], tuple[Search, TuningTrial]] = {}

    def submit_trial(search: Search, trial: TuningTrial) -> None:
        settings = search.settings
        arguments = trial.recommender, settings.metric, settings.seed, settings.device
        future = executor.submit(search.validation.fingerprint, score_configuration, *arguments)
        running_jobs[future] = search, trial

    while True:
        for search in searches:
            while len(running_jobs) < max_running and (trial := search.propose_trial()):
                model = trial.recommender
                trial.result = model if isinstance(model, Failure) else store.get(trial.key)
                if trial.result is None:
                    submit_trial(search, trial)
                else:
                    yield trial
        if not running_jobs:
            return
        for future in wait(running_jobs, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            search, trial = running_jobs.pop(future)
            if is_pool_failure(future):
                submit_trial(search, trial)
                continue
            trial.result = get_job_result(future)
            if isinstance(trial.result, float) and isinstance(trial.recommender, PluginSpec):
                labels = {"dataset": search.dataset_label, "recommender": trial.recommender.label}
                with defer_interrupts():
                    store.put(trial.key, trial.result, **labels, metric=search.settings.metric)
            yield trial
