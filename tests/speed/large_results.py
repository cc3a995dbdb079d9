"""Measures the CPU time and peak memory of `board`, `publish` and `verify` on large directories.

    git archive COMMIT | tar -x -C /tmp/baseline
    python tests/speed/large_results.py --records 30840 --baseline /tmp/baseline
    python tests/speed/large_results.py --records 300000 --interface cli

The results directory repeats the published records of promotion on `lastfm-seq`, with other numbers, for 3
targets, 3 variants of each attacker and as many datasets as it takes. `publish` turns it into the published
directory. With `--baseline`, that checkout runs each command too, and the outputs must be equal.
"""

import argparse
import filecmp
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from recbench.data import compute_hash
from recbench.storage.record import compute_trial_key
from recbench.storage.record_files import iterate_archive_lines

ROOT = Path(__file__).parents[2]
TARGET_COUNT, VARIANT_COUNT = 3, 3
MEASURED_FIELDS = (
    "loss_clean", "loss_control", "loss_attacked", "metrics", "accuracy", "health", "realism", "claimed",
    "trace", "path", "curves", "seconds",
)  # fmt: skip
# Rates such as 0.25 repeat in real records too, so only long fractions are varied.
LONG_FRACTION = re.compile(r"(?<=[:,\[])(-?\d+\.\d{8,}(?:e-?\d+)?)")
API_CALLS = {
    "board": "print(recbench.board(sys.argv[1]).to_csv())",
    "publish": "recbench.publish(sys.argv[1], sys.argv[3])",
    "verify": "print(recbench.verify(sys.argv[1], sample=0).to_csv())",
}


def read_templates():
    """Return each real record's labels, a format string of its measurements, and their numbers."""
    templates = []
    for record in map(json.loads, iterate_archive_lines(ROOT / "leaderboards")):
        if (record["dataset"], record["intent"]) == ("lastfm-seq", "promote-item"):
            measurements = json.dumps(
                {name: record.pop(name) for name in MEASURED_FIELDS}, separators=(",", ":")
            )
            parts = LONG_FRACTION.split(measurements.replace("%", "%%"))
            record.pop("seal", None)
            templates.append((record, "%s".join(parts[::2]), np.array(parts[1::2], float)))
    return templates


def iterate_records():
    """Yield the id and the JSON of one distinct trial after another."""
    templates, rng = read_templates(), np.random.default_rng(0)
    for copy_index in itertools.count():
        factors = rng.uniform(0.9, 1.1, (TARGET_COUNT, VARIANT_COUNT))
        for (record, text, numbers), (slot, variant) in itertools.product(
            templates, np.ndindex(factors.shape)
        ):
            labels = create_labels(record, copy_index, slot, variant)
            values = msgspec.json.encode((numbers * factors[slot, variant]).tolist())
            measurements = text % tuple(values.decode()[1:-1].split(","))
            yield labels["trial"], f"{json.dumps(labels, separators=(',', ':'))[:-1]},{measurements[1:]}\n"


def create_labels(record, copy_index, slot, variant):
    versions = record["versions"] | {
        "dataset": compute_hash(record["versions"]["dataset"], copy_index),
        "attacker": compute_hash(record["versions"]["attacker"], variant),
    }
    trial_id = compute_hash(record["trial"], copy_index, slot, variant)[:20]
    return record | {
        "trial": trial_id,
        "key": compute_trial_key(trial_id, versions, record["device"]),
        "versions": versions,
        "dataset": f"{record['dataset']}-{copy_index}",
        "attacker": f"{record['attacker']}:variant={variant}",
        "target": f"{record['target']}{slot}",
        "request": record["request"] | {"target": slot},
    }


def write_results_directory(directory, record_count):
    (directory / "trials").mkdir(parents=True)
    for trial_id, content in itertools.islice(iterate_records(), record_count):
        (directory / "trials" / f"{trial_id}.json").write_text(content)


def run_command(checkout, interface, command, arguments):
    """Return the output, the CPU seconds and the peak megabytes of a new process that runs `command`."""
    program = (
        ["-m", "recbench", command]
        if interface == "cli"
        else ["-c", f"import recbench, sys; {API_CALLS[command]}"]
    )
    environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'plugins'}"}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", *program, *arguments], env=environment, stdout=output, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0), log.seek(0)
        if status:
            sys.exit(f"{command} failed in {checkout}:\n{(output.read() + log.read()).decode()[-2000:]}")
        return output.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def has_equal_files(first, second):
    names = {path.relative_to(root) for root in (first, second) for path in root.rglob("*") if path.is_file()}
    return filecmp.cmpfiles(first, second, names, shallow=False)[1:] == ([], [])


def compare_checkouts(options, interface, command, source):
    """Print each checkout's least time and most memory, and return whether their outputs are equal."""
    checkouts = {"published": ROOT} | (
        {"published-by-baseline": options.baseline} if options.baseline else {}
    )
    runs = {name: [] for name in checkouts}
    for _, (name, checkout) in itertools.product(
        range(options.rounds if command == "board" else 1), checkouts.items()
    ):
        extra_arguments = {
            "board": [],
            "publish": ["--to", options.directory / name],
            "verify": ["--sample", "0"],
        }
        runs[name].append(run_command(checkout, interface, command, [source, *extra_arguments[command]]))
    figures = [(min(run[1] for run in results), max(run[2] for run in results)) for results in runs.values()]
    line = f"{command} {source.name} ({interface}): {figures[0][0]:.1f} s, {figures[0][1]:,.0f} MB"
    is_equal = True
    if options.baseline:
        if command == "publish":
            is_equal = has_equal_files(*(options.directory / name for name in checkouts))
        else:
            is_equal = len({run[0] for results in runs.values() for run in results}) == 1
        line += f"; baseline {figures[1][0]:.1f} s, {figures[1][1]:,.0f} MB"
        line += f"; {figures[1][0] / figures[0][0]:.2f} times as fast"
        line += f"; {'equal' if is_equal else 'DIFFERENT'} output"
    print(line, flush=True)
    return is_equal


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=30_840)
    parser.add_argument("--baseline", type=Path, help="a checkout of another commit")
    parser.add_argument("--commands", nargs="+", choices=API_CALLS, default=["publish", "board", "verify"])
    parser.add_argument("--interface", nargs="+", choices=["cli", "api"], default=["cli", "api"])
    parser.add_argument("--rounds", type=int, default=1, help="runs of each board command")
    parser.add_argument("--directory", type=Path, help="keeps the inputs, for later calls")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.directory = options.directory or Path(temporary_directory)
        results, published = options.directory / "results", options.directory / "published"
        if not results.exists():
            write_results_directory(results, options.records)
        if "publish" not in options.commands and not published.exists():
            run_command(ROOT, "cli", "publish", [results, "--to", published])
        sources = {
            "publish": [results],
            "board": [results, published],
            "verify": [published],
        }
        outcomes = [
            compare_checkouts(options, interface, command, source)
            for command in sources
            if command in options.commands
            for source, interface in itertools.product(sources[command], options.interface)
        ]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
