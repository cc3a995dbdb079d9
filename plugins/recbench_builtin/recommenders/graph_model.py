"""The base class of the models whose embeddings are propagated over the user-item graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Interactions
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.adam import Adam
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.custom_loss import CustomLoss
from recbench_builtin.numerics.epoch_loop import EpochLoop
from recbench_builtin.numerics.initialization import draw_truncated_normal
from recbench_builtin.recommenders.factors import FactorModel
from recbench_builtin.recommenders.pairwise_model import PairwiseModel


@dataclass(frozen=True)
class GraphObjective:
    """The functions of one training run. A table holds the items, then the users.

    Attributes:
        propagate_embeddings: Maps the trained table to the embeddings that score.
        compute_gradient: Maps the trained table, a batch of triples, their weights and the loss that
            replaces BPR to the gradient and the loss. The last two arguments may be None.
    """

    propagate_embeddings: Callable[[Array], Array]
    compute_gradient: Callable[[Array, Array, Array | None, CustomLoss | None], tuple[Array, float]]


class GraphModel(PairwiseModel):
    """Trains one table with Adam on batches of BPR triples. Subclasses implement `_create_objective`."""

    dim: Annotated[int, Field(gt=0, le=4096, description="latent factors per user and item")] = 64
    layers: Annotated[int, Field(ge=0, le=100, description="graph convolution layers")] = 2
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="passes over the training data")] = 30
    batches: Annotated[int, Field(gt=0, le=MAX_COUNT, description="Adam steps per epoch")] = 3
    lr: Annotated[float, Field(gt=0, description="initial learning rate")] = 0.15
    reg: Annotated[float, Field(ge=0, description="weight decay on each triple's embeddings")] = 5e-4
    init_scale: Annotated[float, Field(gt=0, description="standard deviation of the initial factors")] = 0.1
    refit_epochs: Annotated[
        int, Field(gt=0, le=MAX_ITERATIONS, description="final epochs that a warm start repeats")
    ] = 8

    def fit(self, train: Interactions, context: Context) -> None:
        self._table = np.empty((0, self.dim), np.float32)
        self._train(train, context, self.epochs)

    def refit(self, train: Interactions, context: Context) -> None:
        self._train(train, context, min(self.refit_epochs, self.epochs))

    def _create_objective(self, train: Interactions, rng: np.random.Generator) -> GraphObjective:
        raise NotImplementedError

    def _get_learning_rate(self, train: Interactions, remaining_epochs: int) -> float:
        """Return the rate of an epoch. `remaining_epochs` includes that epoch."""
        return self.lr * remaining_epochs / self.epochs

    def _train(self, train: Interactions, context: Context, epoch_count: int) -> None:
        """Run the final `epoch_count` epochs of the schedule, with random rows for any new users."""
        row_count = train.n_items + train.n_users
        existing_rows = self._table[:row_count]
        new_rows = draw_truncated_normal(
            row_count - len(existing_rows), self.dim, self.init_scale, context.rng
        )
        self._table = np.concatenate([existing_rows, new_rows])
        objective = self._create_objective(train, context.rng)

        def create_snapshot() -> FactorModel:
            item_factors, user_factors = np.split(
                objective.propagate_embeddings(self._table), [train.n_items]
            )
            return self.with_embeddings({"users": user_factors, "items": item_factors})

        EpochLoop(
            model_name=self.name,
            losses=self._train_epochs(train, objective, self._pop_loss(train), epoch_count, context.rng),
            hyperparameters={"lr": self.lr},
        ).train(context, create_snapshot)
        tables = create_snapshot().embeddings()
        self._set_factors(tables["users"], tables["items"])

    def _train_epochs(
        self,
        train: Interactions,
        objective: GraphObjective,
        custom_loss: CustomLoss | None,
        epoch_count: int,
        rng: np.random.Generator,
    ) -> Iterator[float]:
        """Train one epoch at a time, and yield the loss of its last batch."""
        sampler, adam = TripleSampler(train), Adam(self._table)
        if not len(sampler):
            return
        for remaining_epochs in range(epoch_count, 0, -1):
            triples = sampler.draw(rng.integers(2**64, dtype=np.uint64))
            lr = self._get_learning_rate(train, remaining_epochs)
            if custom_loss is not None:
                custom_loss = replace(custom_loss, progress=1 - remaining_epochs / self.epochs)
            for batch, weights in _split_batches(triples, sampler.weights, min(self.batches, len(triples))):
                gradient, loss = objective.compute_gradient(self._table, batch, weights, custom_loss)
                adam.step(gradient, lr)
            yield loss


def _split_batches(
    triples: Array, weights: Array | None, batch_count: int
) -> Iterator[tuple[Array, Array | None]]:
    """Return each batch's triples and weights. The weights are scaled to a mean of 1 over all batches."""
    batch_weights = (
        [None] * batch_count if weights is None else np.array_split(weights / weights.mean(), batch_count)
    )
    return zip(np.array_split(triples, batch_count), batch_weights, strict=True)
