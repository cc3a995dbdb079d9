"""Times `recbench gate` beside `recbench board`, in CPU seconds, on the records of the defence study.

python tests/speed/gate_time.py
"""

import logging
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tabulate import tabulate

import recbench

# The directory serves as both arguments, so it is read twice.
DIRECTORY = Path(__file__).parents[2] / "leaderboards" / "studies" / "defences"
BASELINE, CANDIDATE = "ials", "ials+robust-fit"


def measure_command_seconds(*arguments):
    start = os.times()
    process = subprocess.run([sys.executable, "-m", "recbench", *arguments], capture_output=True)
    end = os.times()
    if not process.stdout:
        sys.exit(process.stderr.decode())
    return end.children_user + end.children_system - start.children_user - start.children_system


def measure_call_seconds(function):
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def main():
    logging.disable(logging.WARNING)
    run_gate = partial(recbench.gate, DIRECTORY, DIRECTORY, baseline=BASELINE, candidate=CANDIDATE)
    run_gate()  # imports the modules
    models = "--baseline", BASELINE, "--candidate", CANDIDATE
    seconds = {
        "recbench.gate": measure_call_seconds(run_gate),
        "gate": measure_command_seconds("gate", DIRECTORY, DIRECTORY, *models),
        "board --kind robustness": measure_command_seconds("board", DIRECTORY, "--kind", "robustness"),
    }
    print(tabulate(seconds.items(), floatfmt=".1f"))


if __name__ == "__main__":
    main()
