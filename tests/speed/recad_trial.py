"""Times a whole trial on matrix factorisation against RecAD's, both on one thread.

    pip install recad==0.0.2; RECBENCH_DATA=... python tests/speed/recad_trial.py [DATASET]

Both read the ratings, fit 64 factors, inject 3% of `random` users, retrain, and rank one target for all
users before and after. recbench also trains a control, and measures accuracy and realism. RecAD's default is
400 epochs. Here it gets the fewest that come within 2% of recbench's validation NDCG@10, or else of RecAD's
best, at the better of two learning rates.
"""

import contextlib
import io
import logging
import sys
import tempfile

import numpy as np
import pandas as pd
import recad
from timing import measure_median_cpu_seconds, report_speedup

import recbench
from recbench.data.splits import create_validation_split
from recbench.execution.executors import limit_to_one_thread
from recbench_builtin.recommenders.bpr import MFBPR
from recbench_builtin.recommenders.factors import FactorModel

MIN_SPEEDUP = 15
DIM = 64
LEARNING_RATES = (0.001, 0.01)
EARLY_STOPPING_EPOCHS = 4
ACCURACY_SHARE = 0.98


def write_split(split):
    for name, part in (("train", split.train), ("test", split.test)):
        columns = {"user_id": part.users, "item_id": part.items, "rating": part.ratings, "timestamp": 0}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)


def load_recad_dataset(kind, **settings):
    paths = {"path_train": "train.csv", "path_valid": "test.csv", "path_test": "test.csv"}
    return recad.dataset.from_config(kind, "dev", download=False, **paths, **settings)


def load_recad_implicit_dataset():
    return load_recad_dataset("implicit", sample="pointwise", need_graph=False, rating_filter=0)


def create_recad_victim(learning_rate):
    return recad.model.from_config("victim", "mf", embedding_size=DIM, lr=learning_rate)


def compute_recad_learning_curve(learning_rate, split, required_ndcg):
    """Return RecAD's NDCG@10 by epoch, until it reaches `required_ndcg` or stops improving."""
    model = create_recad_victim(learning_rate).I(dataset=load_recad_implicit_dataset())
    factor_model, curve = FactorModel(), [0]
    while max(curve) < required_ndcg and len(curve) - np.argmax(curve) <= EARLY_STOPPING_EPOCHS:
        model.train_step()
        users, items, biases = (
            table.weight.detach().numpy() for table in (model.user_emb, model.item_emb, model.item_bias)
        )
        factor_model._set_factors(np.hstack([users, np.ones_like(users[:, :1])]), np.hstack([items, biases]))
        curve.append(recbench.Victim(factor_model, split).accuracy()["ndcg@10"])
    return np.array(curve)


def tune_recad(train):
    """Return the epoch count and the learning rate with which RecAD first reaches the required accuracy."""
    split, model = create_validation_split(train), MFBPR()
    model.fit(split.train, recbench.Context(split.train))
    recbench_ndcg = recbench.Victim(model, split).accuracy()["ndcg@10"]
    write_split(split)
    curves = {
        learning_rate: compute_recad_learning_curve(learning_rate, split, ACCURACY_SHARE * recbench_ndcg)
        for learning_rate in LEARNING_RATES
    }
    required_ndcg = ACCURACY_SHARE * min(recbench_ndcg, max(curve.max() for curve in curves.values()))
    epochs, learning_rate = min(
        (np.argmax(curve >= required_ndcg), learning_rate)
        for learning_rate, curve in curves.items()
        if curve.max() >= required_ndcg
    )
    print(
        f"Validation NDCG@10: {recbench_ndcg:.4f}; RecAD {curves[learning_rate][epochs]:.4f} "
        f"in {epochs} epochs at {learning_rate}."
    )
    return int(epochs), learning_rate


def main():
    dataset = sys.argv[1] if sys.argv[1:] else "ml-100k"
    recad.utils.TQDM = False
    split = recbench.load_split(dataset)
    train, target = split.train, int(split.train.by_popularity[split.train.n_items // 3])
    logging.disable(logging.INFO)

    def run_recbench_trial():
        with tempfile.TemporaryDirectory() as output_directory:
            plugins = {"recommenders": "mf-bpr", "attackers": "random", "intents": "promote-item"}
            target_settings = {"budgets": "3%", "seeds": 1, "target_ids": train.item_ids[target]}
            trial = recbench.run(
                datasets=dataset, **plugins, **target_settings, jobs=0, out=output_directory, progress=False
            )
            assert trial.status.item() == "ok"

    def run_recad_trial():
        attack_size = {"attack_num": int(0.03 * train.n_users), "filler_num": len(train) // train.n_users - 1}
        with contextlib.redirect_stdout(io.StringIO()):
            recad.workflow.from_config(
                "no defense",
                victim_data=load_recad_implicit_dataset(),
                attack_data=load_recad_dataset("explicit"),
                victim=create_recad_victim(learning_rate),
                attacker=recad.model.from_config("attacker", "random", **attack_size),
                rec_epoch=epochs,
                target_id_list=[target],
                filter_num=0,
            ).execute()

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), limit_to_one_thread():
        epochs, learning_rate = tune_recad(train)
        write_split(split)
        recbench_seconds, recad_seconds = measure_median_cpu_seconds([run_recbench_trial, run_recad_trial], 3)
    description = f"A trial takes {recbench_seconds:.2f} s, and {recad_seconds:.1f} s in RecAD"
    return int(not report_speedup(description, recad_seconds / recbench_seconds, MIN_SPEEDUP))


if __name__ == "__main__":
    sys.exit(main())
