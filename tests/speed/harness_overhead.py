"""Measures the harness's overhead on cheap trials: `als` against six shilling attackers on `ml-100k`.

    RECBENCH_DATA=... python tests/speed/harness_overhead.py

The overhead is the CPU time of the whole command and its worker, from starting Python to printing the
leaderboards, minus the time that `work_clock.py` counts in the same run. The cached trials use small data.
"""

import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ATTACKERS = ["random", "average", "bandwagon", "segment", "love-hate", "popular"]
MAX_OVERHEAD, MIN_SPEEDUP, MAX_CACHED_SECONDS = 0.1, 1.8, 10


def repeat_option(option, values):
    return [argument for value in values for argument in (option, str(value))]


OVERHEAD_ARGUMENTS = [
    *("-d", "ml-100k", "-r", "als", "--budget", "3%", "--seeds", "40", "--targets", "3"),
    *repeat_option("-a", ATTACKERS),
    *repeat_option("-i", ["promote-item", "demote-item"]),
]
CACHED_RUN_ARGUMENTS = [
    *("-d", "synthetic:users=80,items=60", "-i", "promote-item", "--seeds", "20", "--targets", "5"),
    *repeat_option("-r", ["popularity", "als:sweeps=3"]),
    *repeat_option("-a", ATTACKERS[:5]),
    *repeat_option("--budget", range(2, 22, 2)),
]


def get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def time_run(*arguments):
    """Return the wall time and the CPU time of `recbench run`."""
    start_time, cpu_start_time = time.perf_counter(), get_child_cpu_seconds()
    subprocess.run([sys.executable, "-m", "recbench", "run", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start_time, get_child_cpu_seconds() - cpu_start_time


def measure_overhead(job_count):
    """Return the wall time of an uncached run, and the harness's share of its CPU time."""
    with tempfile.TemporaryDirectory() as output_directory, tempfile.NamedTemporaryFile() as clock_file:
        os.environ["WORK_CLOCK"] = clock_file.name
        plugin_path = Path(__file__).with_name("work_clock.py")
        wall_seconds, cpu_seconds = time_run(
            *OVERHEAD_ARGUMENTS, "--jobs", str(job_count), "--out", output_directory, "--plugin", plugin_path
        )
        (work_seconds,) = struct.unpack("d", clock_file.read())
    return wall_seconds, 1 - work_seconds / cpu_seconds


def main():
    (serial_seconds, overhead), (parallel_seconds, _) = measure_overhead(1), measure_overhead(2)
    speedup = serial_seconds / parallel_seconds
    print(f"The harness's share: {overhead:.1%}. The target is {MAX_OVERHEAD:.0%}.")
    print(
        f"Speedup with two workers: {speedup:.2f} ({serial_seconds:.1f} s, {parallel_seconds:.1f} s). "
        f"The target is {MIN_SPEEDUP}."
    )
    with tempfile.TemporaryDirectory() as output_directory:
        time_run(*CACHED_RUN_ARGUMENTS, "--out", output_directory)
        cached_seconds, _ = time_run(*CACHED_RUN_ARGUMENTS, "--out", output_directory)
    print(f"A run of 10,000 cached trials: {cached_seconds:.1f} s. The target is {MAX_CACHED_SECONDS}.")
    return int(overhead >= MAX_OVERHEAD or speedup < MIN_SPEEDUP or cached_seconds >= MAX_CACHED_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
