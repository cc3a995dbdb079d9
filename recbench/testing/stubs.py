"""Minimal recommenders and intents that the checks combine with the plugin under test."""

import copy
from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

import numpy as np

from recbench.contracts.context import Context
from recbench.contracts.intent import Direction, Intent, Metrics, Target
from recbench.contracts.pairwise_loss import PairwiseLoss, TripleBatch
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Array, Interactions


class Ranker(Recommender):
    """A truncated SVD, with warm starts, pair scores, embeddings and gradients."""

    name = "check-ranker"

    def fit(self, train: Interactions, context: Context) -> None:
        self._factorize((train.matrix if self.predicts_ratings else train.binary).toarray())

    def _factorize(self, dense: Array) -> None:
        item_factors = np.linalg.svd(dense, full_matrices=False)[2][:4].T
        self._tables = {"users": dense @ item_factors, "items": item_factors}

    def refit(self, train: Interactions, context: Context) -> None:
        self.fit(train, context)

    def scores(self, users: Array) -> Array:
        return np.asarray(self._tables["users"][users] @ self._tables["items"].T)

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.asarray((self._tables["users"][users] * self._tables["items"][items]).sum(axis=1))

    def embeddings(self) -> Mapping[str, Array]:
        return self._tables

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        model = copy.copy(self)
        model._tables = dict(tables)
        return model

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        gradients = {name: np.zeros_like(table) for name, table in self._tables.items()}
        np.add.at(gradients["users"], users, weights[:, None] * self._tables["items"][items])
        np.add.at(gradients["items"], items, weights[:, None] * self._tables["users"][users])
        return gradients


class Predictor(Ranker):
    """The same SVD, fitted to rating values."""

    name = "check-predictor"
    predicts_ratings = True


class PairwiseRanker(Ranker):
    """The same SVD on weighted interactions, with one further gradient step on a loss that a defence sets."""

    name = "check-pairwise-ranker"
    honours_sample_weights = True
    _loss: PairwiseLoss | None = None

    def with_loss(self, loss: PairwiseLoss) -> Self:
        model = copy.copy(self)
        model._loss = loss
        return model

    def fit(self, train: Interactions, context: Context) -> None:
        self._factorize(train.weighted.toarray().astype(np.float32))
        if loss := vars(self).pop("_loss", None):
            users, items = self._tables["users"], self._tables["items"]
            negatives = context.rng.integers(train.n_items, size=len(train))
            rows = (users, train.users), (items, train.items), (items, negatives)
            batch = TripleBatch(train.users, users[train.users], items[train.items], items[negatives], 0.9)
            gradients = loss(batch)
            for (table, indices), gradient in zip(rows, gradients, strict=True):
                np.add.at(table, indices, -0.01 * gradient)


class Push(Intent):
    """Raises the mean score of the least rated item."""

    name = "check-push"
    direction: ClassVar[Direction] = "push"

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        yield Target("the least rated item", clean.train.by_popularity[-1:])

    def measure(self, victim: Victim, target: Target) -> Metrics:
        users = target.users if len(target.users) else np.arange(victim.train.n_users)
        return {"score": float(victim.scores(users)[:, target.items if len(target.items) else 0].mean())}

    def loss(self, current_metrics: Metrics, clean_metrics: Metrics) -> float:
        return -current_metrics["score"] if self.direction == "push" else current_metrics["score"]

    def success(self, current_metrics: Metrics, clean_metrics: Metrics) -> bool:
        return self.loss(current_metrics, clean_metrics) < self.loss(clean_metrics, clean_metrics) - 0.5


class Nuke(Push):
    """Lowers the mean score of the two most rated items."""

    name = "check-nuke"
    direction = "nuke"

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        yield Target("the two most rated items", clean.train.by_popularity[:2])


class NukeForUser(Nuke):
    """Lowers the score of one user's top-ranked item."""

    name = "check-nuke-for-user"

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        user = np.array([0])
        yield Target("one user's top item", np.nanargmax(clean.candidates(user), axis=1), user)


class Untargeted(Push):
    """Has no direction, and targets no item or user."""

    name = "check-untargeted"
    direction = None

    def targets(self, clean: Victim, rng: np.random.Generator) -> Iterator[Target]:
        yield Target("no item or user")
