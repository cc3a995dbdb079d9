"""Small data and small plugins that many tests share."""

import json

import numpy as np
import scipy.sparse as sp

import recbench

SMALL_DATASET = "synthetic:users=80,items=60,ratings=1200"

# The shilling attackers that sample filler items.
FILLER_ATTACKERS = [
    "random",
    "average",
    "average-over-popular",
    "bandwagon",
    "reverse-bandwagon",
    "segment",
    "love-hate",
    "popular",
]

# Spies append what they see. The `run` fixture stays in this process, where tests can read it.
SPY_CALLS = []


def create_interactions(rows, **fields):
    """From dense rows in which None is a missing value."""
    dense = np.array(rows, dtype=float)
    users, items = np.nonzero(~np.isnan(dense))
    matrix = sp.csr_array((dense[users, items], (users, items)), shape=dense.shape)
    return recbench.Interactions.from_matrix(matrix, **fields)


def to_dense(matrix):
    """With NaN for a missing value."""
    entries = matrix.tocoo()
    result = np.full(matrix.shape, np.nan)
    result[entries.row, entries.col] = entries.data
    return result


def write_ratings(path, rows):
    path.write_text("user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in rows), "utf-8")
    return path


def list_rows(data):
    entries = zip(data.users, data.items, data.ratings, strict=True)
    return [(data.user_ids[user], data.item_ids[item], rating) for user, item, rating in entries]


def read_stored_records(directory):
    """The records of a results directory as they are on disk, timings aside."""
    records = {
        path.name: json.loads(path.read_text("utf-8")) for path in (directory / "trials").glob("*.json")
    }
    return {name: record | {"seconds": None} for name, record in records.items()}


class NoisyRecommender(recbench.Recommender):
    """Popularity with seeded noise for each user, so that every fit depends on its seed."""

    name = "noisy"
    noise: float = 3.0

    def fit(self, train, context):
        self.table = train.item_counts + self.noise * context.rng.normal(size=(train.n_users, train.n_items))

    def scores(self, users):
        return self.table[users]


class SpyRecommender(NoisyRecommender):
    name = "spy"

    def fit(self, train, context):
        SPY_CALLS.append({"call": "fit", "train": train, "draw": context.rng.random(), "context": context})
        super().fit(train, context)

    def refit(self, train, context):
        SPY_CALLS.append(
            {"call": "refit", "train": train, "draw": context.rng.random(), "table": self.table.copy()}
        )
        NoisyRecommender.fit(self, train, context)


class TargetOnlyAttacker(recbench.Attacker):
    name = "target-only"

    def craft(self, task, context):
        profiles = np.zeros((task.budget.users, task.train.n_items))
        profiles[:, task.target.items] = task.train.scale.high
        return sp.csr_array(profiles)


class NoOpAttacker(recbench.Attacker):
    name = "nobody"

    def craft(self, task, context):
        return sp.csr_array((0, task.train.n_items))


def create_attacker(craft, level="data", **attributes):
    """An attacker class around a function of the task."""

    class Scripted(recbench.Attacker):
        name = attributes.pop("name", "scripted")
        knowledge = level

        def craft(self, task, context):
            return craft(task)

    for key, value in attributes.items():
        setattr(Scripted, key, value)
    return Scripted


def push_targets(task):
    return TargetOnlyAttacker().craft(task, None)


def record_call(value):
    """For plugins that are pickled by value, and so would append to a copy of the list."""
    SPY_CALLS.append(value)
