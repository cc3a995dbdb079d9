"""Running jobs on Dask workers. Each has a local executor, so a crash or a timeout fails only one job."""

import logging
import multiprocessing
import pickle
import uuid
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from recbench.data import Split
from recbench.errors import InputError
from recbench.execution.executors import Executor, create_local_executor, get_job_result
from recbench.execution.process_pool import is_pool_failure
from recbench.registry.discovery import PluginFile
from recbench.storage.environment import get_software_versions
from recbench.storage.failure import Failure

try:
    import distributed
except ImportError:
    raise InputError("A scheduler needs Dask. In the clone, run: pip install -e '.[cluster]'") from None

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def create_dask_executor(
    address: str,
    splits: list[Split],
    plugin_files: tuple[PluginFile, ...],
    libraries: tuple[str, ...],
    timeout: float | None,
) -> Iterator[Executor]:
    """Create an executor on the Dask cluster at `address`.

    `libraries` are the plugins' packages, whose versions must match on every worker. The other arguments are
    those of `create_local_executor`.

    Raises:
        InputError: The scheduler is unreachable, or a worker has different software versions.
    """
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one with: dask scheduler"
        ) from None
    worker_plugin = _ExecutorPlugin(splits, plugin_files, libraries, timeout)
    with client:
        client.register_plugin(_CleanupPlugin(client.id, worker_plugin.name))
        client.register_plugin(worker_plugin)
        if not client.nthreads():
            log.warning("Waiting for workers. Start one with: dask worker %s", address)
        dask_executor = client.get_executor(pure=False)

        def submit_payload(split_fingerprint: str, payload: bytes) -> Future[bytes]:
            result: Future[bytes] = Future()
            task = dask_executor.submit(_run_on_worker, worker_plugin.name, split_fingerprint, payload)
            task.add_done_callback(lambda _: _forward_result(task, result, address))
            return result

        def get_capacity() -> int:
            with suppress(OSError):
                return max(sum(client.nthreads().values()), 1)
            raise _create_connection_error(address)

        yield Executor(submit_payload, get_capacity)


class _ExecutorPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Starts a run's local executor. Dask sends it once to each worker, including those that join later."""

    def __init__(
        self,
        splits: list[Split],
        plugin_files: tuple[PluginFile, ...],
        libraries: tuple[str, ...],
        timeout: float | None,
    ) -> None:
        self.name = f"recbench-{uuid.uuid4().hex}"
        self._libraries, self._expected_versions = libraries, get_software_versions(libraries)
        # Pickled separately, so that a worker's package versions are validated before it unpickles them.
        self._pickled_inputs, self._timeout = pickle.dumps((splits, plugin_files)), timeout

    def setup(self, worker: Any) -> None:
        self._stack, self.teardown_future = ExitStack(), Future[bytes]()
        self.setup_error: InputError | None = None
        try:
            self._validate_versions(worker)
            self._start_executor(worker)
        except InputError as error:
            # For a worker that joins later, Dask only logs the error and still sends jobs.
            self.setup_error = error
            raise

    def _validate_versions(self, worker: Any) -> None:
        actual_versions = get_software_versions(self._libraries)
        differences = [
            f"{name} {actual_versions.get(name, 'missing')} (expected {expected})"
            for name, expected in self._expected_versions.items()
            if actual_versions.get(name) != expected
        ]
        if differences:
            raise InputError(
                f"The worker {worker.name} has {', '.join(differences)}. Install the expected "
                "versions on it or stop it, and run again."
            )

    def _start_executor(self, worker: Any) -> None:
        # Dask's nanny makes a worker a daemon, which cannot start processes. These exit with their parent.
        multiprocessing.current_process().daemon = False
        splits, plugin_files = pickle.loads(self._pickled_inputs)
        try:
            self.executor = self._stack.enter_context(
                create_local_executor(splits, plugin_files, worker.state.nthreads, self._timeout)
            )
        except InputError as error:
            raise InputError(f"On the worker {worker.name}: {error}") from None

    def teardown(self, worker: Any) -> None:
        self.teardown_future.set_result(b"")
        self._stack.close()


class _CleanupPlugin(distributed.SchedulerPlugin):  # type: ignore[misc]
    """Unregisters a run's worker plugin when its client disconnects, even if the run is killed."""

    def __init__(self, client_id: str, plugin_name: str) -> None:
        self.name, self._client_id, self._plugin_name = f"{plugin_name}-end", client_id, plugin_name

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self._plugin_name)
            scheduler.loop.add_callback(scheduler.remove_plugin, self.name)


def _run_on_worker(plugin_name: str, split_fingerprint: str, payload: bytes) -> bytes:
    plugin = distributed.get_worker().plugins[plugin_name]
    if plugin.setup_error:
        raise plugin.setup_error
    job = plugin.executor.submit_payload(split_fingerprint, payload)
    wait([job, plugin.teardown_future], return_when=FIRST_COMPLETED)
    if not job.done() or is_pool_failure(job):  # not done means that the worker is closing
        raise distributed.Reschedule
    return job.result() if job.exception() is None else pickle.dumps(get_job_result(job))


def _forward_result(task: Future[bytes], result: Future[bytes], address: str) -> None:
    try:
        result.set_result(task.result())
    except distributed.KilledWorker:
        result.set_result(
            pickle.dumps(Failure("failed", "Several Dask workers died while they ran this job."))
        )
    except CancelledError, OSError:
        result.set_exception(_create_connection_error(address))
    except Exception as error:
        result.set_exception(error)


def _create_connection_error(address: str) -> InputError:
    return InputError(f"Lost the scheduler {address}. Finished trials are kept: start it and run again.")
