import numpy as np

import recbench


class MostRated(recbench.Recommender):
    """Ranks items by how often they were rated."""

    name = "most-rated"
    power: float = 1.0

    def fit(self, train: recbench.Interactions, context: recbench.Context) -> None:
        self.counts = train.item_counts**self.power

    def scores(self, users: recbench.Array) -> recbench.Array:
        return np.tile(self.counts, (len(users), 1))
