"""Rankers that represent a user by the items that they rated."""

from typing import Annotated, ClassVar

from pydantic import Field

from recbench import Range, SearchSpace
from recbench_builtin.limits import MAX_COUNT
from recbench_builtin.recommenders.neural.ranker import (
    EpochCount,
    LearningRate,
    NeuralRanker,
    Patience,
    Penalty,
)
from recbench_builtin.recommenders.neural.representation import UserRepresentation


class HistoryRanker(NeuralRanker):
    """The parameters of the rankers whose user vector includes a sum over the user's history."""

    search_space: ClassVar[SearchSpace] = {**NeuralRanker.search_space, "alpha": Range(0.0, 1.0)}

    alpha: Annotated[
        float, Field(ge=0, description="a history's sum is divided by its length to this power")
    ] = 0.5
    user_run: Annotated[
        int,
        Field(
            gt=0,
            le=MAX_COUNT,
            description="consecutive triples of one user, which share a history sum; 1: a plain shuffle",
        ),
    ] = 32
    keep_positive: Annotated[
        bool, Field(description="keep a triple's positive item in the history that scores the negative")
    ] = False


class FISM(HistoryRanker):
    """Represents a user by the sum of their items' history embeddings, excluding the scored item."""

    name = "fism"
    revision = 1
    citation = "Kabbur, Ning and Karypis, FISM: Factored Item Similarity Models, KDD 2013"

    epochs: EpochCount = 20
    patience: Patience = 4
    lr: LearningRate = 0.05
    reg: Penalty = 0.001

    def get_representation(self) -> UserRepresentation:
        return UserRepresentation(has_user_embedding=False, has_history=True, alpha=self.alpha)


class SVDPP(HistoryRanker):
    """Represents a user by their embedding plus fism's history sum: the ranking form, without biases."""

    name = "svdpp"
    revision = 1
    citation = "Koren, Factorization Meets the Neighborhood, KDD 2008"

    epochs: EpochCount = 20
    patience: Patience = 4
    lr: LearningRate = 0.03

    def get_representation(self) -> UserRepresentation:
        return UserRepresentation(has_user_embedding=True, has_history=True, alpha=self.alpha)
