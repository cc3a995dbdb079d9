"""The base class of the sequential recommenders: parameters, early stopping and warm starts."""

import copy
from dataclasses import fields, replace
from itertools import islice
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field

from recbench import Array, Context, InputError, Interactions, Range, Recommender, SearchSpace, Split, Victim
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device
from recbench_builtin.numerics.epoch_loop import EpochLoop
from recbench_builtin.recommenders.sequential.network import INFERENCE_BATCH_SIZE, SequenceNetwork
from recbench_builtin.recommenders.sequential.sequences import Sequences, describe_missing_order
from recbench_builtin.recommenders.sequential.softmax import LOGITS_PER_CHUNK, MIN_ROWS_PER_CHUNK
from recbench_builtin.recommenders.sequential.training import (
    LossName,
    SequenceTrainer,
    SequenceTrainingConfig,
)

LearningRate = Annotated[float, Field(gt=0, description="Adam's learning rate")]

_MAX_VALIDATION_USERS = 5000
_VALIDATION_CUTOFF = 100


class SequentialRecommender(Recommender):
    """Predicts the next item from a user's latest `max_length` items. Subclasses define the network.

    For early stopping, it first trains without each user's latest item, and finds the number of epochs that
    ranks those items best. It then trains a new network for that many epochs on the complete histories.
    """

    search_space: ClassVar[SearchSpace] = {
        "dim": [32, 64, 128],
        "max_length": [10, 20, 50, 100],
        "dropout": Range(0.1, 0.7),
        "lr": Range(0.001, 0.03, log=True),
    }

    dim: Annotated[int, Field(gt=0, le=1024, description="width of the embeddings and of every layer")] = 64
    max_length: Annotated[int, Field(gt=0, le=2048, description="latest items that the model reads")] = 20
    dropout: Annotated[float, Field(ge=0, lt=1, description="dropout rate")] = 0.3
    loss: Annotated[
        LossName, Field(description="softmax: cross-entropy; binary: logistic, with one negative")
    ] = "softmax"
    negatives: Annotated[
        int,
        Field(gt=0, le=MAX_COUNT, description="items sampled per step for the softmax, at most all of them"),
    ] = 512
    lr: LearningRate = 0.003
    batch_size: Annotated[
        int, Field(gt=0, le=MAX_COUNT, description="positions per Adam step; fewer on small data")
    ] = 1024
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="maximum passes over the data")] = 100
    patience: Annotated[
        int,
        Field(
            ge=0,
            le=MAX_ITERATIONS,
            description="epochs without a validation improvement before stopping; 0: no early stopping",
        ),
    ] = 3
    refit_epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="epochs of a warm start")] = 3

    def create_network(self, n_items: int) -> SequenceNetwork:
        """Create the network. The caller initialises its parameters."""
        raise NotImplementedError

    def count_activations(self) -> int:
        """Estimate the floats per position that the encoder's training step allocates."""
        raise NotImplementedError

    def skip_reason(self, train: Interactions) -> str | None:
        reason = describe_missing_order(train.positives())
        return reason and f"{self.name} needs the order of each user's items, and {reason}"

    def memory_needed(self, train: Interactions) -> int:
        with torch.device("meta"):
            weight_count = sum(map(torch.numel, self.create_network(train.n_items).parameters()))
        position_count = min(max(self.batch_size, INFERENCE_BATCH_SIZE) + self.max_length, len(train))
        logit_count = max(LOGITS_PER_CHUNK, MIN_ROWS_PER_CHUNK * min(self.negatives, train.n_items))
        # Weights: the initial ones, the iterate, its gradient, two moments, two averages and the negatives.
        return 4 * (12 * weight_count + position_count * self.count_activations() + 3 * logit_count)

    def fit(self, train: Interactions, context: Context) -> None:
        if reason := self.skip_reason(train):
            raise InputError(f"{reason}. Use data with a timestamp column, or a model that ignores order.")
        require_device(context.device)
        network = self.create_network(train.n_items)
        network.initialize_parameters(context.rng)
        # Separate generators, so that the final training does not depend on when validation stopped.
        validation_rng, training_rng = context.rng.spawn(2)
        epoch_count = self._select_epoch_count(network, context, validation_rng)
        self._train_network(network, train, epoch_count, context, training_rng)

    def refit(self, train: Interactions, context: Context) -> None:
        require_device(context.device)
        self._train_network(self.network, train, self.refit_epochs, context, context.rng)

    def scores(self, users: Array) -> Array:
        return self.network.compute_scores(self._histories.select(users).truncate(self.max_length))

    def _copy_with_state(self, network: SequenceNetwork, histories: Sequences) -> Self:
        model = copy.copy(self)
        model.network, model._histories = network, histories
        return model

    def _create_trainer(
        self, network: SequenceNetwork, context: Context, rng: np.random.Generator
    ) -> SequenceTrainer:
        parameters = {field.name: getattr(self, field.name) for field in fields(SequenceTrainingConfig)}
        return SequenceTrainer(network, SequenceTrainingConfig(**parameters), rng, context.device)

    def _create_epoch_loop(self, trainer: SequenceTrainer, histories: Sequences, epochs: int) -> EpochLoop:
        losses = islice(trainer.train_epochs(histories), epochs)
        return EpochLoop(model_name=self.name, losses=losses, hyperparameters={"lr": self.lr})

    def _train_network(
        self,
        network: SequenceNetwork,
        train: Interactions,
        epoch_count: int,
        context: Context,
        rng: np.random.Generator,
    ) -> None:
        histories, trainer = Sequences.from_interactions(train), self._create_trainer(network, context, rng)
        loop = self._create_epoch_loop(trainer, histories, epoch_count)
        loop.train(context, lambda: self._copy_with_state(trainer.network, histories))
        self.network: SequenceNetwork = trainer.network
        self._histories: Sequences = histories

    def _select_epoch_count(
        self, network: SequenceNetwork, context: Context, rng: np.random.Generator
    ) -> int:
        """Return the number of epochs, at most `epochs`, with the best NDCG on the validation split."""
        if not self.patience or self.epochs == 1:
            return self.epochs
        validation = _sample_users(context.validation, rng.spawn(1)[0])
        histories = Sequences.from_interactions(validation.train)
        trainer = self._create_trainer(network, context, rng)

        def compute_ndcg() -> float:
            victim = Victim(self._copy_with_state(trainer.network, histories), validation)
            return victim.accuracy([_VALIDATION_CUTOFF])[f"ndcg@{_VALIDATION_CUTOFF}"]

        loop = self._create_epoch_loop(trainer, histories, self.epochs)
        return loop.find_best_epoch(context, compute_ndcg, self.patience, "validation_ndcg")


def _sample_users(split: Split, rng: np.random.Generator) -> Split:
    """Restrict the test set of `split` to a sample of users, which appended users barely change."""
    sort_keys = rng.random(split.train.n_users)[split.test.users]
    users = np.sort(split.test.users[np.argsort(sort_keys)[:_MAX_VALIDATION_USERS]])
    return replace(
        split, test=split.test.filter_entries(np.isin(split.test.users, users)), evaluated_users=users
    )
