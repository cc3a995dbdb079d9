"""Gathers and updates rows of an embedding table. On the CPU, torch's indexing would take half of a step."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.rows import add_to_rows
from recbench_builtin.numerics.simd import prefetch

_FLOATS_PER_CACHE_LINE = 16
_PREFETCH_DISTANCE = 4  # in rows


@dataclass(frozen=True)
class IndexedTriples:
    """A batch of (user, positive, negative) triples, as indices into the distinct rows that it uses.

    Attributes:
        rows: The distinct rows of the table: `item_count` items, and then the users.
        item_count: The number of distinct items.
        users: Each triple's user.
        items: The positive and the negative items, of shape (2, triples).
        occurrence_counts: The number of occurrences of each of `rows`.
    """

    rows: Array
    item_count: int
    users: Array
    items: Array
    occurrence_counts: Array

    @classmethod
    def from_table_rows(cls, users: Array, positives: Array, negatives: Array) -> Self:
        """Create the batch from the triples' rows in the table."""
        rows, indices = find_distinct(np.concatenate([positives, negatives, users]))
        items = indices[: 2 * len(users)].reshape(2, -1)
        return cls(rows, int(items.max()) + 1, indices[items.size :], items, np.bincount(indices))


def find_distinct(rows: Array) -> tuple[Array, Array]:
    """Return the distinct values of `rows` and the inverse indices, as `np.unique` does, but unsorted.

    The values are in the order of their last occurrences.
    """
    index_of_row = np.empty(rows.max(initial=0) + 1, dtype=np.int64)
    index_of_row[rows] = np.arange(len(rows))
    distinct_rows = rows[index_of_row[rows] == np.arange(len(rows))]
    index_of_row[distinct_rows] = np.arange(len(distinct_rows))
    return distinct_rows, index_of_row[rows]


def gather_rows(table: Tensor, *index_tensors: Tensor) -> tuple[Tensor, ...]:
    """Return `table[indices]` for each of `index_tensors`, with a deterministically summed gradient."""
    if table.is_cpu:
        return tuple(_CompiledGather.apply(table, *index_tensors))
    return tuple(embedding(indices, table) for indices in index_tensors)


def apply_adagrad_step(
    table: Tensor, accumulators: Tensor, rows: Tensor, gradient: Tensor, penalties: Tensor, lr: float
) -> None:
    """Take an Adagrad step on some rows of `table`, in place.

    Args:
        table: The embeddings.
        accumulators: The sums of squared gradients, shaped as `table`. They are updated too.
        rows: Distinct row indices.
        gradient: The loss gradient of each of `rows`.
        penalties: The weight of the squared norm of each of `rows`.
        lr: The learning rate.
    """
    if table.is_cpu:
        gradient_array = gradient.contiguous().numpy()
        _apply_adagrad_step(
            table.numpy(),
            accumulators.numpy(),
            rows.numpy(),
            gradient_array,
            penalties.numpy(),
            np.float32(lr),
        )
    else:
        values = table[rows]
        gradient = gradient.addcmul(penalties[:, None], values, value=2)
        accumulators[rows] = row_accumulators = accumulators[rows].addcmul_(gradient, gradient)
        table[rows] = values.addcmul_(gradient, row_accumulators.rsqrt(), value=-lr)


class _CompiledGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, *index_tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.shape, ctx.index_tensors = table.shape, index_tensors
        return tuple(table.index_select(0, indices) for indices in index_tensors)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        total = np.zeros(ctx.shape, np.float32)
        for indices, gradient in zip(ctx.index_tensors, grad_outputs, strict=True):
            add_to_rows(total, indices.numpy(), gradient.contiguous().numpy())
        return torch.from_numpy(total), *[None] * len(grad_outputs)


@kernel
def _apply_adagrad_step(
    table: Array, accumulators: Array, rows: Array, gradient: Array, penalties: Array, lr: np.float32
) -> None:
    for index, row in enumerate(rows):
        future_row = rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]
        for column in range(0, table.shape[1], _FLOATS_PER_CACHE_LINE):
            prefetch(table, future_row, column)
            prefetch(accumulators, future_row, column)
        penalty_derivative = penalties[index] + penalties[index]
        for column in range(table.shape[1]):
            step = gradient[index, column] + penalty_derivative * table[row, column]
            accumulators[row, column] += step * step
            table[row, column] -= lr * step / np.sqrt(accumulators[row, column])
