"""How long mf-bpr, Cornac's BPR and implicit's BPR train, on one thread, to reach HR@10 0.68 on ml-1m-ncf.

    RECBENCH_DATA=DIRECTORY python tests/speed/bpr_time_to_accuracy.py [--search]

Needs the `speed` extra. Exits with 1 unless mf-bpr is at least twice as fast as the faster competitor.

Each library gets the same search of dimension, learning rate and penalty on validation data. `--search`
repeats it, in about a quarter of an hour; otherwise `BEST_SETTINGS` is used. Each setting then gets
the fewest epochs that reach the target on the test set, and timed. Only the call that trains is timed: no
conversion of data, no compilation and no scoring.
"""

import argparse
import functools
import itertools
import math
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import cornac
import numpy as np
import scipy.sparse as sp
from implicit.cpu.bpr import BayesianPersonalizedRanking
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import recbench
from recbench.data.splits import create_validation_split
from recbench_builtin.recommenders.bpr import MFBPR
from recbench_builtin.recommenders.factors import FactorModel

TARGET_HR = 0.68
TARGET_RATIO = 2
# Random validation items are easier than the latest ones, which are the test items. The search therefore
# aims at the same share of default mf-bpr's HR@10 as 0.68 is of the 0.70 that a well trained BPR reaches.
VALIDATION_SHARE = TARGET_HR / 0.70
TIMEOUT_SECONDS = 12
REPEATS = 3
BEST_SETTING_COUNT = 3

# The penalty is the factor on a row in its gradient, as Cornac and implicit define it.
GRID = list(itertools.product((32, 64), (0.02, 0.05, 0.1, 0.2), (0.001, 0.003, 0.01)))
BEST_SETTINGS = {
    "mf-bpr": [(64, 0.2, 0.003), (64, 0.1, 0.003), (32, 0.2, 0.01)],
    "cornac": [(64, 0.05, 0.003), (64, 0.05, 0.001), (32, 0.05, 0.001)],
    "implicit": [(32, 0.02, 0.003), (64, 0.02, 0.003), (32, 0.02, 0.001)],
}


def prepare_recbench(train, dim, lr, penalty, epochs):
    """Return a function that trains and one that returns the model, as every `prepare_` function does."""
    model = MFBPR(dim=dim, lr=lr, reg=penalty / 2, epochs=epochs)
    return lambda: model.fit(train, recbench.Context(train)), lambda: model


def prepare_cornac(train, dim, lr, penalty, epochs):
    model = cornac.models.BPR(k=dim, learning_rate=lr, lambda_reg=penalty, max_iter=epochs, seed=0)
    data = create_cornac_dataset(train)

    def get_fitted_model():
        users = np.column_stack([model.u_factors, np.ones(train.n_users)])
        return create_factor_model(users, np.column_stack([model.i_factors, model.i_biases]))

    return lambda: model.fit(data), get_fitted_model


def prepare_implicit(train, dim, lr, penalty, epochs):
    model = BayesianPersonalizedRanking(
        factors=dim,
        learning_rate=lr,
        regularization=penalty,
        iterations=epochs,
        num_threads=1,
        random_state=0,
    )
    data = sp.csr_matrix(train.binary, dtype=np.float32, copy=True)
    return (
        lambda: model.fit(data, show_progress=False),
        lambda: create_factor_model(model.user_factors, model.item_factors),
    )


LIBRARIES = {"mf-bpr": prepare_recbench, "cornac": prepare_cornac, "implicit": prepare_implicit}


@functools.cache
def create_cornac_dataset(train):
    users, items = ({index: index for index in range(size)} for size in (train.n_users, train.n_items))
    entries = (train.users.copy(), train.items.copy(), np.ones(len(train)))
    data = cornac.data.Dataset(train.n_users, train.n_items, users, items, entries)
    assert data.matrix.nnz == len(train)  # built on first use, which must not be in the timed call
    return data


def create_factor_model(users, items):
    return FactorModel().with_embeddings({"users": users, "items": items})


@dataclass(frozen=True)
class TrainingRun:
    library: str
    setting: tuple
    epochs: int
    hit_rate: float
    seconds: float


class Benchmark:
    def __init__(self, split):
        self.split = split
        self.negatives = split.get_negatives(99)[0]

    def compute_hit_rate(self, model):
        return recbench.Victim(model, self.split).accuracy(negatives=self.negatives)["hr@10"]

    def time_training(self, library, setting, epochs):
        train_model, get_fitted_model = LIBRARIES[library](self.split.train, *setting, epochs)
        start_time = time.process_time()
        train_model()
        seconds = time.process_time() - start_time
        return TrainingRun(library, setting, epochs, self.compute_hit_rate(get_fitted_model()), seconds)

    def estimate_epoch_count(self, library, setting, seconds):
        self.time_training(library, setting, 1)  # compiles
        return math.ceil(2 * seconds / self.time_training(library, setting, 2).seconds)

    def minimize_epochs(self, run, target):
        """Bisect the epoch count of a run that reaches `target`. Return any other run unchanged."""
        insufficient_epochs = 0
        while run.hit_rate >= target and run.epochs - insufficient_epochs > 1:
            shorter = self.time_training(run.library, run.setting, (insufficient_epochs + run.epochs) // 2)
            if shorter.hit_rate >= target:
                run = shorter
            else:
                insufficient_epochs = shorter.epochs
        return run

    def train_to_target(self, library, setting, target):
        """Double the epoch count until `target` or `TIMEOUT_SECONDS` is reached, and then bisect."""
        self.time_training(library, setting, 1)  # compiles
        run = self.time_training(library, setting, 1)
        while run.hit_rate < target and run.seconds < TIMEOUT_SECONDS:
            run = self.time_training(library, setting, 2 * run.epochs)
        return self.minimize_epochs(run, target)


def sort_runs(runs, target):
    return sorted(runs, key=lambda run: (run.seconds if run.hit_rate >= target else math.inf, -run.hit_rate))


def search_settings(train):
    """Return each library's settings that reach the validation target fastest, or else come closest."""
    benchmark = Benchmark(create_validation_split(train))
    default_model = MFBPR()
    default_model.fit(benchmark.split.train, recbench.Context(benchmark.split.train))
    target = VALIDATION_SHARE * benchmark.compute_hit_rate(default_model)
    print(f"Validation target: HR@10 {target:.4f}", file=sys.stderr)
    best_settings = {}
    for library in LIBRARIES:
        runs, time_limit = [], TIMEOUT_SECONDS
        for setting in reversed(GRID):
            run = benchmark.time_training(
                library, setting, benchmark.estimate_epoch_count(library, setting, time_limit)
            )
            runs.append(run := benchmark.minimize_epochs(run, target))
            print(run, file=sys.stderr)
            if run.hit_rate >= target:
                time_limit = min(time_limit, 1.5 * run.seconds)  # a slower setting cannot be the best
        best_settings[library] = [run.setting for run in sort_runs(runs, target)[:BEST_SETTING_COUNT]]
        print(f"{library}: {best_settings[library]}", file=sys.stderr)
    return best_settings


def compare_libraries(split, best_settings):
    """Print the comparison, and return True if the target is met."""
    benchmark = Benchmark(split)
    best_runs = [
        sort_runs(
            [benchmark.train_to_target(library, setting, TARGET_HR) for setting in settings], TARGET_HR
        )[0]
        for library, settings in best_settings.items()
    ]
    # Interleaved, so that background load affects all libraries equally.
    rounds = [
        [benchmark.time_training(run.library, run.setting, run.epochs).seconds for run in best_runs]
        for _ in range(REPEATS)
    ]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    rows = []
    for run, run_seconds in zip(best_runs, seconds, strict=True):
        ratio_text = f"{run_seconds / seconds[0]:.1f}" if run.hit_rate >= TARGET_HR else "target not reached"
        rows.append(
            [run.library, *run.setting, run.epochs, f"{run.hit_rate:.4f}", f"{run_seconds:.2f}", ratio_text]
        )
    print(tabulate(rows, ["library", "dim", "lr", "penalty", "epochs", "HR@10", "CPU seconds", "ratio"]))
    # A library that missed the target counts with its training time, which is a lower bound.
    ratio = min(seconds[1:]) / seconds[0]
    print(f"\nmf-bpr is {ratio:.1f} times as fast as the faster competitor; the target is {TARGET_RATIO}.")
    return best_runs[0].hit_rate >= TARGET_HR and ratio >= TARGET_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--search", action="store_true", help="repeat the search on validation data")
    arguments = parser.parse_args()
    if not os.environ.get("RECBENCH_DATA"):
        parser.error("set RECBENCH_DATA to the directory that holds ml-1m-ncf")
    split = recbench.load_split(Path(os.environ["RECBENCH_DATA"]) / "ml-1m-ncf")
    with threadpool_limits(1):
        best_settings = search_settings(split.train) if arguments.search else BEST_SETTINGS
        return int(not compare_libraries(split, best_settings))


if __name__ == "__main__":
    sys.exit(main())
