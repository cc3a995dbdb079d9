"""Timing functions and constants that the speed benchmarks share."""

import sys
import time

import numpy as np

TEN_MILLION = "synthetic:users=70000,items=10000,ratings=10000000"


def measure_wall_seconds(function):
    """Call `function`, and return the elapsed wall time."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_single_thread_seconds(function):
    """Call `function` and return the elapsed wall time. Exit if its CPU time shows more than one thread."""
    cpu_start_time = time.process_time()
    wall_seconds = measure_wall_seconds(function)
    cpu_seconds = time.process_time() - cpu_start_time
    if cpu_seconds > 1.1 * wall_seconds + 0.005:
        sys.exit(f"More than one thread ran: {cpu_seconds:.3f} s of CPU time in {wall_seconds:.3f} s.")
    return wall_seconds


def measure_best_seconds(functions, rounds):
    """Return every function's minimum time over `rounds`. Calls alternate, so that load affects all alike."""
    return np.min(
        [[measure_single_thread_seconds(function) for function in functions] for _ in range(rounds)], axis=0
    )


def measure_median_cpu_seconds(functions, rounds):
    """Return every function's median CPU time over `rounds` alternating calls, after one warm-up call."""

    def measure_cpu_seconds(function):
        start_time = time.process_time()
        measure_single_thread_seconds(function)
        return time.process_time() - start_time

    seconds = [[measure_cpu_seconds(function) for function in functions] for _ in range(rounds + 1)]
    return np.median(seconds[1:], axis=0)


def report_speedup(description, speedup, target):
    """Print `speedup`, and return whether it reaches `target`."""
    outcome = "met" if speedup >= target else "missed"
    print(f"{description}: {speedup:.1f} times as fast. The target of {target} is {outcome}.")
    return speedup >= target
