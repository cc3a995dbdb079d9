"""The base class of the models that score by a dot product of user and item factors."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np
import scipy.sparse as sp

from recbench import Array, Recommender


class FactorModel(Recommender):
    """Scores by a dot product. Subclasses call `_set_factors` with one row per user and one per item."""

    def _set_factors(self, user_factors: Array, item_factors: Array) -> None:
        self._user_factors, self._item_factors = user_factors, item_factors

    def scores(self, users: Array) -> Array:
        return np.asarray(self._user_factors[users] @ self._item_factors.T)

    def score_factors(self, users: Array) -> tuple[Array, Array]:
        return self._user_factors[users], self._item_factors

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self._user_factors[users], self._item_factors[items]))

    def embeddings(self) -> Mapping[str, Array]:
        return {"users": self._user_factors, "items": self._item_factors}

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        model = copy.copy(self)
        model._set_factors(tables["users"], tables["items"])
        return model

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        shape = len(self._user_factors), len(self._item_factors)
        pair_weights = sp.coo_array((weights.astype(self._user_factors.dtype), (users, items)), shape=shape)
        return {"users": pair_weights @ self._item_factors, "items": pair_weights.T @ self._user_factors}
