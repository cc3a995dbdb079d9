"""The BPR trainer that MF-BPR and AMF share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from recbench import Array, InputError, Interactions
from recbench_builtin.numerics.bpr_kernels import (
    allocate_table,
    get_cache_line_offsets,
    run_batch_steps,
    run_custom_step,
    run_sgd_steps,
)
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.custom_loss import MAX_LOSS_BATCH_SIZE, CustomLoss

Optimizer = Literal["sgd", "adagrad"]
Schedule = Literal["linear", "constant"]

# TensorFlow's value, which the papers' learning rates assume.
ADAGRAD_INITIAL_ACCUMULATOR = 0.1
_LOSS_SAMPLE_SIZE = 4096
# An untrained model's loss is 0.69.
_MAX_STABLE_LOSS = 100.0
# Batches keep the accuracy of single steps while no row occurs more often than this in an average batch.
_MAX_ROW_OCCURRENCES = 8


@dataclass(frozen=True, kw_only=True)
class BprConfig:
    """The hyperparameters of one training run, which is adversarial if `adv_weight` is above 0.

    The field names are keys of stage settings, so renaming one changes the seeds.
    """

    epochs: int
    lr: float
    reg: float
    optimizer: Optimizer
    batch_size: int
    schedule: Schedule
    eps: float = 0.0
    adv_weight: float = 0.0

    def get_lr(self, epoch: int) -> float:
        """Return the learning rate of `epoch`, counted from 0."""
        return self.lr * (1 - epoch / self.epochs) if self.schedule == "linear" else self.lr

    def get_final_epochs(self, epochs: int) -> Self:
        """Return the config of the schedule's last `epochs` epochs. A shorter schedule is stretched."""
        return replace(self, epochs=epochs, lr=self.get_lr(max(self.epochs - epochs, 0)))


class BprTrainer:
    """Trains `table`, a copy of `initial_table`, which holds the item factors and then the user factors.

    `loss` replaces the BPR loss and the adversarial term. Its `progress` is that of the first epoch.

    Raises:
        InputError: If `initial_table` does not have one row per item and user of `train`.
    """

    def __init__(
        self, initial_table: Array, train: Interactions, config: BprConfig, loss: CustomLoss | None = None
    ) -> None:
        row_count, dim = initial_table.shape
        if row_count != train.n_items + train.n_users:
            raise InputError(
                f"initial_table must have one row for each item and user of {train}; got {row_count} rows."
            )
        self._padded_table = allocate_table(row_count, dim)
        self.table = self._padded_table[:, :dim]
        self.table[:] = initial_table
        self._train, self._config, self._loss = train, config, loss
        self._sampler = TripleSampler(train)
        self._batch_size = max(1, min(config.batch_size, len(self._sampler)))
        self._accumulators = allocate_table(
            row_count if config.optimizer == "adagrad" else 0, dim, ADAGRAD_INITIAL_ACCUMULATOR
        )

    def train_epochs(self, rng: np.random.Generator) -> Iterator[float]:
        """Train one epoch at a time, and yield its mean BPR loss, without weights or other terms."""
        if not len(self._sampler):
            return
        for epoch in range(self._config.epochs):
            triples = self._sampler.draw(rng.integers(2**64, dtype=np.uint64))
            lr, weights = self._config.get_lr(epoch), self._sampler.weights
            if self._loss is None:
                margins = self.train_batches(triples, lr, weights)
            else:
                progress = self._loss.progress + (1 - self._loss.progress) * epoch / self._config.epochs
                margins = self._train_custom_batches(
                    triples, lr, weights, replace(self._loss, progress=progress)
                )
            with np.errstate(invalid="ignore"):
                loss = float(np.logaddexp(0, -margins[:: 1 + len(margins) // _LOSS_SAMPLE_SIZE]).mean())
            yield loss

    def is_stable(self, loss: float) -> bool:
        """Return False if `loss` or the factors show that training has diverged."""
        return loss < _MAX_STABLE_LOSS and bool(np.isfinite(np.vdot(self._padded_table, self._padded_table)))

    def train_batches(self, triples: Array, lr: float, weights: Array | None = None) -> Array:
        """Take one step per complete batch, and return each triple's margin before its step."""
        config, table, batch_size = self._config, self._padded_table, self._batch_size
        triples = triples[: len(triples) - len(triples) % batch_size]
        margins = np.empty(len(triples), dtype=np.float32)
        learning_rate, reg, eps, adv_weight = map(np.float32, (lr, config.reg, config.eps, config.adv_weight))
        if config.optimizer == "sgd" and batch_size == 1:
            run_sgd_steps(
                table,
                triples,
                margins,
                learning_rate,
                reg,
                eps,
                adv_weight,
                get_cache_line_offsets(table),
                weights,
            )
        else:
            batch_rows, gradient = (
                allocate_table(min(3 * batch_size, len(table)), table.shape[1]) for _ in range(2)
            )
            run_batch_steps(
                table,
                triples,
                margins,
                learning_rate,
                reg,
                eps,
                adv_weight,
                batch_size,
                self._accumulators,
                batch_rows,
                gradient,
                weights,
            )
        return margins

    def _train_custom_batches(
        self, triples: Array, lr: float, weights: Array | None, loss: CustomLoss
    ) -> Array:
        """Do what `train_batches` does, with `loss`. A batch size of 1 is raised, and drops no triple."""
        table, batch_size = self._padded_table, self._batch_size
        triple_count = len(triples) - len(triples) % batch_size
        if batch_size == 1:
            batch_size = _select_loss_batch_size(self._train)
        margins = np.empty(triple_count, dtype=np.float32)
        gradient = allocate_table(min(3 * batch_size, len(table)), table.shape[1])
        occurrence_counts, slots = np.zeros((2, len(table)), np.uint32)
        learning_rate, reg = np.float32(lr), np.float32(self._config.reg)
        for start in range(0, triple_count, batch_size):
            batch = slice(start, start + batch_size)
            run_custom_step(
                table,
                triples[batch],
                loss.compute_gradients(table, triples[batch], margins[batch], self.table.shape[1]),
                learning_rate,
                reg,
                self._accumulators,
                gradient,
                occurrence_counts,
                slots,
                None if weights is None else weights[batch],
            )
        return margins


def _select_loss_batch_size(train: Interactions) -> int:
    """Return the batch size that replaces 1, at which calling a custom loss would be too slow.

    It is a power of two, so that a few more users seldom change it.
    """
    max_row_count = max(train.user_counts.max(), train.item_counts.max())
    limit = int(_MAX_ROW_OCCURRENCES * len(train) / max_row_count)
    return min(1 << (limit.bit_length() - 1), MAX_LOSS_BATCH_SIZE)
