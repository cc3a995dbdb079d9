"""Times the commands: from the shell, and as a repeated API call in one Python process.

    RECBENCH_DATA=... python tests/speed/every_command.py [DATASET]..

`run` is 60 trials of `ials` in one worker, and the commands after it work on its results. `scan` and
`gate` have their own scripts, and `audit`, `tune` and `table` are not timed.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from functools import partial

import pandas as pd
from tabulate import tabulate
from timing import measure_wall_seconds

import recbench
from recbench.execution.executors import limit_to_one_thread

# A slower call is not repeated, because warm-up is a small part of its time.
MAX_SECONDS_TO_REPEAT = 3


def iterate_commands(dataset):
    """Yield each command line, the equivalent API call, and the output directory to delete before it."""
    plugins = {"datasets": dataset, "recommenders": "ials", "attackers": ["average", "clone"]}
    matrix = plugins | {"intents": "promote-item", "seeds": 2, "jobs": 1, "out": "out"}
    run_line = f"run -d {dataset} -r ials -a average -a clone -i promote-item --seeds 2 --jobs 1 --out out"
    yield "--help", None, None
    yield "list", recbench.list_plugins, None
    yield "show ials", partial(recbench.show, "ials"), None
    yield "cache", recbench.cache, None
    yield "new attacker mine --to new", partial(recbench.new, "attacker", "mine", "new"), "new"
    yield "check ials", partial(recbench.check, "ials"), None
    yield f"data {dataset}", partial(recbench.describe_data, dataset), None
    yield f"evaluate -d {dataset} -r ials", partial(recbench.evaluate, dataset, "ials"), None
    yield f"{run_line} --dry-run", partial(recbench.plan, **matrix, estimate=True), None
    yield run_line, partial(recbench.run, **matrix, progress=False), "out"
    trial_id = recbench.results("out").trial[0]
    yield "results out", partial(recbench.results, "out"), None
    yield "board out", partial(recbench.board, "out"), None
    yield f"export out {trial_id}", partial(recbench.export_profiles, "out", trial_id), None
    yield "plot out", partial(recbench.plot, "out"), None
    yield "publish out --to site", partial(recbench.publish, "out", "site"), "site"
    yield "verify site --sample 1", partial(recbench.verify, "site", sample=1), None


def time_command(function, output_directory):
    if output_directory:
        shutil.rmtree(output_directory, ignore_errors=True)
    return measure_wall_seconds(function)


def main():
    timings = {}
    for dataset in sys.argv[1:] or ["ml-100k", "ml-1m-ncf"]:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
            for line, call, output_directory in iterate_commands(dataset):
                arguments = [sys.executable, "-m", "recbench", *line.split()]
                row = timings.setdefault("run --dry-run" if "--dry-run" in line else arguments[3], {})
                row[dataset] = time_command(
                    partial(subprocess.run, arguments, check=True, capture_output=True), output_directory
                )
                if call:
                    first_seconds = time_command(call, output_directory)
                    row[f"{dataset}, in Python"] = (
                        time_command(call, output_directory)
                        if first_seconds < MAX_SECONDS_TO_REPEAT
                        else first_seconds
                    )
    print(tabulate(pd.DataFrame(timings).T, "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
