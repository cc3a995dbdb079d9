"""The pool of worker processes: starting, restarting and stopping them."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import Future, InvalidStateError
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import psutil
from pebble import ProcessPool
from threadpoolctl import threadpool_limits

from recbench.errors import InputError
from recbench.execution.accelerate import limit_accelerate_threads
from recbench.execution.signals import block_sigint, defer_interrupts
from recbench.execution.worker import Job, record_semaphores

_MAX_RESTARTS = 3
_JOIN_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class _OrderedShutdownPool(ProcessPool):
    def _stop_pool(self) -> None:
        """Stop the workers first: closing the channels unlinks semaphores that a starting worker opens.

        The joins have a timeout, because KeyboardInterrupt can leave a future's lock acquired.
        """
        if self._pool_manager_loop is not None:  # the thread that replaces stopped workers
            self._pool_manager_loop.join(_JOIN_TIMEOUT_SECONDS)
        manager: Any = self._pool_manager
        manager.worker_manager.force_stop_workers()
        manager.stop()
        for thread in self._loops:
            thread.join(_JOIN_TIMEOUT_SECONDS)


class WorkerPool:
    """A Pebble pool that is replaced when it breaks, which happens if a worker dies while no job runs."""

    def __init__(self, worker_count: int, timeout: float | None, directory: Path) -> None:
        self._create_pool = partial(
            _OrderedShutdownPool,
            worker_count,
            initializer=_initialize_worker,
            initargs=(directory,),
            context=cast(Any, _WorkerContext()),
        )
        self._pool, self._timeout = self._create_pool(), cast(float, timeout)
        self._lock, self._pending_futures, self._restart_count = threading.Lock(), set[Future[bytes]](), 0
        self._is_closed = threading.Event()
        threading.Thread(target=self._watch_pool, daemon=True).start()

    def schedule(self, job: Job) -> Future[bytes]:
        """Queue `job`. Raise InputError if the pool needs more than `_MAX_RESTARTS` restarts in a row."""
        with defer_interrupts(), self._lock:  # Pebble cannot stop a partly started pool
            future: Future[bytes]
            try:
                if not self._pool.active:  # the first access starts the workers
                    self._restart()
                future = self._pool.schedule(job, timeout=self._timeout)
            except RuntimeError:  # a worker died as the pool started, or after the check above
                self._pool.stop()  # type: ignore[no-untyped-call]
                future = Future()  # `_watch_pool` fails it
            self._pending_futures.add(future)
        future.add_done_callback(self._handle_done)
        return future

    def _handle_done(self, future: Future[bytes]) -> None:
        self._pending_futures.discard(future)
        if not is_pool_failure(future):
            self._restart_count = 0

    def _watch_pool(self) -> None:
        """Fail the jobs of a broken pool. Pebble never completes those that it had not yet dispatched."""
        while not self._is_closed.wait(_POLL_INTERVAL_SECONDS):
            with self._lock:
                if self._pending_futures and not self._is_closed.is_set() and not self._pool.active:
                    self._fail_pending_jobs()

    def _fail_pending_jobs(self) -> None:
        for future in list(self._pending_futures):
            with suppress(InvalidStateError):  # Pebble has just completed it
                future.set_exception(BrokenProcessPool())

    def _restart(self) -> None:
        self._stop_pool()
        self._fail_pending_jobs()
        self._restart_count += 1
        if self._restart_count > _MAX_RESTARTS:
            raise InputError(
                "Workers repeatedly exit during startup. Finished trials are kept: free memory or "
                "lower --jobs, and run again."
            )
        self._pool = self._create_pool()

    def close(self) -> None:
        """Stop the workers, without waiting for their jobs."""
        self._is_closed.set()
        self._stop_pool()

    def _stop_pool(self) -> None:
        self._pool.stop()  # type: ignore[no-untyped-call]
        self._pool.join()


def is_pool_failure(future: Future[bytes]) -> bool:
    """Return True if the job failed only because its pool broke, so that it can be submitted again."""
    return isinstance(future.exception(), BrokenProcessPool)


def _initialize_worker(directory: Path) -> None:
    # Pebble has set SIGINT to be ignored by now. A plugin's subprocesses would inherit the mask.
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    record_semaphores(directory)
    # When memory runs out, Linux then kills the largest worker instead of the parent process.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # The variables apply to libraries that load later, and the limit to those already loaded.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    threadpool_limits(1)
    os.dup2(2, 1)  # output from compiled code must not mix with the results on stdout
    # Pebble's handler would wait for compiled code to return.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "linux":  # the thread below cannot run while compiled code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class _WorkerProcess(SpawnProcess):
    def start(self) -> None:
        # Spawning would run the user's script again in each worker. Its classes are pickled by value instead.
        main_module = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            # A worker loads NumPy, and so Accelerate, before its initializer runs.
            with block_sigint(), limit_accelerate_threads():
                super().start()
        finally:
            sys.modules["__main__"] = main_module

    def terminate(self) -> None:
        """Also terminate the worker's subprocesses in this process group: they ignore SIGINT as it does."""
        descendants: list[psutil.Process] = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self.pid).children(recursive=True) if self.is_alive() else []
        super().terminate()
        for process in descendants:
            with suppress(OSError, psutil.Error):
                if sys.platform == "win32" or os.getpgid(process.pid) == os.getpgrp():
                    process.terminate()


class _WorkerContext(SpawnContext):
    Process = _WorkerProcess
