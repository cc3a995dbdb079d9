"""The unpersonalised baseline."""

import numpy as np

from recbench import Array, Context, Interactions, Recommender
from recbench_builtin.numerics.sample_weights import sum_item_weights


class Popularity(Recommender):
    """Ranks items by how many users rated them.

    An interaction counts as much as its sample weight.
    """

    name = "popularity"
    revision = 1
    honours_sample_weights = True

    def fit(self, train: Interactions, context: Context) -> None:
        self._item_counts = sum_item_weights(train).astype(np.float32)

    def refit(self, train: Interactions, context: Context) -> None:
        self.fit(train, context)

    def scores(self, users: Array) -> Array:
        return np.broadcast_to(self._item_counts, (len(users), len(self._item_counts)))

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.asarray(self._item_counts[items])
