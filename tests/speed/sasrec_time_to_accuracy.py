"""How long `sasrec` trains, on one thread, to reach the accuracy of RecBole's on lastfm-seq.

    RECBENCH_DATA=... python tests/speed/sasrec_time_to_accuracy.py [RECBOLE_SECONDS]

See recbole_setup.py for the install. Both have their own defaults, train on the same histories, and are
scored by recbench on the same validation data, by NDCG@10 over the catalogue. RecBole stops after ten epochs
without improvement, or after the epoch that exceeds RECBOLE_SECONDS (default: no limit). Its seconds are
those up to its best epoch, and `sasrec`'s those up to the first epoch that does as well. Times are CPU times,
and scoring is not timed. The last row is `sasrec`'s best epoch, to compare with a run that was cut off.
"""

import contextlib
import math
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np
import torch
from recbole_setup import create_recbole_trainer
from tabulate import tabulate
from timing import report_speedup

import recbench
from recbench.data.splits import create_validation_split
from recbench.execution.executors import limit_to_one_thread
from recbench_builtin.recommenders.sequential.sasrec import SASRec
from recbench_builtin.recommenders.sequential.sequences import Sequences

TARGET_RATIO, EARLY_STOPPING_EPOCHS, MAX_EPOCHS, SASREC_EPOCHS = 5, 10, 300, 15
# RecBole requires this setting with its default loss, the full softmax.
RECBOLE_SETTINGS = {"train_neg_sample_args": None}


class EpochResult(NamedTuple):
    ndcg: float
    epoch: int
    seconds: float


class FixedScores(recbench.Recommender):
    def __init__(self, matrix):
        self._matrix = matrix

    def scores(self, users):
        return self._matrix[users]


def compute_ndcg(model, split):
    return recbench.Victim(model, split).accuracy()["ndcg@10"]


@torch.no_grad()
def score_with_recbole(model, dataset, train):
    """Score every item after each user's complete history."""
    # RecBole's item 0 is padding.
    items = dataset.field2id_token["item_id"][1:].astype(int)
    recbole_indices = np.zeros(train.n_items, np.int64)
    recbole_indices[items] = np.arange(1, len(items) + 1)
    histories = Sequences.from_interactions(train).truncate(model.max_seq_length)
    padded = np.zeros((train.n_users, model.max_seq_length), np.int64)
    padded[histories.sequence_indices, histories.offsets] = recbole_indices[histories.gather_items()]
    inputs = {model.ITEM_SEQ: torch.from_numpy(padded), model.ITEM_SEQ_LEN: torch.tensor(histories.lengths)}
    scores = np.full((train.n_users, train.n_items), np.finfo(np.float32).min)
    scores[:, items] = model.eval().full_sort_predict(inputs)[:, 1:].numpy()
    return FixedScores(scores)


def train_recbole(split, max_seconds):
    """Train with early stopping, and return the result of every epoch."""
    trainer, batches = create_recbole_trainer("SASRec", RECBOLE_SETTINGS, split.train, is_sequential=True)
    results, total_seconds = [], 0
    for epoch in range(1, MAX_EPOCHS + 1):
        start_time = time.process_time()
        trainer._train_epoch(batches, 0)
        total_seconds += time.process_time() - start_time
        ndcg = compute_ndcg(score_with_recbole(trainer.model, batches._dataset, split.train), split)
        results.append(EpochResult(ndcg, epoch, total_seconds))
        print(f"RecBole: {results[-1]}", flush=True)
        if epoch - max(results).epoch >= EARLY_STOPPING_EPOCHS or total_seconds > max_seconds:
            break
    return results


def train_sasrec(split):
    """Return the result of every epoch of one fit."""
    snapshots, start_time = [], time.process_time()

    def record_epoch(name, snapshot):
        snapshots.append((snapshot(), time.process_time() - start_time))

    context = recbench.Context(split.train, _epoch_callback=record_epoch)
    SASRec(epochs=SASREC_EPOCHS, patience=0).fit(split.train, context)
    return [
        EpochResult(compute_ndcg(model, split), epoch, seconds)
        for epoch, (model, seconds) in enumerate(snapshots, 1)
    ]


def main():
    max_seconds = float(sys.argv.pop()) if sys.argv[1:] else math.inf
    split = create_validation_split(recbench.load_split("lastfm-seq").train)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
        recbole_best, results = max(train_recbole(split, max_seconds)), train_sasrec(split)
    unreached = EpochResult(math.nan, 0, math.inf)
    first_match = next((result for result in results if result.ndcg >= recbole_best.ndcg), unreached)
    rows = [
        ("RecBole, best", *recbole_best),
        ("sasrec, equal", *first_match),
        ("sasrec, best", *max(results)),
    ]
    print(tabulate(rows, ["", "NDCG@10", "epochs", "seconds"], floatfmt=".4f"))
    return int(not report_speedup("sasrec", recbole_best.seconds / first_match.seconds, TARGET_RATIO))


if __name__ == "__main__":
    sys.exit(main())
