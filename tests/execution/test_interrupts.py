"""SIGINT at specific points in real processes, and the cleanup of stopped workers."""

import _multiprocessing
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import psutil
import pytest

import recbench
import support
from support.polling import wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals to process groups"),
]

EVALUATE = f"evaluate -d {support.SMALL_DATASET} -r popularity"
RUN = (
    f"run -d {support.SMALL_DATASET} -r popularity -a clone -i promote-item "
    "--budget 8 --seeds 1 --targets 2 --jobs 1"
)
AUDIT = f"audit -d {support.SMALL_DATASET} -r popularity -a clone --jobs 1"
VERIFY = f"verify {Path(__file__).parents[2] / 'leaderboards'} --jobs 1"

# The start of the sitecustomize module, which the command and its workers run as their interpreters start.
PRELUDE = """
import os, signal, sys, time
from pathlib import Path

IS_WORKER = "--multiprocessing-fork" in sys.orig_argv
IS_COMMAND = "recbench" in sys.orig_argv

def send_sigint_to_group():
    os.killpg(0, signal.SIGINT)

def call_on_import(module_name, callback):
    class Finder:
        def find_spec(self, name, *_):
            if name == module_name:
                sys.meta_path.remove(self)
                callback()
    sys.meta_path.insert(0, Finder())

def call_after(owner, name, callback):
    original = getattr(owner, name)
    def wrapper(*args, **kwargs):
        result = original(*args, **kwargs)
        callback()
        return result
    setattr(owner, name, wrapper)

def call_in_job(callback):
    if IS_WORKER:
        from recbench.execution.worker import Job
        call_after(Job, "_run", callback)
"""


def list_group_processes(group_id):
    processes = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group_id and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


@pytest.fixture
def run_command(tmp_path):
    """Run recbench with `hook` in its sitecustomize, check that it exits cleanly, and return its stderr."""

    def run_command(command, hook="", status=130):
        (tmp_path / "sitecustomize.py").write_text(PRELUDE + textwrap.dedent(hook))
        (temporary_directory := tmp_path / "temporary").mkdir(exist_ok=True)
        python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        with subprocess.Popen(
            [sys.executable, "-m", "recbench", *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": python_path, "TMPDIR": str(temporary_directory)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        ) as process:
            try:
                stderr = process.communicate(timeout=60)[1]
                wait_until(lambda: not list_group_processes(process.pid), 10)
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == status, stderr
        assert not any(text in stderr for text in ("Traceback", "KeyboardInterrupt", "leaked")), stderr
        assert not list(temporary_directory.glob("recbench-*"))
        return stderr

    return run_command


@pytest.mark.parametrize("command", [RUN, f"{RUN} --dry-run", AUDIT], ids=["run", "dry-run", "audit"])
def test_sigint_during_worker_startup_stops_command(run_command, command):
    # The worker signals itself first, so that the command cannot stop it before it reacts.
    hook = """
    def interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("KeyboardInterrupt in a worker", file=sys.stderr)
        send_sigint_to_group()
    if IS_WORKER:
        interrupt()
    """
    assert "Stopped." in run_command(command, hook)


def test_replacement_worker_ignores_sigint_during_imports(run_command, tmp_path):
    hook = """
    if IS_WORKER and Path("crashed").exists():
        call_on_import("pebble", lambda: signal.raise_signal(signal.SIGINT))
    elif IS_WORKER:
        Path("crashed").touch()
        call_in_job(lambda: os._exit(1))
    """
    run_command(f"{RUN} --seeds 2", hook, status=1)
    assert sorted(recbench.results(tmp_path / "recbench-results").status) == ["failed", "failed", "ok", "ok"]


def test_sigint_during_pool_startup_stops_run(run_command):
    hook = """
    if IS_COMMAND:
        from multiprocessing import util
        original = util.spawnv_passfds
        def spawn(path, args, descriptors):
            pid = original(path, args, descriptors)
            if "--multiprocessing-fork" in args:  # the worker has not been sent its arguments yet
                signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
            return pid
        util.spawnv_passfds = spawn
    """
    assert "resume" in run_command(RUN, hook)


def test_starting_worker_is_stopped_before_its_semaphores_are_unlinked(run_command):
    hook = """
    if IS_WORKER:
        send_sigint_to_group()
        time.sleep(600)
    if IS_COMMAND:
        import multiprocessing
        from pebble.pool.channel import ChannelMutex
        call_after(ChannelMutex, "unlink", lambda: print(multiprocessing.active_children(), file=sys.stderr))
    """
    assert "[]" in run_command(RUN, hook).splitlines()


@pytest.mark.parametrize(
    ("command", "module_name"),
    [(RUN, "click"), (RUN, "numpy"), (EVALUATE, "recbench_builtin"), (VERIFY, "numpy")],
    ids=["startup", "run", "evaluate", "verify"],
)
def test_sigint_during_imports_stops_command(run_command, command, module_name):
    run_command(command, f"call_on_import({module_name!r}, send_sigint_to_group)")


@pytest.mark.parametrize("function_name", ["interrupt_in_finalizer", "raise_import_error"])
def test_sigint_stops_command_if_library_discards_exception(run_command, function_name):
    hook = f"""
    def interrupt_in_finalizer():
        class Resource:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)
        Resource()
        time.sleep(600)
    def raise_import_error():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            sys.excepthook(*sys.exc_info())  # as PyErr_Print does
        raise ImportError
    call_on_import("numpy", {function_name})
    """
    run_command(EVALUATE, hook)


def test_repeated_sigint_completes_shutdown_and_keeps_stored_trials(run_command, tmp_path):
    hook = """
    if IS_COMMAND:
        import atexit, click, pebble
        from recbench.storage.store import ResultStore
        for owner, name in [(ResultStore, "put"), (pebble.ProcessPool, "stop"), (click, "echo")]:
            call_after(owner, name, lambda: signal.raise_signal(signal.SIGINT))
        atexit.register(signal.raise_signal, signal.SIGINT)
    """
    assert "resume" in run_command(RUN, hook)
    assert recbench.results(tmp_path / "recbench-results").status.tolist() == ["ok"]
    run_command(RUN, status=0)
    assert recbench.results(tmp_path / "recbench-results").status.tolist() == ["ok", "ok"]


def test_sigint_during_pool_shutdown_still_joins_workers(run_command, tmp_path):
    hook = """
    if IS_COMMAND:
        import pebble
        call_after(pebble.ProcessPool, "stop", lambda: signal.raise_signal(signal.SIGINT))
        call_after(pebble.ProcessPool, "join", Path("joined").touch)
    """
    run_command(RUN, hook)
    assert (tmp_path / "joined").exists()


def test_plugin_subprocess_has_no_blocked_signals_and_exits_with_run(run_command, tmp_path):
    hook = """
    def start_subprocess():
        import subprocess
        code = "import signal, time; print(signal.pthread_sigmask(signal.SIG_BLOCK, [])); time.sleep(600)"
        process = subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE)
        Path("mask").write_bytes(process.stdout.readline())
        send_sigint_to_group()
        process.wait()
    call_in_job(start_subprocess)
    """
    run_command(RUN, hook)
    assert (tmp_path / "mask").read_text() == "set()\n"


@pytest.mark.parametrize(
    ("final_statement", "status"), [("pass", 0), ("os._exit(1)", 1)], ids=["stopped", "crashed"]
)
def test_worker_semaphores_are_unlinked(run_command, tmp_path, final_statement, status):
    hook = f"""
    def create_locks(locks=[]):
        import multiprocessing
        multiprocessing.Lock()  # garbage-collected, so the worker unlinks this one itself
        locks.append(multiprocessing.RLock())
        Path("name").write_text(locks[-1]._semlock.name)
        {final_statement}
    call_in_job(create_locks)
    """
    run_command(RUN, hook, status)
    with pytest.raises(FileNotFoundError):
        _multiprocessing.sem_unlink((tmp_path / "name").read_text())


def test_implicit_adapter_leaks_no_semaphore(run_command):
    pytest.importorskip("implicit")
    run_command(RUN.replace("popularity", "implicit"), status=0)
