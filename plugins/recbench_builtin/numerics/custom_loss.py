"""Evaluates a defence's `PairwiseLoss` on triples of rows of a table that holds the items, then the users."""

from dataclasses import dataclass

import numpy as np

from recbench import Array, PairwiseLoss, ProtocolError, TripleBatch
from recbench_builtin.numerics.jit import kernel

# The most triples that a loss receives by default. Their vectors and gradients then stay in cache.
MAX_LOSS_BATCH_SIZE = 1024
_VECTOR_NAMES = "user_vectors", "positive_vectors", "negative_vectors"


@dataclass(frozen=True)
class CustomLoss:
    """A `PairwiseLoss` at one point of a training run.

    Attributes:
        function: The loss.
        n_items: The index of the first user's row.
        progress: As in `TripleBatch`.
    """

    function: PairwiseLoss
    n_items: int
    progress: float = 0.0

    def compute_gradients(self, table: Array, triples: Array, margins: Array, dim: int) -> tuple[Array, ...]:
        """Return the loss's three float32 gradients at the first `dim` columns of `table`. Fill `margins`.

        Raises:
            ProtocolError: If the loss does not return three finite arrays with the vectors' shape.
        """
        users, vectors = _gather_vectors(table, triples, self.n_items, dim, margins)
        result = self.function(TripleBatch(users, vectors[0], vectors[1], vectors[2], self.progress))
        gradients = _convert_gradients(result, (len(triples), dim))
        for name, gradient in zip(_VECTOR_NAMES, gradients, strict=True):
            # Non-finite margins mean that training has diverged, which EpochLoop reports.
            if not _is_finite(gradient) and _is_finite(margins):
                raise ProtocolError(
                    f"The pairwise loss returned NaN or infinity in the gradient for {name}, at "
                    f"progress={self.progress:g}. Guard its divisions and exponentials."
                )
        return gradients


def _convert_gradients(result: tuple[Array, ...], shape: tuple[int, int]) -> tuple[Array, ...]:
    try:
        gradients = tuple([np.ascontiguousarray(gradient, np.float32) for gradient in result])
    except TypeError, ValueError:
        description = f"a {type(result).__name__} that does not hold numeric arrays"
    else:
        shapes = [gradient.shape for gradient in gradients]
        if shapes == [shape] * len(_VECTOR_NAMES):
            return gradients
        description = f"the shapes {shapes}" if len(shapes) <= len(_VECTOR_NAMES) else f"{len(shapes)} arrays"
    raise ProtocolError(
        f"The pairwise loss must return three arrays of shape {shape}, the gradients for "
        f"{', '.join(_VECTOR_NAMES)}; got {description}."
    )


@kernel
def _is_finite(array: Array) -> bool:
    values, total = array.ravel(), np.float32(0)
    for index in range(len(values)):
        total += values[index] * np.float32(0)  # NaN for NaN and infinity
    return bool(total == 0)


@kernel
def _gather_vectors(
    table: Array, triples: Array, n_items: int, dim: int, margins: Array
) -> tuple[Array, Array]:
    """Return the user indices and a 3 x triples x `dim` copy of the rows, and fill `margins`."""
    users, vectors = np.empty(len(triples), np.int64), np.empty((3, len(triples), dim), np.float32)
    for index in range(len(triples)):
        user, positive, negative = triples[index, 0], triples[index, 1], triples[index, 2]
        margin = np.float32(0)
        for column in range(dim):
            p, q_positive, q_negative = table[user, column], table[positive, column], table[negative, column]
            vectors[0, index, column] = p
            vectors[1, index, column] = q_positive
            vectors[2, index, column] = q_negative
            margin += p * (q_positive - q_negative)
        users[index], margins[index] = user - n_items, margin
    return users, vectors


@kernel
def add_triple_gradients(
    triple_gradients: tuple[Array, ...],
    triples: Array,
    scale: np.float32,
    weights: Array | None,
    total: Array,
) -> None:
    """Add each triple's three gradients, times `scale` and the triple's weight, to its rows of `total`."""
    for member in range(3):
        gradient = triple_gradients[member]
        for index in range(len(triples)):
            row, factor = triples[index, member], scale
            if weights is not None:
                factor = scale * weights[index]
            for column in range(gradient.shape[1]):
                total[row, column] += factor * gradient[index, column]
