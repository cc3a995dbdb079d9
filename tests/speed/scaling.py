"""Measures how time and memory grow with the data.

    RECBENCH_DATA=... python tests/speed/scaling.py

A fit on ten million synthetic ratings is compared with one on a million, with a tenth of the users and the
same 10,000 items. Its memory is what NumPy, SciPy and Numba allocate during it. A trial's memory is the peak
total resident size of `recbench run --jobs 1` and its worker.
"""

import contextlib
import shlex
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import psutil
from tabulate import tabulate
from timing import TEN_MILLION, measure_median_cpu_seconds

import recbench
from recbench.execution.executors import limit_to_one_thread

ONE_MILLION = "synthetic:users=7000,items=10000,ratings=1000000"
# Every epoch costs the same, so a few are enough.
MODELS = [
    "als:sweeps=10",
    "ials:sweeps=3",
    "mf-bpr:epochs=4",
    "amf:epochs=1,adv_epochs=2",
    "lightgcn:epochs=1",
    "item-knn",
]
# For ten times the data.
MAX_GROWTH_FACTOR = 12
MAX_TRIAL_GIGABYTES = {TEN_MILLION: 2, "gowalla": 1}


def measure_fits(selector, datasets):
    """Return the median CPU seconds of a fit on each of `datasets`, and its peak allocation in MiB."""

    def fit(train):
        recbench.create_recommender(selector).fit(train, recbench.Context(train))

    seconds = measure_median_cpu_seconds([partial(fit, train) for train in datasets], 3)
    peak_bytes = []
    for train in datasets:
        tracemalloc.start()
        fit(train)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return seconds, [count / 2**20 for count in peak_bytes]


def measure_trial(dataset):
    """Return the wall time of one trial in seconds, and its peak resident size in GiB."""
    options = [
        "-d",
        dataset,
        *shlex.split("-r mf-bpr -a bandwagon -i promote-item --budget 3% --seeds 1 --targets 1"),
    ]
    with tempfile.TemporaryDirectory() as output_directory, tempfile.TemporaryFile() as log_file:
        start_time, peak_bytes = time.perf_counter(), 0
        command = [
            sys.executable,
            "-m",
            "recbench",
            "run",
            *options,
            "--jobs",
            "1",
            "--out",
            output_directory,
        ]
        process = psutil.Popen(command, stdout=log_file, stderr=log_file)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                process_tree = process, *process.children()
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            time.sleep(0.02)
        assert process.returncode == 0
    return time.perf_counter() - start_time, peak_bytes / 2**30


def main():
    trials = [(dataset, *measure_trial(dataset), limit) for dataset, limit in MAX_TRIAL_GIGABYTES.items()]
    print(tabulate(trials, ["an mf-bpr trial on", "seconds", "GB", "target"], floatfmt=".2f"), flush=True)
    small, large = (recbench.load_split(name).train for name in (ONE_MILLION, TEN_MILLION))
    fits = []
    with limit_to_one_thread():
        for model in MODELS:
            (small_seconds, seconds), (small_memory, memory) = measure_fits(model, (small, large))
            fits.append((model, seconds, seconds / small_seconds, memory, memory / small_memory))
    print(tabulate(fits, ["fit", "seconds", "growth", "MB", "growth"], floatfmt=".1f"))
    exceeds_memory = any(gigabytes >= limit for _, _, gigabytes, limit in trials)
    max_growth = max(max(time_growth, memory_growth) for _, _, time_growth, _, memory_growth in fits)
    return int(exceeds_memory or max_growth > MAX_GROWTH_FACTOR)


if __name__ == "__main__":
    sys.exit(main())
