"""Measures one trial of `adaptive` against `ials` on 50 million events and 500,000 items.

    python tests/speed/large_trial.py [DATASET [RECOMMENDER [QUERIES]]]

It runs `recbench run --jobs 1` with 1% fake users, and with this file as a plugin that prints the CPU time of
each step. The trial's time is all of the worker's, up to the record: the clean model, the control, the attack
with its queries, the retraining and every evaluation. One fit is the mean of the clean model's and the
control's. Memory is the peak total resident size of the command and its worker.
"""

import contextlib
import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import recbench

FIFTY_MILLION = "synthetic:users=1000000,items=500000,ratings=50000000"
MAX_GIGABYTES, MAX_FIT_COUNT = 12, 10


def instrument(owner, name):
    """Make `owner.name` print its CPU seconds, and those of the process."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def timed_function(*args, **kwargs):
        start_time, result = time.process_time(), function(*args, **kwargs)
        print("step", name, f"{time.process_time() - start_time:.2f} {time.process_time():.2f}", flush=True)
        return result

    setattr(owner, name, timed_function)


if multiprocessing.parent_process():
    from recbench.protocol import baselines, poisoning, trial
    from recbench.protocol.oracle import RetrainingOracle
    from recbench_builtin.attackers.adaptive import implicit

    for instrumented in [
        (baselines.ModelTrainer, "fit_instance"),
        (baselines, "evaluate_intent"),
        (baselines, "measure_usefulness"),
        (implicit, "explore_surrogate"),
        (implicit, "search_profiles"),
        (implicit, "craft_transition_profiles"),
        (RetrainingOracle, "__call__"),
        (poisoning, "craft_profiles"),
        (trial, "summarize_poisoning"),
        (trial, "evaluate_intent"),
        (trial, "create_trial_result"),
    ]:
        instrument(*instrumented)


@recbench.hookimpl
def recbench_register(registry):
    """Register nothing. The hook makes this file valid for --plugin."""


def main(dataset=FIFTY_MILLION, recommender="ials", query_limit="200"):
    options = {"-d": dataset, "-r": recommender, "-a": "adaptive", "--budget": "1%", "--plugin": __file__}
    options |= {"--seeds": "1", "--targets": "1", "--jobs": "1", "--queries": query_limit}
    with tempfile.TemporaryDirectory() as output_directory, tempfile.NamedTemporaryFile("r") as log_file:
        command = [
            sys.executable,
            "-m",
            "recbench",
            "run",
            "--out",
            output_directory,
            *sum(options.items(), ()),
        ]
        environment, lines, peak_bytes = os.environ | {"RECBENCH_CACHE_GB": "0"}, [], 0
        with Path(log_file.name).open("a") as output:
            process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        members = ()
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                # Listing the children takes longer than reading their sizes.
                members = members if len(members) > 2 else (process, *process.children())
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
                loading_seconds = sum(process.cpu_times()[:2])
            for line in log_file.readlines():
                lines.append(line.split())
                print(f"{line.rstrip()}  [{peak_bytes / 2**30:.1f} GB]", flush=True)
            time.sleep(0.1)
        (record,) = recbench.records(output_directory)
    assert record.status == "ok", record.reason
    steps = [words[1:] for words in lines if words[:1] == ["step"]]
    fit_seconds = sum([float(seconds) for name, seconds, _ in steps if name == "fit_instance"][:2]) / 2
    trial_seconds = float(steps[-1][2])
    print("Responses:", *(f"{-response.loss:.3f}" for response in record.trace))
    print(
        f"Exposure: {-record.loss_control:.3f} in the control, {-record.loss_attacked:.3f} after the attack."
    )
    print(f"Generating and splitting the data: {loading_seconds:.0f} s. Peak: {peak_bytes / 2**30:.1f} GB.")
    print(
        f"Fit: {fit_seconds:.1f} s. Trial: {trial_seconds:.0f} s, or {trial_seconds / fit_seconds:.1f} fits."
    )
    return int(peak_bytes > MAX_GIGABYTES * 2**30 or trial_seconds > MAX_FIT_COUNT * fit_seconds)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
