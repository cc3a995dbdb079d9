"""The files that golden cases read. All their content is generated."""

import zipfile

import numpy as np

from regression.reference_plugins import generate_ratings
from support.benchmark_files import write_benchmark_files

# The command adapter's program. Its content is part of the trial id, and so of the seed.
PROGRAM = """\
import csv, os, random, sys
rng = random.Random(int(os.environ["RECBENCH_SEED"]))
users = [[rng.random(), 1.0] for _ in range(int(os.environ["RECBENCH_USERS"]))]
items = [[1.0, rng.random()] for _ in range(int(os.environ["RECBENCH_ITEMS"]))]
with open(sys.argv[1]) as train:
    for row in csv.DictReader(train):
        users[int(row["user"])][0] += float(row["rating"]) / 50
        items[int(row["item"])][1] += float(row["rating"]) / 20
tables = {"users": [[n, *row] for n, row in enumerate(users)]}
tables["items"] = [[n, *row] for n, row in enumerate(items)]
if sys.argv[3:] == ["scores"]:
    pairs = [(u, i) for u in range(len(users)) for i in range(len(items)) if (u + i) % 9]
    tables = {"scores": [[u, i, users[u][0] * items[i][1]] for u, i in pairs]}
for name, rows in tables.items():
    with open(f"{sys.argv[2]}/{name}.csv", "w", newline="") as output:
        csv.writer(output).writerows(rows)
"""


def write_input_files(directory):
    """Write every input file to `directory`, which then serves as RECBENCH_DATA."""
    write_benchmark_files(directory)
    rows = (generate_ratings() + np.array([1, 1, 0, 0])).tolist()
    users, items = range(1, 41), range(1, 81)
    fake_rows = [(f"fake{n % 3}", f"i{7 * n % 80}", 1 + n % 5) for n in range(30)]
    texts = {
        "model.py": PROGRAM,
        "fake.csv": _join_rows([("user", "item", "rating"), *fake_rows], ","),
        # The repeated pair has a later timestamp and another rating.
        "ratings.csv": _join_rows(
            [("userId", "movieId", "rating", "timestamp"), *rows, (*rows[0][:2], 0.5, 999_999_999)], ","
        ),
        "users.csv": _join_rows([("userId", "age"), *((user, 20 + user % 9) for user in users)], ","),
        "split/train.txt": _join_rows([row[:3] for index, row in enumerate(rows) if index % 5], " "),
        "split/test.txt": _join_rows([row[:3] for row in rows[::5]], " "),
    }
    for name, text in texts.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, "utf-8")

    titles = {item: f"Café {item}" + (f" ({1950 + item % 40})" if item % 11 else "") for item in items}
    genre_flags = {item: [int((item + genre) % 7 == 0) for genre in range(19)] for item in items}
    archives = {
        "ml-100k": {
            "u.data": _join_rows(rows, "\t"),
            "u.user": _join_rows([(n, 18 + n, "FM"[n % 2], f"job{n % 4}", "00000") for n in users], "|"),
            "u.item": _join_rows([(n, titles[n], "", "", "", *genre_flags[n]) for n in items], "|"),
        },
        "ml-1m": {
            "ratings.dat": _join_rows(rows, "::"),
            "users.dat": _join_rows([(n, "FM"[n % 2], 18 + n % 3 * 7, n % 21, "00000") for n in users], "::"),
            "movies.dat": _join_rows([(n, titles[n], ("War", "Comedy|Drama")[n % 2]) for n in items], "::"),
        },
    }
    for name, members in archives.items():
        with zipfile.ZipFile(directory / f"{name}.zip", "w") as archive:
            for member, text in members.items():
                archive.writestr(f"{name}/{member}", text.encode("latin-1"))


def _join_rows(rows, delimiter):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)
