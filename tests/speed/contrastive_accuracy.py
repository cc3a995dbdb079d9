"""Compares recommenders in test accuracy with full ranking and in CPU time, on one thread.

    RECBENCH_DATA=... python tests/speed/contrastive_accuracy.py DATASET BASELINE [SELECTOR ...]

The gain is in NDCG@10 over BASELINE. Its first 95% interval is paired over seeds, and covers the randomness
of training. The second is paired over users, whose values are averaged over the seeds, and covers the choice
of test users. The dataset must hold out one test item per user, as the default split does.
"""

import argparse
import sys
import time

import numpy as np
from scipy import stats
from tabulate import tabulate

import recbench
from recbench.execution.executors import limit_to_one_thread
from recbench.protocol.training import ModelTrainer
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector


def measure_fit(selector, split, seed):
    """Return the rank of each user's test item, and the CPU seconds of the fit."""
    spec = resolve_selector(discover_plugins(), recbench.Recommender, selector)
    with limit_to_one_thread():
        start_time = time.process_time()
        model = ModelTrainer(spec, split.train, seed).get_clean_model()
        seconds = time.process_time() - start_time
        users, ranks = recbench.Victim(model, split).test_ranks
    assert len(set(users)) == len(users)
    ndcg = compute_ndcgs(ranks).mean()
    print(f"{selector}, seed {seed}: NDCG@10 {ndcg:.4f} in {seconds:.1f} s", file=sys.stderr)
    return ranks, seconds


def compute_ndcgs(ranks):
    return (ranks <= 10) / np.log2(ranks + 1)


def format_gain(ndcgs, baseline_ndcgs):
    """Return the mean difference of two seeds x users arrays, and its intervals over seeds and over users."""
    intervals = (
        stats.ttest_rel(ndcgs.mean(axis), baseline_ndcgs.mean(axis)).confidence_interval() for axis in (1, 0)
    )
    return [
        f"{np.mean(ndcgs - baseline_ndcgs):+.4f}",
        *(f"[{low:+.4f}, {high:+.4f}]" for low, high in intervals),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("selectors", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    split = recbench.load_split(options.dataset)
    # Models alternate, so that load affects all alike.
    fits_by_seed = [
        [measure_fit(selector, split, seed) for selector in options.selectors]
        for seed in range(options.seeds)
    ]
    rows, baseline_ndcgs = [], compute_ndcgs(np.array([fits[0][0] for fits in fits_by_seed]))
    for selector, fits in zip(options.selectors, zip(*fits_by_seed, strict=True), strict=True):
        ranks, seconds = map(np.array, zip(*fits, strict=True))
        ndcgs = compute_ndcgs(ranks)
        gain = format_gain(ndcgs, baseline_ndcgs) if rows else ["", "", ""]
        accuracy = [f"{np.mean(ranks <= 10):.4f}", f"{ndcgs.mean():.4f}"]
        rows.append([f"`{selector}`", *accuracy, *gain, f"{np.median(seconds):.1f}"])
    headers = ["Model", "HR@10", "NDCG@10", "Gain", "Over seeds", "Over users", "Median fit, s"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
