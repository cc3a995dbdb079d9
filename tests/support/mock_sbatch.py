"""A mock of SLURM's `sbatch`, which runs the tasks of a job array one after another on this machine.

It follows sbatch(1), and rejects any option that it does not implement.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

JOB_ID = 7


def create_validator(pattern):
    def validate_value(text):
        if not re.fullmatch(pattern, text):
            raise ValueError(text)
        return text

    return validate_value


def parse_options():
    parser = argparse.ArgumentParser(prog="sbatch", allow_abbrev=False)
    parser.add_argument("--array", required=True, type=create_validator(r"\d+-\d+"))
    parser.add_argument("--wrap", required=True)
    parser.add_argument("--wait", action="store_true")
    parser.add_argument("--cpus-per-task", type=create_validator(r"\d+"))
    parser.add_argument("--mem-per-cpu", type=create_validator(r"\d+[KMGT]?"))
    parser.add_argument("--time", type=create_validator(r"(\d+-)?\d+(:\d+){0,2}"))
    return parser.parse_args()


def run_task(options, task_id):
    """Run the script in the submitter's directory and environment, and return its exit status."""
    variables = os.environ | {"SLURM_ARRAY_JOB_ID": str(JOB_ID), "SLURM_ARRAY_TASK_ID": str(task_id)}
    if options.cpus_per_task:
        variables["SLURM_CPUS_PER_TASK"] = options.cpus_per_task
    with Path(f"slurm-{JOB_ID}_{task_id}.out").open("w") as log:
        return subprocess.run(
            ["/bin/sh", "-c", options.wrap], env=variables, stdout=log, stderr=log
        ).returncode


if __name__ == "__main__":
    options = parse_options()
    print(f"Submitted batch job {JOB_ID}")
    # Without --wait, sbatch returns while the job is still in the queue.
    if options.wait:
        first_id, last_id = map(int, options.array.split("-"))
        sys.exit(max([run_task(options, task_id) for task_id in range(first_id, last_id + 1)]))
