"""Times reading ten million ratings against a plain `pandas.read_csv` of the same file, both on one thread.

    python tests/speed/reading.py [ROWS]

recbench's time includes validation and indexing; the train/test split is reported separately. The rows are in
random order, over 70,000 users and 10,000 long-tailed items, so some pairs are duplicates.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from tabulate import tabulate
from timing import measure_best_seconds

import recbench
from recbench.data.reading import read_path

MAX_TIME_RATIO = 2


def generate_tables(row_count):
    """Yield a label and the columns of every benchmark file."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(70_000, size=row_count), (10_000 * rng.random(row_count) ** 2).astype(int)
    ratings, timestamps = rng.integers(1, 11, row_count) / 2, rng.integers(10**9, 17 * 10**8, row_count)

    def create_text_ids(prefix, codes):
        return pyarrow.array([f"{prefix}{code:07X}" for code in range(codes.max() + 1)]).take(codes)

    yield "as MovieLens", {"userId": users, "movieId": items, "rating": ratings, "timestamp": timestamps}
    yield "user and item alone", {"user": users, "item": items}
    dates = timestamps.astype("datetime64[s]")
    yield (
        "text ids and dates",
        {
            "user": create_text_ids("A", users),
            "item": create_text_ids("B", items),
            "rating": ratings,
            "date": dates,
        },
    )


def limit_readers_to_one_thread():
    pyarrow.set_cpu_count(1)
    pd.set_option("mode.max_threads", 1)


def main():
    limit_readers_to_one_thread()
    results, ratios = [], []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ratings.csv")
        for label, columns in generate_tables(int(sys.argv[1]) if sys.argv[1:] else 10**7):
            pyarrow.csv.write_csv(
                pyarrow.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none")
            )
            pandas_seconds, read_seconds, split_seconds = measure_best_seconds(
                [lambda: pd.read_csv(path), lambda: read_path(path), lambda: recbench.load_split(path)], 2
            )
            ratios.append(read_seconds / pandas_seconds)
            results.append(
                (
                    label,
                    pandas_seconds,
                    read_seconds,
                    ratios[-1],
                    split_seconds,
                    split_seconds / pandas_seconds,
                )
            )
    print(
        tabulate(
            results, ["file", "read_csv", "recbench", "ratio", "with the split", "ratio"], floatfmt=".2f"
        )
    )
    return int(max(ratios) > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
