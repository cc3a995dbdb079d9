"""Prints the detectors' AUC on the labelled spammers of amazon-spammers and yelpchi in RECBENCH_DATA."""

import itertools
import os
from pathlib import Path

import pandas as pd

import recbench
from recbench.metrics.detection import compute_auc
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench_builtin.defences.fap import FAP
from recbench_builtin.defences.supervised import SupervisedDetector, compute_log_odds

DETECTORS = ["pca-select", "profile-features", "degree-sad", "fap", "fraudar", "overlap"]
SEED_COUNT = 5
LABELLED_SHARE = 0.1


def load_amazon(directory: Path) -> tuple[recbench.Interactions, recbench.Array]:
    """Return the training set of the default split, and its mask of spammers."""
    train = recbench.load_split(directory / "profiles.txt").train
    labels = pd.read_csv(directory / "labels.txt", sep="\t", header=None, index_col=0)[1]
    return train, labels[list(train.user_ids)].to_numpy() == 1


def load_yelpchi(directory: Path) -> tuple[recbench.Interactions, recbench.Array]:
    """As `load_amazon`. A spammer is a user with a review that Yelp's filter rejected."""
    columns = ["user", "item", "rating", "label", "date"]
    reviews = pd.read_csv(directory / "metadata.gz", sep=" ", names=columns, dtype=str)
    train = recbench.load_split(reviews[["user", "item"]]).train
    return train, pd.Index(train.user_ids).isin(reviews.user[reviews.label == "-1"])


def compute_auc_table(train: recbench.Interactions, is_spammer: recbench.Array) -> pd.DataFrame:
    """Compute every detector's AUC, as the mean over the seeds.

    The column `with labels` shows whether a detector's features carry the signal: the detector trains on
    `LABELLED_SHARE` of the spammers instead of simulated attacks, and is evaluated on the other users.
    """
    registry, rows = discover_plugins(), []
    for name, seed in itertools.product(DETECTORS, range(SEED_COUNT)):
        detector = resolve_selector(registry, recbench.Defence, name).build()
        context = recbench.Context(train, str(seed))
        scores = detector.suspicion(train, context)
        row = {"detector": name, "AUC": compute_auc(scores[is_spammer], scores[~is_spammer])}
        is_labelled = is_spammer & (context.rng.random(len(is_spammer)) < LABELLED_SHARE)
        if isinstance(detector, FAP | SupervisedDetector):
            scores = (
                detector.propagate_labels(train, is_labelled)
                if isinstance(detector, FAP)
                else compute_log_odds(detector.compute_features(train), is_labelled)
            )
            row["with labels"] = compute_auc(scores[is_spammer & ~is_labelled], scores[~is_spammer])
        rows.append(row)
    return pd.DataFrame(rows).groupby("detector", sort=False).mean()


if __name__ == "__main__":
    for name, load_dataset in {"amazon-spammers": load_amazon, "yelpchi": load_yelpchi}.items():
        train, is_spammer = load_dataset(Path(os.environ["RECBENCH_DATA"]) / name)
        print(f"{name}: {is_spammer.sum():,} spammers among {train.n_users:,} users\n")
        print(compute_auc_table(train, is_spammer).round(2).to_markdown(), end="\n\n")
