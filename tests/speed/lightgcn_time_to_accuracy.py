"""How long `lightgcn` trains, on one thread, to reach the accuracy of RecBole's on ml-100k.

    RECBENCH_DATA=... python tests/speed/lightgcn_time_to_accuracy.py

See recbole_setup.py for the install. Both have 64 factors and two layers, and are scored by recbench on the
same validation data, by NDCG@10 over the catalogue. RecBole runs with its defaults, which stop after ten
epochs without improvement, and again with the large batches and steps of `lightgcn`. Its seconds are those up
to its best epoch. `lightgcn` gets the fewest epochs, in steps of five, that do as well. Scoring is not timed.
"""

import contextlib
import sys
import tempfile

import numpy as np
import torch
from recbole_setup import create_recbole_trainer
from tabulate import tabulate
from timing import measure_best_seconds, measure_single_thread_seconds, report_speedup

import recbench
from recbench.data.splits import create_validation_split
from recbench.execution.executors import limit_to_one_thread
from recbench_builtin.recommenders.factors import FactorModel
from recbench_builtin.recommenders.lightgcn import LightGCN

TARGET_RATIO, EARLY_STOPPING_EPOCHS, MAX_EPOCHS = 5, 10, 300
CASES = {
    "defaults": {},
    "large steps": {"train_batch_size": 32768, "learning_rate": 0.05, "reg_weight": 5e-4},
}


def compute_ndcg(model, split):
    return recbench.Victim(model, split).accuracy()["ndcg@10"]


def train_recbole(settings, split):
    """Train with early stopping, and return the best epoch's NDCG, number and cumulative seconds."""
    trainer, batches = create_recbole_trainer("LightGCN", settings, split.train)
    history, total_seconds = [], 0
    while len(history) < MAX_EPOCHS and (
        not history or len(history) - max(history)[1] < EARLY_STOPPING_EPOCHS
    ):
        total_seconds += measure_single_thread_seconds(lambda: trainer._train_epoch(batches, 0))
        with torch.no_grad():
            embeddings = trainer.model.forward()
        tables = {}
        for entity, table, size in zip(("user", "item"), embeddings, split.train.matrix.shape, strict=True):
            tables[f"{entity}s"] = np.zeros((size, table.shape[1]), np.float32)
            # RecBole's row 0 is padding.
            indices = batches._dataset.field2id_token[f"{entity}_id"][1:].astype(int)
            tables[f"{entity}s"][indices] = table[1:].numpy()
        history.append(
            (compute_ndcg(FactorModel().with_embeddings(tables), split), len(history) + 1, total_seconds)
        )
    return max(history)


def train_lightgcn_to_target(target, split):
    """Return the NDCG, epoch count and seconds of the shortest fit that reaches `target`."""
    for epochs in range(5, 101, 5):
        model = LightGCN(epochs=epochs)
        (fit_seconds,) = measure_best_seconds(
            [lambda model=model: model.fit(split.train, recbench.Context(split.train))], 2
        )
        if (ndcg := compute_ndcg(model, split)) >= target:
            return ndcg, epochs, fit_seconds
    return np.nan, np.nan, np.inf


def main():
    split, rows = create_validation_split(recbench.load_split("ml-100k").train), []
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
        for label, settings in CASES.items():
            recbole_result = train_recbole(settings, split)
            rows.append((label, *recbole_result, *train_lightgcn_to_target(recbole_result[0], split)))
    print(tabulate(rows, ["RecBole with", *["NDCG@10", "epochs", "seconds"] * 2], floatfmt=".4f"))
    return int(sum(report_speedup(row[0], row[3] / row[6], TARGET_RATIO) for row in rows) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
