"""The mean of several fits of one recommender."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from recbench import Array, Backbone, Interactions, ModelWrapper, Recommender

_COMPARED_USER_COUNT = 16


class AveragedModel(ModelWrapper):
    """Averages the scores of `members`. Its embedding tables are those of all members."""

    def __init__(self, members: list[Recommender]) -> None:
        super().__init__(members[0])
        self._members = members

    def scores(self, users: Array) -> Array:
        # Dividing first keeps scores near the limits of float32 finite.
        return np.asarray(
            sum(np.asarray(member.scores(users.copy())) / len(self) for member in self._members)
        )

    def pair_scores(self, users: Array, items: Array) -> Array:
        return np.asarray(sum(member.pair_scores(users, items) / len(self) for member in self._members))

    def embeddings(self) -> Mapping[str, Array]:
        return _merge_tables([member.embeddings() for member in self._members])

    def with_embeddings(self, tables: Mapping[str, Array]) -> Self:
        model = copy.copy(self)
        model._members = [
            member.with_embeddings({name: tables[f"{name}_{index}"] for name in member.embeddings()})
            for index, member in enumerate(self._members)
        ]
        return model

    def score_gradients(self, users: Array, items: Array, weights: Array) -> Mapping[str, Array]:
        return _merge_tables(
            [member.score_gradients(users, items, weights / len(self)) for member in self._members]
        )

    def __len__(self) -> int:
        return len(self._members)


def fit_averaged_model(backbone: Backbone, train: Interactions, member_count: int) -> Recommender:
    """Fit `member_count` seeds and average them. If the seed has no effect, return the first fit."""
    members = [backbone.fit(train, replica=replica) for replica in range(2)]
    users = np.argsort(train.user_counts)[-_COMPARED_USER_COUNT:]
    if np.array_equal(members[0].scores(users.copy()), members[1].scores(users.copy())):
        return members[0]
    return AveragedModel(
        members + [backbone.fit(train, replica=replica) for replica in range(2, member_count)]
    )


def _merge_tables(tables_by_member: list[Mapping[str, Array]]) -> dict[str, Array]:
    return {
        f"{name}_{index}": table
        for index, tables in enumerate(tables_by_member)
        for name, table in tables.items()
    }
