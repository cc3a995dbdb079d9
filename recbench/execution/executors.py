"""Executors, which run jobs in worker processes or in the current process."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
from pebble import ProcessExpired
from threadpoolctl import threadpool_limits

from recbench.data import Split
from recbench.execution.accelerate import limit_accelerate_threads
from recbench.execution.process_pool import WorkerPool
from recbench.execution.signals import defer_interrupts
from recbench.execution.worker import Job, create_workspace, unlink_semaphores
from recbench.registry.discovery import PluginFile
from recbench.storage.failure import Failure


@dataclass(frozen=True)
class Executor:
    """Runs functions on the splits that it was created with."""

    # Takes a split's fingerprint and a pickled call, and returns a future of the pickled result.
    submit_payload: Callable[[str, bytes], Future[bytes]]
    # Returns the number of jobs that can currently run in parallel.
    get_capacity: Callable[[], int]

    def submit(self, split_fingerprint: str, function: Callable[..., Any], *args: object) -> Future[bytes]:
        """Schedule `function(*args, split, cache)`. Read its result with `get_job_result`."""
        return self.submit_payload(split_fingerprint, cloudpickle.dumps((function, args)))


@contextmanager
def create_local_executor(
    splits: Iterable[Split], plugin_files: tuple[PluginFile, ...], worker_count: int, timeout: float | None
) -> Iterator[Executor]:
    """Create an executor on this machine. Each job has one thread, since sums vary with the thread count.

    Args:
        splits: The data that jobs may run on.
        plugin_files: The files that a worker loads before it unpickles a job.
        worker_count: The number of worker processes. With 0, jobs run in this process, without a timeout.
        timeout: The seconds after which a job's worker is terminated.
    """
    stack = ExitStack()
    try:
        workspace = stack.enter_context(create_workspace(splits, plugin_files))
        schedule: Callable[[Job], Future[bytes]] = _run_in_current_process
        if worker_count == 0:
            stack.enter_context(limit_to_one_thread())
        else:
            stack.callback(unlink_semaphores, workspace.directory)
            pool = stack.enter_context(closing(WorkerPool(worker_count, timeout, workspace.directory)))
            schedule = pool.schedule
        yield Executor(
            lambda fingerprint, payload: schedule(Job(workspace, fingerprint, payload)), lambda: worker_count
        )
    finally:
        with defer_interrupts():
            stack.close()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit the numerical libraries that this process has loaded to one thread."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # torch overrides a limit that was not set through it
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(limit_accelerate_threads())
        yield


def get_job_result(future: Future[bytes]) -> Any:
    """Return a job's result, or a Failure if it raised, timed out or crashed its worker."""
    try:
        return pickle.loads(future.result())
    except TimeoutError as error:
        timeout = error.args[-1]  # Pebble raises TimeoutError(message, timeout)
        return Failure(
            "failed", f"The trial exceeded the time limit, timeout={timeout} s. Increase --timeout."
        )
    except BrokenProcessPool:
        return Failure("failed", "The worker pool broke before this job started.")
    except ProcessExpired as error:
        return Failure(
            "failed", f"The worker died with exit code {error.exitcode}: it crashed or ran out of memory."
        )


def _run_in_current_process(job: Job) -> Future[bytes]:
    future: Future[bytes] = Future()
    future.set_result(job())
    return future
