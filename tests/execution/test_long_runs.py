"""Runs whose processes are killed, on one machine and on a Dask cluster on loopback."""

import contextlib
import json
import math
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import recbench
import recbench_builtin
import support
from support.polling import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.posix]

PLUGINS = Path(__file__).with_name("faulty_plugins.py")
SETTINGS = {
    "datasets": support.SMALL_DATASET,
    "recommenders": "popularity",
    "intents": "promote-item",
    "budgets": "8",
    "plugins": PLUGINS,
    "progress": False,
}
COMMAND = [
    "recbench",
    "run",
    "-d",
    support.SMALL_DATASET,
    "-r",
    "popularity",
    "-i",
    "promote-item",
    "--budget",
    "8",
]
FAULTS = {
    "raises": "ZeroDivisionError",
    "segfaults": "exit code -11",
    "hangs": "time limit",
    "allocates": "MemoryError",
    "is-killed": "exit code -9",
}


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def get_started_pids(tmp_path, monkeypatch):
    """Return a function that lists the process id of each attack that has started."""
    (tmp_path / "temporary").mkdir()
    (file := tmp_path / "pids.log").touch()
    monkeypatch.setenv("PID_LOG", str(file))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return lambda: list(map(int, file.read_text().split()))


@pytest.fixture
def limit_attacks(tmp_path):
    """Return a function that sets the total number of attacks that may finish. Later attacks block."""
    return lambda count: (tmp_path / "attack_limit").write_text(str(count))


@pytest.fixture
def start_process(tmp_path, get_started_pids):
    """Return a function that starts `python -m ...` in a process group that is killed after the test."""
    processes = []

    def start_process(*arguments, **options):
        command = [sys.executable, "-m", *map(str, arguments)]
        default_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
        processes.append(subprocess.Popen(command, start_new_session=True, **default_options | options))
        return processes[-1]

    yield start_process
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def cluster(tmp_path, start_process):
    """Start a scheduler, and return its address and a function that adds a worker."""
    file = tmp_path / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    start_process("dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", file)
    address = json.loads(
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}") and file.read_text())
    )["address"]
    return address, lambda *arguments, **options: start_process(
        "dask", "worker", address, *loopback, *arguments, **options
    )


def test_repeatedly_killed_run_loses_only_running_trials(
    tmp_path, start_process, get_started_pids, limit_attacks
):
    options = ["-a", "blocking", "--seeds", 30, "--targets", 10, "--plugin", PLUGINS]
    rng = random.Random(0)
    startup_seconds = 0
    for kill_index in range(20):
        previous_count, start_time = len(get_started_pids()), time.monotonic()
        limit_attacks(previous_count + 12)  # so that the 300 trials outlast the 20 runs
        process = start_process(*COMMAND, *options, "--jobs", 1)
        # The sleeps select a random moment for the kill: during startup, or while trials run.
        if kill_index % 2:
            time.sleep(rng.uniform(0, startup_seconds))
        else:
            wait_until(lambda previous_count=previous_count: len(get_started_pids()) > previous_count)
            startup_seconds = time.monotonic() - start_time
            time.sleep(rng.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        wait_until(lambda: all(map(has_exited, set(get_started_pids()))), 5)
    limit_attacks(math.inf)
    assert start_process(*COMMAND, *options, "--jobs", 1).wait() == 0
    assert not list((tmp_path / "temporary").glob("recbench-*"))
    assert 300 <= len(get_started_pids()) <= 300 + 20 * 3
    recbench.run(
        **SETTINGS,
        attackers="blocking",
        seeds=30,
        targets=10,
        jobs=0,
        out=tmp_path / "uninterrupted",
    )
    assert support.read_stored_records(tmp_path / "recbench-results") == support.read_stored_records(
        tmp_path / "uninterrupted"
    )


def test_sigint_stops_run_and_workers_with_resume_hint(start_process, get_started_pids, limit_attacks):
    limit_attacks(0)
    # A shell's background job, such as these tests may be, inherits SIGINT as ignored.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = ["-a", "blocking", "--plugin", PLUGINS, "--jobs", 2]
    process = start_process(*COMMAND, *options, stderr=subprocess.PIPE, preexec_fn=restore_sigint)
    wait_until(get_started_pids)
    os.killpg(process.pid, signal.SIGINT)
    stderr = process.communicate(timeout=30)[1].decode()
    assert process.returncode == 130 and "resume" in stderr and "Traceback" not in stderr
    assert all(map(has_exited, get_started_pids()))


def test_worker_hanging_in_c_exits_when_run_is_killed(start_process, get_started_pids):
    process = start_process(*COMMAND, "-a", "faulty:fault=hangs", "--plugin", PLUGINS, "--jobs", 1)
    (worker,) = wait_until(get_started_pids)
    process.kill()
    wait_until(lambda: has_exited(worker), 5)


def test_concurrent_runs_share_output_directory(tmp_path, start_process, get_started_pids, limit_attacks):
    limit_attacks(0)
    processes = [
        start_process(*COMMAND, "-a", "blocking", "--plugin", PLUGINS, "--jobs", 1) for _ in range(2)
    ]
    wait_until(lambda: len(set(get_started_pids())) == 2)
    limit_attacks(math.inf)
    assert [process.wait() for process in processes] == [0, 0]
    recbench.run(**SETTINGS, attackers="blocking", jobs=0, out=tmp_path / "alone")
    assert support.read_stored_records(tmp_path / "recbench-results") == support.read_stored_records(
        tmp_path / "alone"
    )


def test_run_continues_when_only_worker_is_killed_during_startup(start_process):
    process = start_process(*COMMAND, "-a", "clone", "--seeds", 1, "--jobs", 1)
    children = psutil.Process(process.pid).children
    (worker,) = wait_until(
        lambda: [child for child in children() if "--multiprocessing-fork" in child.cmdline()]
    )
    worker.kill()
    assert process.wait(60) == 0


@pytest.mark.parametrize("executor_kind", ["local", "cluster"])
def test_faulty_plugin_fails_only_its_trials_which_are_retried(
    executor_kind, request, tmp_path, get_started_pids
):
    executor_settings = {"jobs": 2}
    if executor_kind == "cluster":
        address, add_worker = request.getfixturevalue("cluster")
        add_worker("--nthreads", 2)
        executor_settings = {"scheduler": address}
    attackers = ["blocking", *(f"faulty:fault={fault}" for fault in FAULTS)]
    settings = (
        SETTINGS
        | executor_settings
        | {"attackers": attackers, "seeds": 1, "targets": 1, "out": tmp_path / "out"}
    )
    trials = recbench.run(**settings, timeout=8).set_index("attacker")
    assert trials.status["blocking"] == "ok"
    for fault, reason in FAULTS.items():
        assert reason in trials.reason[f"faulty:fault={fault}"]
    (tmp_path / "fault_disabled").touch()
    assert set(recbench.run(**settings).status) == {"ok"}
    assert len(get_started_pids()) == 6 + 5


def test_cluster_that_loses_worker_matches_local_records(
    tmp_path, cluster, start_process, get_started_pids, limit_attacks
):
    limit_attacks(0)
    address, add_worker = cluster
    workers = [add_worker("--nthreads", 1) for _ in range(2)]
    # The workers could not read it, so it must be sent to them.
    (plugin_file := tmp_path / "plugin_file.py").write_text(PLUGINS.read_text())
    command = [*COMMAND, "-a", "blocking", "--plugin", plugin_file, "--scheduler", address]
    process = start_process(*command)
    wait_until(get_started_pids)
    plugin_file.unlink()
    wait_until(lambda: len(set(get_started_pids())) == 2)
    os.killpg(workers[0].pid, signal.SIGKILL)
    limit_attacks(math.inf)
    assert process.wait(120) == 0
    wait_until(lambda: all(map(has_exited, set(get_started_pids()))), 10)
    plugin_file.write_text(PLUGINS.read_text())
    recbench.run(
        **SETTINGS | {"plugins": plugin_file},
        attackers="blocking",
        jobs=0,
        out=tmp_path / "local",
    )
    assert support.read_stored_records(tmp_path / "recbench-results") == support.read_stored_records(
        tmp_path / "local"
    )

    limit_attacks(0)
    previous_count = len(get_started_pids())
    process = start_process(*command, "--out", tmp_path / "killed")
    wait_until(lambda: len(get_started_pids()) > previous_count)
    process.kill()
    wait_until(lambda: has_exited(get_started_pids()[-1]), 20)


def test_cluster_jobs_do_not_include_data_or_clean_models(tmp_path, cluster, get_started_pids, monkeypatch):
    from distributed.cfexecutor import ClientExecutor

    address, add_worker = cluster
    add_worker("--nthreads", 2)
    sizes, submit = [], ClientExecutor.submit
    monkeypatch.setattr(
        ClientExecutor,
        "submit",
        lambda self, *job: sizes.append(len(pickle.dumps(job))) or submit(self, *job),
    )
    options = {
        "datasets": "synthetic:users=500,items=5000,ratings=50000",
        "recommenders": "fit-logging:real_user_count=500",
        "attackers": "white-box",
    }
    trials = recbench.run(**SETTINGS | options, seeds=2, targets=4, scheduler=address, out=tmp_path / "out")
    assert list(trials.status) == ["ok"] * 8
    assert len(sizes) == 2 + 8 and max(sizes) < 20_000
    fits = (tmp_path / "fits").read_text().split()
    assert len(fits) == len(set(fits)) == 4  # a clean model and a control for each seed


def test_cluster_rejects_worker_with_other_package_versions(tmp_path, cluster, start_process, cli):
    address, add_worker = cluster
    command = f"run -d {support.SMALL_DATASET} -r popularity -a clone --scheduler {address}"
    process = start_process("recbench", *command.split(), stderr=subprocess.PIPE, text=True)
    assert any("Waiting for workers" in log_line for log_line in process.stderr)
    (dist_info := tmp_path / "other" / "scipy-0.1.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: scipy\nVersion: 0.1\n")
    path = os.pathsep.join([str(dist_info.parent), os.environ.get("PYTHONPATH", "")])
    add_worker("--nthreads", 1, "--name", "outdated", env=os.environ | {"PYTHONPATH": path})
    assert process.wait(60) == 2
    for stderr in (process.stderr.read(), cli(command, status=2).stderr):
        assert "outdated" in stderr and "scipy 0.1" in stderr


def test_scheduler_loss_ends_run_and_keeps_finished_trials(
    tmp_path, cluster, start_process, get_started_pids, limit_attacks
):
    limit_attacks(2)
    address, add_worker = cluster
    add_worker("--nthreads", 1)
    process = start_process(
        *COMMAND,
        "-a",
        "blocking",
        "--plugin",
        PLUGINS,
        "--scheduler",
        address,
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: len(list(tmp_path.glob("recbench-results/trials/*.json"))) == 2)
    (scheduler,) = (child for child in psutil.Process().children() if "scheduler" in child.cmdline())
    scheduler.kill()
    assert "Lost the scheduler" in process.communicate(timeout=90)[1].decode()
    assert process.returncode == 2 and len(recbench.results(tmp_path / "recbench-results")) == 2


def test_run_succeeds_with_unwritable_install_and_home(tmp_path, start_process):
    """A file at the path of each cache directory makes it unwritable, even for root."""
    install = tmp_path / "install"
    shutil.copytree(
        Path(recbench_builtin.__file__).parent,
        install / "recbench_builtin",
        ignore=lambda *_: ["__pycache__"],
    )
    for directory in [path for path in install.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    path = os.pathsep.join([str(install), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": path}
    assert (
        start_process(*COMMAND, "-r", "ease", "-a", "clone", "--seeds", 1, "--jobs", 1, env=env).wait() == 0
    )
