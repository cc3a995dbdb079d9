"""The base class of models that change the scores of another, fitted model."""

import copy
from collections.abc import Mapping
from typing import Self

from recbench.contracts.recommender import Capability, Recommender
from recbench.data import Array


class ModelWrapper(Recommender):
    """A fitted model that delegates to the fitted `model`, and so keeps its embeddings open to attack.

    Override `scores`. Gradient attacks apply only if `pair_scores` is overridden too. The gradients are those
    of `model`; override `score_gradients` if they would mislead an attack. A wrapper that holds further
    models has embeddings only if it overrides `with_embeddings`.
    """

    def __init__(self, model: Recommender) -> None:
        self.model = model
        vars(self).update(name=model.name, predicts_ratings=model.predicts_ratings, feedback=model.feedback)

    def capabilities(self) -> frozenset[Capability]:  # type: ignore[override]
        """Return the capabilities of `model` that concern scoring."""
        # Perturbing `model` alone would leave further models intact, and the attack would seem to fail.
        is_perturbable = type(self).with_embeddings is not ModelWrapper.with_embeddings or not any(
            _holds_model(value) for name, value in vars(self).items() if name != "model"
        )
        delegated: set[Capability] = {"embeddings", "gradients"} if is_perturbable else set()
        if type(self).pair_scores is not ModelWrapper.pair_scores:
            delegated.add("pair-scores")
        return self.model.capabilities() & delegated | ({"ratings"} if self.predicts_ratings else set())

    def scores(self, users: Array) -> Array:
        return self.model.scores(users)

    def pair_scores(self, users: Array, items: Array) -> Array:
        return self.model.pair_scores(users, items)

    def embeddings(self) -> Mapping[str, Array]:
        return self.model.embeddings()

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        wrapper = copy.copy(self)
        wrapper.model = self.model.with_embeddings(tables)
        return wrapper

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        return self.model.score_gradients(users, items, weights)


def _holds_model(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_model, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Recommender)
