"""Measures the CPU time of the first `recbench run`, with empty caches, and prints its output.

    python tests/speed/first_run.py [OPTION ...]

The time is that of the command and its two workers, including imports and the compilation of kernels.
The options are passed to `recbench run`.
"""

import os
import resource
import subprocess
import sys
import tempfile

MAX_CPU_SECONDS = 77


def main():
    with tempfile.TemporaryDirectory() as directory:
        cache_variables = {"NUMBA_CACHE_DIR": f"{directory}/numba", "XDG_CACHE_HOME": f"{directory}/cache"}
        command = [sys.executable, "-m", "recbench", "run", "--jobs", "2", *sys.argv[1:]]
        subprocess.run(command, cwd=directory, env=os.environ | cache_variables, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(f"The first run took {cpu_seconds:.0f} CPU-seconds. The target is {MAX_CPU_SECONDS}.")
    return int(cpu_seconds > MAX_CPU_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
