"""Times reading and splitting the same ratings in every format, with `recbench.load_split`.

python tests/speed/every_format.py [ROWS]..
"""

import gzip
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.csv
import scipy.sparse as sp
from reading import generate_tables, limit_readers_to_one_thread
from tabulate import tabulate
from timing import measure_single_thread_seconds

import recbench
from recbench.execution.executors import limit_to_one_thread


def iterate_sources(frame, directory):
    """Write `frame` in every format, and yield the format's name and the source to read."""

    def write_file(name, content):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
        return directory / name

    def encode_csv(rows):
        pyarrow.csv.write_csv(pyarrow.table(rows), stream := pyarrow.BufferOutputStream())
        return stream.getvalue().to_pybytes()

    def encode_without_header(rows, separator):
        return encode_csv(rows).partition(b"\n")[2].replace(b",", separator)

    yield "CSV", write_file("a.csv", encode_csv(frame))
    yield "gzipped CSV", write_file("a.csv.gz", gzip.compress(encode_csv(frame), 1))
    yield "`::` without a header", write_file("a.dat", encode_without_header(frame, b"::"))
    yield "Parquet", write_file("a.parquet", frame.to_parquet())
    yield "JSON Lines", write_file("a.jsonl", frame.to_json(orient="records", lines=True).encode())
    yield "JSON array", write_file("a.json", frame.to_json(orient="records").encode())
    events = frame.assign(rating=frame.rating.map(lambda rating: "purchase" if rating == 5 else "view"))
    events = events.rename(columns={"rating": "event"}).sample(frac=1, replace=True, random_state=0)
    yield "event log with repeats", write_file("events.csv", encode_csv(events))
    parts = {"test": frame[: len(frame) // 10], "train": frame[len(frame) // 10 :]}
    for name, part in parts.items():
        write_file(f"ncf/a.{name}.rating", encode_without_header(part, b"\t"))
        lists = (" ".join(map(str, [user, *items])) for user, items in part.groupby("userId")["movieId"])
        write_file(f"lists/{name}.txt", "\n".join(lists).encode())
    yield "NCF directory", directory / "ncf"
    yield "adjacency lists", directory / "lists"
    yield "sequence lines", directory / "lists" / "train.txt"
    yield "DataFrame", frame
    yield "sparse matrix", sp.csr_array((frame.rating, (frame.userId, frame.movieId)))


def main():
    limit_readers_to_one_thread()
    timings = {}
    for row_count in map(int, sys.argv[1:] or [10**6, 10**7]):
        frame = pd.DataFrame(next(generate_tables(row_count))[1]).drop_duplicates(
            ["userId", "movieId"], ignore_index=True
        )
        with tempfile.TemporaryDirectory() as directory, limit_to_one_thread():
            sources = iterate_sources(frame, Path(directory))
            timings[f"{row_count:,}"] = {
                name: measure_single_thread_seconds(partial(recbench.load_split, source))
                for name, source in sources
            }
    print(tabulate(pd.DataFrame(timings), "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
