"""The workspace that a run shares with its workers, and the jobs that they run."""

import _multiprocessing  # type: ignore[import-not-found]
import contextlib
import os
import pickle
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import cloudpickle
import psutil
from filelock import FileLock

from recbench.data import Split
from recbench.errors import InputError, translate_os_errors
from recbench.execution.cache import create_run_cache, get_user_cache
from recbench.registry.code_hash import compute_framework_hash
from recbench.registry.discovery import PluginFile, set_current_plugins
from recbench.storage.failure import Failure

_WORKSPACE_PREFIX, _LOCK_NAME = "recbench-run-", "in-use.lock"
_SEMAPHORE_SUFFIX = ".semaphore"


@dataclass(frozen=True)
class Workspace:
    """A run's private directory, which holds its splits and its cache, and the plugin files to load."""

    directory: Path
    plugin_files: tuple[PluginFile, ...]
    # The parent process's hash, under which results are stored. A worker's must match it.
    framework_hash: str


@contextlib.contextmanager
def create_workspace(splits: Iterable[Split], plugin_files: tuple[PluginFile, ...]) -> Iterator[Workspace]:
    """Write `splits` to a temporary directory, which is deleted on exit."""
    get_user_cache()  # an invalid RECBENCH_CACHE_GB would otherwise fail every job
    with contextlib.ExitStack() as stack:
        with translate_os_errors("write temporary files", "Free disk space, or set TMPDIR."):
            _remove_abandoned_workspaces()
            prefix = f"{_WORKSPACE_PREFIX}{os.getpid()}-"
            directory = Path(
                stack.enter_context(TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True))
            )
            stack.enter_context(FileLock(directory / _LOCK_NAME))
            for split in splits:
                (directory / f"{split.fingerprint}.split").write_bytes(pickle.dumps(split))
        yield Workspace(directory, plugin_files, compute_framework_hash())


def _remove_abandoned_workspaces() -> None:
    """Delete the workspaces of killed runs, which contain ratings. A live run holds its lock."""
    for directory in Path(gettempdir()).glob(f"{_WORKSPACE_PREFIX}*"):
        match = re.match(rf"{_WORKSPACE_PREFIX}(\d{{1,9}})-", directory.name)
        if not match or directory.is_symlink():
            continue
        with contextlib.suppress(OSError):  # in use, or another user's
            # Splits are written under the lock. Without any, a live creator may be about to acquire it.
            if any(directory.glob("*.split")) or not psutil.pid_exists(int(match[1])):
                with FileLock(directory / _LOCK_NAME, blocking=False):
                    shutil.rmtree(directory)


def record_semaphores(directory: Path) -> None:
    """Create a file in `directory` for each named semaphore that this process creates from now on.

    Every multiprocessing lock, such as tqdm's, has one, and a finalizer that unlinks it. A worker ends by a
    signal and runs no finalizers, so its parent calls `unlink_semaphores`.
    """
    register = resource_tracker.register

    def record_and_register(name: Any, rtype: str) -> None:
        if rtype == "semaphore":
            with contextlib.suppress(OSError):  # the resource tracker then unlinks it, with a warning
                (directory / f"{name.removeprefix('/')}{_SEMAPHORE_SUFFIX}").touch()
        register(name, rtype)

    resource_tracker.register = record_and_register


def unlink_semaphores(directory: Path) -> None:
    """Unlink the semaphores recorded in `directory`. The workers must have exited."""
    for file in directory.glob(f"*{_SEMAPHORE_SUFFIX}"):
        name = f"/{file.stem}"
        with contextlib.suppress(OSError):  # already unlinked if the lock was garbage-collected
            _multiprocessing.sem_unlink(name)
        resource_tracker.register(name, "semaphore")  # unregistering an unknown name prints a traceback
        resource_tracker.unregister(name, "semaphore")


@dataclass(frozen=True)
class Job:
    """A pickled call of a function on one split of a workspace."""

    workspace: Workspace
    split_fingerprint: str
    # Unpickled only once the plugin files are loaded.
    payload: bytes

    def __call__(self) -> bytes:
        """Return the pickled result or Failure. What plugins print is redirected to stderr."""
        with contextlib.redirect_stdout(sys.stderr):
            result = Failure.capture(self._run)
        return pickle.dumps(result) if isinstance(result, Failure) else result

    def _run(self) -> bytes:
        if compute_framework_hash() != self.workspace.framework_hash:
            raise InputError("recbench or a numerical library changed after it was loaded. Restart Python.")
        for file in self.workspace.plugin_files:
            with contextlib.suppress(Exception, SystemExit):  # reported when the run was planned
                file.load()
        set_current_plugins(self.workspace.plugin_files)
        function, args = pickle.loads(self.payload)
        path = self.workspace.directory / f"{self.split_fingerprint}.split"
        split, checksum = _load_split(path)
        try:
            return bytes(
                cloudpickle.dumps(
                    function(*args, split, create_run_cache(self.workspace.directory, len(split.train)))
                )
            )
        finally:
            if split.train.compute_checksum() != checksum:
                _load_split.cache_clear()  # a plugin modified the data, so the next job must reload it


@lru_cache(maxsize=1)
def _load_split(path: Path) -> tuple[Split, int]:
    split: Split = pickle.loads(path.read_bytes())
    return split, split.train.compute_checksum()
