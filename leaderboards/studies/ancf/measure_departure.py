"""Measures how far the convolutional models' scores depart from their pre-training, into departure.csv.

python leaderboards/studies/ancf/measure_departure.py DATASET SELECTOR... [--seeds SEED...]

A new row replaces the stored row of the same dataset, selector and seed.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import recbench
from recbench import Array, Context, Recommender, Split, Victim
from recbench.execution.executors import limit_to_one_thread
from recbench.protocol.accuracy import SharedStages
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector

CSV_PATH = Path(__file__).with_name("departure.csv")
KEY_COLUMNS = ["dataset", "recommender", "seed"]
USER_COUNT, NEGATIVE_COUNT, K = 100, 99, 10


def compare_scores(scores: Array, reference_scores: Array, is_unrated: Array) -> tuple[float, float]:
    """Return the users' mean unexplained share of variance (1 - r²) and top-K overlap, on unrated items."""
    rows = []
    for user_scores, user_reference, mask in zip(scores, reference_scores, is_unrated, strict=True):
        pair = np.stack([user_scores[mask], user_reference[mask]])
        overlap = len(np.intersect1d(*np.argsort(-pair)[:, :K])) / K
        rows.append((1 - np.corrcoef(pair)[0, 1] ** 2, overlap))
    return tuple(np.mean(rows, axis=0))


def measure_departure(split: Split, selector: str, seed: int) -> dict[str, float]:
    """Fit `selector`, and compare it with its pre-training model."""
    train, stages = split.train, SharedStages()
    model = resolve_selector(discover_plugins(()), Recommender, selector).build()
    context = Context(train, str(seed), _cache=stages)
    start_time = time.process_time()
    model.fit(train, context)
    row = {"fit_seconds": time.process_time() - start_time}
    row["epochs"] = [point["step"] for point in context.curves if "network_loss" in point][-1]

    # With the same seed, this is the model whose embeddings initialised `model`.
    pretrained_model, other_seed_model = model.create_pretraining_model(), model.create_pretraining_model()
    pretrained_model.fit(train, Context(train, str(seed), _cache=stages))
    other_seed_model.fit(train, Context(train, f"{seed}, repeated"))
    users = np.random.default_rng(0).choice(train.n_users, USER_COUNT, replace=False)
    is_unrated, pretrained_scores = train.binary[users].toarray() == 0, pretrained_model.scores(users)
    for prefix, candidate in ("", model), ("other_seed_", other_seed_model):
        row[f"{prefix}unexplained"], row[f"{prefix}overlap"] = compare_scores(
            candidate.scores(users), pretrained_scores, is_unrated
        )
    negatives, _ = split.get_negatives(NEGATIVE_COUNT)
    for prefix, candidate in ("", model), ("pretrained_", pretrained_model):
        row[f"{prefix}ndcg"] = Victim(candidate, split).accuracy([K], negatives)[f"ndcg@{K}"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("selectors", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    split = recbench.load_split(options.dataset)
    for seed, selector in product(options.seeds, options.selectors):
        key = dict(zip(KEY_COLUMNS, (options.dataset, selector, seed), strict=True))
        table = pd.DataFrame([key | measure_departure(split, selector, seed)])
        if CSV_PATH.exists():
            table = pd.concat([pd.read_csv(CSV_PATH), table]).drop_duplicates(KEY_COLUMNS, keep="last")
        table.round(6).to_csv(CSV_PATH, index=False)


if __name__ == "__main__":
    with limit_to_one_thread():
        main()
