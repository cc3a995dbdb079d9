"""Mini-batch Adam on the next-item loss at every position of the histories."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, softplus

from recbench import Array
from recbench_builtin.recommenders.sequential.network import Dropout, SequenceNetwork
from recbench_builtin.recommenders.sequential.sequences import Sequences
from recbench_builtin.recommenders.sequential.softmax import compute_softmax_loss

LossName = Literal["softmax", "binary"]
_ADAM_BETAS = 0.9, 0.98
# With fewer steps per epoch, early stopping would end the training on small data before it has progressed.
_MIN_STEPS_PER_EPOCH = 16


@dataclass(frozen=True, kw_only=True)
class SequenceTrainingConfig:
    """The hyperparameters of training. Each field is filled from the plugin parameter of the same name."""

    loss: LossName
    negatives: int
    max_length: int
    dropout: float
    lr: float
    batch_size: int


class SequenceTrainer:
    """Trains a copy of a network.

    Attributes:
        network: The mean of the weights over the steps of the latest epoch. Each epoch creates a new object.
    """

    def __init__(
        self, network: SequenceNetwork, config: SequenceTrainingConfig, rng: np.random.Generator, device: str
    ) -> None:
        self.network, self._config, self._rng = network, config, rng
        self._iterate = copy.deepcopy(network).to(device)

    def train_epochs(self, histories: Sequences) -> Iterator[float]:
        """Train one epoch at a time, indefinitely, and yield its mean loss per position."""
        config, parameters = self._config, list(self._iterate.parameters())
        windows = histories.split_into_windows(config.max_length)
        position_count = max(int(windows.lengths.sum()), 1)
        batch_size = min(config.batch_size, math.ceil(position_count / _MIN_STEPS_PER_EPOCH))
        optimizer = torch.optim.Adam(parameters, config.lr, _ADAM_BETAS, fused=True)
        while True:
            average = copy.deepcopy(self._iterate)
            averaged_parameters = [parameter.detach() for parameter in average.parameters()]
            total_loss = parameters[0].new_zeros(())
            # Batches are not grouped by length: fake users of one length would share a few steps.
            batches = windows.iterate_batches(self._rng.permutation(len(windows)), batch_size)
            for step, indices in enumerate(batches, 1):
                loss = self._compute_loss(windows.select(indices))
                (loss / batch_size).backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                optimizer.zero_grad()
                with torch.no_grad():
                    total_loss += loss
                    for mean, parameter in zip(averaged_parameters, parameters, strict=True):
                        mean.lerp_(parameter, 1 / step)
            self.network = average.cpu()
            yield float(total_loss) / position_count

    def _compute_loss(self, batch: Sequences) -> Tensor:
        """Return the loss of `batch`, summed over its positions."""
        network, config = self._iterate, self._config
        n_items, next_items = len(network.item_embeddings), batch.gather_items(shift=1)
        negative_items = self._sample_negatives(next_items, n_items)
        # One lookup, so that the backward pass creates the table's dense gradient once.
        items = network.to_tensor(np.concatenate([batch.gather_items(), next_items, negative_items]))
        inputs, positives, negatives = embedding(items, network.item_embeddings).split_with_sizes(
            [len(next_items), len(next_items), len(negative_items)]
        )
        states = network.forward(inputs, batch, Dropout(config.dropout, self._rng))
        positive_logits = (states * positives).sum(1)
        if config.loss == "binary":
            return (softplus(-positive_logits) + softplus((states * negatives).sum(1))).sum()
        columns = np.full(n_items, -1)
        columns[negative_items] = np.arange(len(negative_items))
        # Each negative stands for n_items / len(negative_items) items in the softmax's denominator.
        corrected_logits = positive_logits - math.log(n_items / len(negative_items))
        return compute_softmax_loss(
            states, corrected_logits, negatives, network.to_tensor(columns[next_items])
        )

    def _sample_negatives(self, next_items: Array, n_items: int) -> Array:
        """Return another item for each of `next_items`, or for the softmax distinct items that all share."""
        if self._config.loss == "binary":
            return (next_items + self._rng.integers(1, max(n_items, 2), len(next_items))) % n_items
        return self._rng.choice(n_items, min(self._config.negatives, n_items), replace=False)
