"""Times `scan`, with its page, through the API and the command line, in CPU seconds.

    RECBENCH_DATA=... python tests/speed/scan_time.py [DATASET]..

`news.csv` is the scan's slowest kind of log: a million events whose items all have a burst and a long tail.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from tabulate import tabulate
from timing import TEN_MILLION

import recbench
from recbench.execution.executors import limit_to_one_thread

DATASETS = ["ml-100k", "ml-1m-ncf", "gowalla", "news.csv", TEN_MILLION]


def write_news_log(path, row_count=1_000_000, item_count=20_000):
    rng = np.random.default_rng(0)
    items = (item_count * rng.random(row_count) ** 4).astype(int)
    delays = np.minimum(3600 * rng.pareto(0.7, row_count), 1e7)
    columns = {
        "user": (300_000 * rng.random(row_count) ** 2).astype(int),
        "item": items,
        "rating": rng.integers(1, 6, row_count),
        "timestamp": (rng.uniform(1.7e9, 1.73e9, item_count)[items] + delays).astype(int),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def measure_scan(dataset):
    start_time = time.process_time()
    table = recbench.scan(dataset)
    api_seconds = time.process_time() - start_time
    command = [sys.executable, "-m", "recbench", "scan", "-d", dataset, "--format", "csv"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return dataset, table.attrs["summary"], api_seconds, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
        write_news_log("news.csv")
        recbench.scan("synthetic")  # loads the modules and the kernel
        rows = [measure_scan(dataset) for dataset in sys.argv[1:] or DATASETS]
    print(tabulate(rows, ["Dataset", "Result", "Python", "Shell, with CSV"], "github", floatfmt=".1f"))
