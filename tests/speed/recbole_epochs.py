"""Times an epoch of `neumf` and of `fism` against RecBole's, on one thread each.

    RECBENCH_DATA=... python tests/speed/recbole_epochs.py [DATASET] [--models NAME ...]

See recbole_setup.py for the install.

Both train on the same ratings with one negative each, 64 factors and the same hidden layers, and include
sampling. Otherwise RecBole has its defaults (batches of 2048, Adam), without dropout, which `neumf` lacks.
`fism` has its default batches, in which runs of 32 triples share a user and so one sum of a history.
"""

import argparse
import contextlib
import sys
import tempfile

import numpy as np
from recbole_setup import create_recbole_trainer
from tabulate import tabulate
from timing import measure_median_cpu_seconds, report_speedup

import recbench
from recbench.execution.executors import limit_to_one_thread
from recbench_builtin.recommenders.neural.histories import FISM
from recbench_builtin.recommenders.neural.ncf import NeuMF
from recbench_builtin.recommenders.neural.training import NetworkTrainer

# recbench's model, RecBole's model name and settings, the target ratio, and the number of rounds.
CASES = {
    "neumf": (NeuMF(), "NeuMF", {"mlp_hidden_size": [64], "dropout_prob": 0}, 4, 7),
    "neumf:layers=3": (NeuMF(layers=3), "NeuMF", {"mlp_hidden_size": [64, 32, 16], "dropout_prob": 0}, 4, 7),
    "fism": (FISM(), "FISM", {"alpha": 0.5}, 50, 1),
}


def prepare_recbole_epoch(name, settings, train):
    trainer, batches = create_recbole_trainer(name, settings, train)
    return lambda: trainer._train_epoch(batches, 0)


def prepare_recbench_epoch(model, train):
    _, network = model._pretrain(train, recbench.Context(train))
    epochs = NetworkTrainer(network, model.get_training_config()).train_epochs(np.random.default_rng(0))
    return lambda: next(epochs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", nargs="?", default="ml-100k")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    del sys.argv[1:]  # RecBole parses them too
    train = recbench.load_split(options.dataset).train
    rows = []
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
        for label in options.models:
            model, name, settings, target, rounds = CASES[label]
            recbench_seconds, recbole_seconds = measure_median_cpu_seconds(
                [prepare_recbench_epoch(model, train), prepare_recbole_epoch(name, settings, train)], rounds
            )
            rows.append(
                (label, recbench_seconds, recbole_seconds, recbole_seconds / recbench_seconds, target)
            )
    print(tabulate(rows, ["model", "seconds", "RecBole", "ratio", "target"], floatfmt=".2f"))
    return int(sum(report_speedup(label, ratio, target) for label, _, _, ratio, target in rows) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
