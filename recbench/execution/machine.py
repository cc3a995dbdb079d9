"""The cores and memory that a run may use on this machine."""

import contextlib
import os
from pathlib import Path

import psutil

# The memory of Python with NumPy, Numba and torch loaded, and of the framework's arrays for each rating.
_IDLE_BYTES, _BYTES_PER_RATING = 600 * 2**20, 150
# The file with the memory limit, by controller: "" for cgroup v2, and "memory" for v1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def count_available_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the physical memory in bytes, or the cgroup's limit if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if name := _LIMIT_FILES.get(controller):
                cgroup = root / f"sys/fs/cgroup/{controller}{path}"
                texts = (
                    file.read_text().strip()
                    for directory in (cgroup, *cgroup.parents)
                    if (file := directory / name).is_file()
                )
                limits += map(int, filter(str.isdigit, texts))
    return min(limits)


def get_process_memory_limit() -> int:
    """Return `get_memory_limit`, or the per-process limit of `ulimit -v` if that is lower."""
    soft_limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return min(get_memory_limit(), int(soft_limit)) if soft_limit > 0 else get_memory_limit()


def estimate_worker_bytes(rating_count: int, model_bytes: int) -> int:
    """Estimate the peak memory of a worker that fits a model of `model_bytes`."""
    return _IDLE_BYTES + _BYTES_PER_RATING * rating_count + model_bytes


def format_gigabytes(byte_count: float) -> str:
    """Format a number of bytes, such as `1.5 GB`."""
    return f"{byte_count / 2**30:,.1f} GB"
