"""The InfoNCE loss between two views of the same rows, on cosine similarities."""

import numpy as np

from recbench import Array
from recbench_builtin.numerics.jit import kernel

# The softmax exponentiates unshifted logits of up to 1 / temperature, which must fit in float32.
MIN_TEMPERATURE = 0.02
_ZERO, _ONE = np.float32(0), np.float32(1)
_MIN_NORM = np.float32(1e-12)


def add_info_nce_gradients(
    views: tuple[Array, Array],
    rows: Array,
    temperature: float,
    weight: float,
    gradients: tuple[Array, Array],
) -> float:
    """Add the gradients of `weight` times the loss, summed over `rows`, and return that weighted sum.

    With the views A and B, the loss of row r is the cross-entropy of r under the softmax of
    `cos(A[r], B[s]) / temperature` over all s in `rows`.

    Args:
        views: The float32 tables A and B.
        rows: Distinct row indices. Time and memory are quadratic in their number.
        temperature: At least `MIN_TEMPERATURE`.
        weight: The factor of each row's loss.
        gradients: The tables that accumulate the gradients with respect to A and B. They may be one array.
    """
    (anchors, anchor_scales), (candidates, candidate_scales) = (_normalize_rows(view, rows) for view in views)
    exponentials = (anchors / np.float32(temperature)) @ candidates.T
    positive_logits = exponentials.diagonal().copy()
    np.exp(exponentials, out=exponentials)
    totals = exponentials @ np.ones((len(rows), 1), np.float32)
    grad_anchors = exponentials @ candidates / totals - candidates
    grad_candidates = exponentials.T @ (anchors / totals) - anchors
    factor = np.float32(weight / temperature)
    _add_normalization_gradient(anchors, factor * anchor_scales, grad_anchors, rows, gradients[0])
    _add_normalization_gradient(candidates, factor * candidate_scales, grad_candidates, rows, gradients[1])
    return weight * float((np.log(totals[:, 0]) - positive_logits).sum())


@kernel
def _normalize_rows(table: Array, rows: Array) -> tuple[Array, Array]:
    """Return `table[rows]` scaled to unit length, and the inverse norms."""
    unit_rows, scales = np.empty((len(rows), table.shape[1]), np.float32), np.empty(len(rows), np.float32)
    for index, row in enumerate(rows):
        squared_norm = _ZERO
        for column in range(table.shape[1]):
            squared_norm += table[row, column] * table[row, column]
        scale = scales[index] = _ONE / max(np.sqrt(squared_norm), _MIN_NORM)
        for column in range(table.shape[1]):
            unit_rows[index, column] = scale * table[row, column]
    return unit_rows, scales


@kernel
def _add_normalization_gradient(
    unit_rows: Array, scales: Array, grad_output: Array, rows: Array, gradient: Array
) -> None:
    """Add to `gradient[rows]` `scales` times the part of `grad_output` that is orthogonal to `unit_rows`."""
    for index, row in enumerate(rows):
        projection, scale = _ZERO, scales[index]
        for column in range(unit_rows.shape[1]):
            projection += grad_output[index, column] * unit_rows[index, column]
        for column in range(unit_rows.shape[1]):
            gradient[row, column] += scale * (
                grad_output[index, column] - projection * unit_rows[index, column]
            )
