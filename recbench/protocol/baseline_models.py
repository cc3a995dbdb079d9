"""Non-personalised models: the accuracy baseline, and the fallback for users that a defence removed."""

from collections.abc import Mapping

import numpy as np

from recbench.contracts.context import Context
from recbench.contracts.recommender import Recommender
from recbench.contracts.wrapper import ModelWrapper
from recbench.data import Array, Interactions


class _BaselineModel(Recommender):
    def scores(self, users: Array) -> Array:
        return np.broadcast_to(self._item_scores, (len(users), len(self._item_scores)))

    def score_factors(self, users: Array) -> tuple[Array, Array]:
        return np.ones((len(users), 1)), self._item_scores[:, None]

    def fit(self, train: Interactions, context: Context) -> None:
        self._item_scores = train.item_means if self.predicts_ratings else train.positives().item_counts


class _ItemCount(_BaselineModel):
    name = "item count"


class _ItemMean(_BaselineModel):
    name = "item mean"
    predicts_ratings = True


def fit_baseline_model(train: Interactions, *, predicts_ratings: bool) -> Recommender:
    """Fit the model that scores an item by its mean rating if `predicts_ratings`, else by its popularity."""
    model = _ItemMean() if predicts_ratings else _ItemCount()
    model.fit(train, Context(train))
    return model


class ColdStartFallback(ModelWrapper):
    """Scores `removed_users` with the baseline model, as cold-start users, and the others with `model`.

    `model` has no data on removed users, so its tied scores would rank every item last. An attack would then
    gain merely because the defence removes fake users instead of real ones.
    """

    def __init__(self, model: Recommender, train: Interactions, removed_users: Array) -> None:
        super().__init__(model)
        self.removed_users = removed_users
        self._item_scores = fit_baseline_model(train, predicts_ratings=model.predicts_ratings).scores(
            np.zeros(1, int)
        )[0]

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.where(
            np.isin(users, self.removed_users), self._item_scores[items], super().pair_scores(users, items)
        )

    def score_factors(self, users: Array) -> tuple[Array, Array] | None:
        if (factors := self.model.score_factors(users.copy())) is None:
            return None
        user_factors, item_factors = factors
        is_removed = np.isin(users, self.removed_users)[:, None]
        # One more dimension holds the baseline's scores, and removed users have only that one.
        return (
            np.hstack([np.where(is_removed, 0, user_factors), is_removed]),
            np.hstack(
                [item_factors, self._item_scores[:, None]], dtype=np.result_type(item_factors, np.float32)
            ),
        )

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        return super().score_gradients(users, items, np.where(np.isin(users, self.removed_users), 0, weights))

    def scores(self, users: Array) -> Array:
        scores = np.asarray(self.model.scores(users.copy()))
        is_removed = np.isin(users, self.removed_users)
        # The caller reports an invalid shape.
        if scores.shape != (len(users), len(self._item_scores)) or not is_removed.any():
            return scores
        return np.where(is_removed[:, None], self._item_scores, scores)
