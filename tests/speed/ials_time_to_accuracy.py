"""How long `ials` and implicit's ALS train, on one thread, to reach HR@10 0.71 on ml-1m-ncf.

    RECBENCH_DATA=DIRECTORY python tests/speed/ials_time_to_accuracy.py

Each library's settings come from one small search on validation data: the best HR@10 after four sweeps. Each
of its two best then gets the fewest sweeps that reach the target on the test set, and the faster is timed.
"""

import itertools
import sys

import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import measure_best_seconds, report_speedup

import recbench
from recbench.data.splits import create_validation_split
from recbench_builtin.recommenders.factors import FactorModel
from recbench_builtin.recommenders.ials import IALS

TARGET_HR, TARGET_RATIO, MAX_SWEEPS = 0.71, 2, 12


def prepare_ials(train, dim, weight, reg, sweeps):
    model = IALS(dim=dim, unobserved=1 / (weight - 1), reg=reg, sweeps=sweeps)
    return lambda: model.fit(train, recbench.Context(train)) or model


def prepare_implicit(train, dim, weight, reg, sweeps):
    interactions = sp.csr_matrix(train.binary, dtype=np.float32, copy=True)

    def fit():
        model = AlternatingLeastSquares(dim, reg, weight, iterations=sweeps, num_threads=1, random_state=0)
        model.fit(interactions, show_progress=False)
        return FactorModel().with_embeddings({"users": model.user_factors, "items": model.item_factors})

    return fit


LIBRARIES = {"ials": prepare_ials, "implicit": prepare_implicit}
# (dim, weight, penalty). An interaction's weight relative to an unobserved pair means the same in both
# libraries, but the penalties' units differ.
GRIDS = {
    "ials": list(itertools.product((32, 64), (4, 8), (0.002, 0.007))),
    "implicit": list(itertools.product((32, 64), (4, 8), (10, 50))),
}


def create_hit_rate_metric(split):
    negatives = split.get_negatives(99)[0]
    return lambda fit: recbench.Victim(fit(), split).accuracy(negatives=negatives)["hr@10"]


def main():
    split = recbench.load_split("ml-1m-ncf")
    validation = create_validation_split(split.train)
    validation_hit_rate, test_hit_rate = create_hit_rate_metric(validation), create_hit_rate_metric(split)
    rows, fit_functions = [], []
    for library, grid in GRIDS.items():
        prepare = LIBRARIES[library]
        ranked_settings = sorted(
            grid, key=lambda setting: -validation_hit_rate(prepare(validation.train, *setting, 4))
        )
        for setting in ranked_settings[:2]:
            for sweeps in range(1, MAX_SWEEPS + 1):
                fit = prepare(split.train, *setting, sweeps)
                if (hit_rate := test_hit_rate(fit)) >= TARGET_HR:
                    rows.append([library, *setting, sweeps, hit_rate])
                    fit_functions.append(fit)
                    break
    seconds = measure_best_seconds(fit_functions, 3)
    rows = [[*row, fit_seconds] for row, fit_seconds in zip(rows, seconds, strict=True)]
    print(tabulate(rows, ["library", "dim", "weight", "penalty", "sweeps", "HR@10", "seconds"]))
    fastest = {name: min(row[-1] for row in rows if row[0] == name) for name in LIBRARIES}
    return int(not report_speedup("ials", fastest["implicit"] / fastest["ials"], TARGET_RATIO))


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
