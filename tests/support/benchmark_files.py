"""Small generated files in the layouts of the benchmark datasets."""

BENCHMARK_NAMES = ("ml-1m-ncf", "ml-1m-csv", "lastfm-seq", "amazon-beauty", "filmtrust", "gowalla")
# Each user's items, in time order.
SEQUENCES = {user: [(3 * user + 7 * step * step) % 79 for step in range(8 + user % 9)] for user in range(40)}


def write_benchmark_files(directory):
    """Write a directory for each of `BENCHMARK_NAMES`, so that `directory` can serve as RECBENCH_DATA."""
    rows = [(user, item, 1 + (user + item) % 5) for user, items in SEQUENCES.items() for item in items]
    test_rows = [row for row in rows if row[1] == SEQUENCES[row[0]][-1]]
    sequence_lines = [(user, *items) for user, items in SEQUENCES.items()]
    negative_lines = [
        (f"({user},{items[-1]})", *sorted(set(range(79)) - set(items))[:5])
        for user, items in SEQUENCES.items()
    ]
    files = {
        "lastfm-seq/LastFM.txt": (sequence_lines, " "),
        "amazon-beauty/Beauty.txt": (sequence_lines, " "),
        "filmtrust/ratings.txt": ([(user, item, rating / 2) for user, item, rating in rows], " "),
        "gowalla/train.txt": ([line[:-2] for line in sequence_lines], " "),
        "gowalla/test.txt": ([(line[0], *line[-2:]) for line in sequence_lines], " "),
        "ml-1m-csv/ratings.csv": ([("user", "item", "rating"), *rows], ","),
        "ml-1m-ncf/ml-1m.train.rating": ([(*row, 978300000) for row in rows if row not in test_rows], "\t"),
        "ml-1m-ncf/ml-1m.test.rating": ([(*row, 978400000) for row in test_rows], "\t"),
        "ml-1m-ncf/ml-1m.test.negative": (negative_lines, "\t"),
    }
    for name, (lines, delimiter) in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(
            "".join(delimiter.join(map(str, line)) + "\n" for line in lines), "utf-8"
        )
