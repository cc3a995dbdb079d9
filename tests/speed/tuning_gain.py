"""Compares default and tuned recommenders with popularity in test NDCG@10, paired over users.

    RECBENCH_DATA=... python tests/speed/tuning_gain.py [DATASET ...]

Each dataset must hold out one test item per user, as the default split does.
"""

import argparse
import tempfile

import numpy as np
from scipy import stats
from tabulate import tabulate

import recbench
from recbench.execution.executors import limit_to_one_thread
from recbench.protocol.training import ModelTrainer
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector

RECOMMENDERS = ["ease", "ials", "item-knn", "mf-bpr", "lightgcn"]


def compute_user_ndcgs(selector, split):
    spec = resolve_selector(discover_plugins(), recbench.Recommender, selector)
    with limit_to_one_thread():
        users, ranks = recbench.Victim(ModelTrainer(spec, split.train, 0).get_clean_model(), split).test_ranks
    assert len(set(users)) == len(users)
    return (ranks <= 10) / np.log2(ranks + 1)


def format_gain(ndcgs, baseline_ndcgs):
    low, high = stats.ttest_rel(ndcgs, baseline_ndcgs).confidence_interval()
    return f"{np.mean(ndcgs - baseline_ndcgs):+.3f} [{low:+.3f}, {high:+.3f}]"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="*", default=["ml-100k"])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for dataset in options.datasets:
        with tempfile.TemporaryDirectory() as output_directory:
            table = recbench.tune(
                dataset, RECOMMENDERS, trials=options.trials, out=output_directory, jobs=options.jobs
            )
        split = recbench.load_split(dataset)
        popularity = compute_user_ndcgs("popularity", split)
        rows = [
            [
                f"`{row.selector}`",
                row.default,
                row.tuned,
                *(
                    format_gain(compute_user_ndcgs(name, split), popularity)
                    for name in (row.recommender, row.selector)
                ),
            ]
            for row in table.itertuples()
        ]
        print(f"{dataset}: popularity {table.baseline[0]:.3f} on validation, {popularity.mean():.3f} on test")
        headers = ["Tuned model", "Validation, default", "tuned", "Test gain, default", "tuned"]
        print(tabulate(rows, headers, "github", floatfmt=".3f"), flush=True)


if __name__ == "__main__":
    main()
