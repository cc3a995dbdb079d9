"""Times one whole zero-order attack against as many sweeps of LensKit's BiasedMF, on one thread each.

    RECBENCH_DATA=... python tests/speed/zero_order_attack.py

The attack's time is that of its record: 127 queries of 5 sweeps, with directions, rounding, budget checks
and evaluation. LensKit's is 635 epochs alone, on data that has 64 more users and is set up once. Both have 40
factors. LensKit computes in float32, as `als` does at reg=10; at the paper's reg=0.001 `als` needs float64.
"""

import sys
import tempfile

import pandas as pd
from lenskit.als import BiasedMFScorer
from lenskit.data import from_interactions_df
from lenskit.parallel import init_threading
from lenskit.schemas.settings import ParallelSettings
from lenskit.training import TrainingOptions
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import measure_best_seconds, report_speedup

import recbench

TARGET_SPEEDUP = 4
MODELS = ["als:biases=false,dim=40,reg=10,sweeps=10", "als:biases=false,dim=40,reg=0.001,sweeps=10"]


def time_attack(model):
    """Return the seconds and sweep count of the faster of two attacks. The first trains the generator."""
    with tempfile.TemporaryDirectory() as output_directory:
        trials = recbench.run(
            datasets="ml-100k",
            recommenders=model,
            attackers="zero-order:early_stop=false",
            intents="lower-pair-score",
            budgets=64,
            max_ratings="none",
            seeds=1,
            targets=2,
            jobs=0,
            out=output_directory,
            progress=False,
        )
    return trials.attack_seconds.min(), 5 * int(trials.queries.max())


def time_lenskit(sweeps):
    clean_train = recbench.load_split("ml-100k").train
    train = clean_train.append_users(clean_train.matrix[:64])
    frame = pd.DataFrame({"user_id": train.users, "item_id": train.items, "rating": train.ratings})
    trainer = BiasedMFScorer(embedding_size=40).create_trainer(
        from_interactions_df(frame), TrainingOptions(rng=0)
    )
    trainer.train_epoch()
    return measure_best_seconds([lambda: [trainer.train_epoch() for _ in range(sweeps)]], rounds=2)[0]


def main():
    init_threading(ParallelSettings(num_threads=1, num_backend_threads=1))
    threadpool_limits(1)
    attack_timings = {model: time_attack(model) for model in MODELS}
    (sweeps,) = {sweeps for _, sweeps in attack_timings.values()}
    lenskit_seconds = time_lenskit(sweeps)
    rows = [
        (model, sweeps, seconds, lenskit_seconds, lenskit_seconds / seconds)
        for model, (seconds, _) in attack_timings.items()
    ]
    print(tabulate(rows, ["victim", "sweeps", "attack s", "LensKit s", "ratio"], floatfmt=".1f"))
    return int(not report_speedup("At worst", min(row[-1] for row in rows), TARGET_SPEEDUP))


if __name__ == "__main__":
    sys.exit(main())
