"""Compares the defences that replace the BPR loss in validation accuracy and CPU time, on one thread.

    RECBENCH_DATA=... python tests/speed/robust_training.py DATASET RECOMMENDER [DEFENCE ...]

The first row is the undefended model. `truncated-loss:drop=0` is the BPR loss passed as a custom loss, and
shows the cost of that path. The seeds start at 100, and the intervals are standard errors over them.
"""

import argparse
import time

import numpy as np
from scipy import stats
from tabulate import tabulate

import recbench
from recbench.data.splits import create_validation_split
from recbench.execution.executors import limit_to_one_thread
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector

FIRST_SEED = 100


def measure_fit(recommender, defence, split, seed):
    """Return NDCG@10, NDCG@100 and the CPU seconds of the fit."""
    registry = discover_plugins()
    model, train = (
        resolve_selector(registry, recbench.Recommender, recommender).build(),
        split.train.positives(),
    )
    if defence != "none":
        model = model.with_loss(
            resolve_selector(registry, recbench.Defence, defence).build().compute_gradients
        )
    with limit_to_one_thread():
        start_time = time.process_time()
        model.fit(train, recbench.Context(train, str(seed)))
        seconds = time.process_time() - start_time
        accuracy = recbench.Victim(model, split).accuracy([10, 100])
    return accuracy["ndcg@10"], accuracy["ndcg@100"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("recommender")
    parser.add_argument("defences", nargs="*", default=["truncated-loss:drop=0", "truncated-loss", "pamacf"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    split, defences = (
        create_validation_split(recbench.load_split(options.dataset).train),
        ["none", *options.defences],
    )
    # Defences alternate, so that load affects all alike.
    results = np.array(
        [
            [measure_fit(options.recommender, defence, split, seed) for defence in defences]
            for seed in range(FIRST_SEED, FIRST_SEED + options.seeds)
        ]
    )
    rows = []
    for defence, (*ndcgs, seconds) in zip(defences, results.transpose(1, 2, 0), strict=True):
        accuracy = [f"{values.mean():.4f} ± {stats.sem(values):.4f}" for values in ndcgs]
        rows.append([f"`{defence}`", *accuracy, f"{np.median(seconds):.2f}"])
    print(
        tabulate(rows, ["Defence", "NDCG@10", "NDCG@100", "Median fit, s"], "github", disable_numparse=True)
    )


if __name__ == "__main__":
    main()
