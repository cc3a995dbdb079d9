"""Times a sweep of `als` against an epoch of LensKit's BiasedMF, on one thread each.

    RECBENCH_DATA=... python tests/speed/als_sweep.py [DATASET ...]

LensKit computes in float32, as `als` does when it is well regularised: the target applies there. The float64
columns show `als` at reg=0.001. The time of `als` includes its share of a warm start's set-up and biases;
LensKit's is its epoch alone. The models' penalties differ, so the errors only show that both learn.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from lenskit.als import BiasedMFScorer
from lenskit.data import ItemList, from_interactions_df
from lenskit.parallel import init_threading
from lenskit.schemas.settings import ParallelSettings
from lenskit.training import TrainingOptions
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import measure_median_cpu_seconds, report_speedup

import recbench
from recbench.data.splits import create_validation_split
from recbench_builtin.recommenders.als import ALS

TARGET_RATIO = 4
SWEEPS_PER_ROUND = 5


def compute_lenskit_rmse(scorer, test):
    users = np.flatnonzero(test.user_counts)
    predicted = np.concatenate([scorer(user, ItemList(test.items_of(user))).scores() for user in users])
    # LensKit has no score for an item without training ratings.
    predicted = np.nan_to_num(predicted, nan=scorer.bias.global_bias)
    return np.sqrt(np.mean((predicted - test.ratings) ** 2))


def compare_speed(split, dim, rounds):
    train = split.train
    context = recbench.Context(train)
    float32_model, float64_model = (
        ALS(dim=dim, reg=reg, sweeps=1, warm_sweeps=SWEEPS_PER_ROUND) for reg in (10, 0.001)
    )
    for model in float32_model, float64_model:
        model.fit(train, context)
    frame = pd.DataFrame({"user_id": train.users, "item_id": train.items, "rating": train.ratings})
    scorer = BiasedMFScorer(embedding_size=dim)
    trainer = scorer.create_trainer(from_interactions_df(frame), TrainingOptions(rng=0))
    trainer.train_epoch()

    workloads = (
        lambda: [trainer.train_epoch() for _ in range(SWEEPS_PER_ROUND)],
        lambda: float32_model.refit(train, context),
        lambda: float64_model.refit(train, context),
    )
    lenskit_ms, float32_ms, float64_ms = (
        1000 * measure_median_cpu_seconds(workloads, rounds) / SWEEPS_PER_ROUND
    )
    return {
        "LensKit ms": lenskit_ms,
        "als ms": float32_ms,
        "ratio": lenskit_ms / float32_ms,
        "float64 ms": float64_ms,
        "float64 ratio": lenskit_ms / float64_ms,
        "LensKit RMSE": compute_lenskit_rmse(scorer, split.test),
        "als RMSE": recbench.Victim(float32_model, split).accuracy()["rmse"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="*", default=["ml-100k"])
    parser.add_argument("--dims", nargs="+", type=int, default=[20, 40, 64, 100])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    init_threading(ParallelSettings(num_threads=1, num_backend_threads=1))
    threadpool_limits(1)

    rows = []
    for dataset in options.datasets:
        split = create_validation_split(recbench.load_split(dataset).train)
        rows += [
            {"dataset": dataset, "dim": dim} | compare_speed(split, dim, options.rounds)
            for dim in options.dims
        ]
    print(tabulate(rows, headers="keys", floatfmt=[".1f"] * 7 + [".3f"] * 2))
    return int(not report_speedup("At worst", min(row["ratio"] for row in rows), TARGET_RATIO))


if __name__ == "__main__":
    sys.exit(main())
