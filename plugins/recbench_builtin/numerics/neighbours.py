"""Top-k cosine neighbours of the rows of a sparse matrix, without storing all similarities."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from recbench import Array, Profiles
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

_SPARSE_SCAN_RATIO = 20


def find_nearest_neighbours(
    matrix: Any, k: int, shrink: float = 0.0, alpha: float = 0.5, candidates: Any = None
) -> Profiles:
    """Return a sparse rows x rows matrix of each row's `k` highest positive similarities to other rows.

    The similarity of row a to row b is `a . b / (|a|^(2 alpha) |b|^(2 - 2 alpha) + shrink)`, which is
    the cosine by default. Ties go to the lower row index.

    If `candidates`, a sparse matrix with the stored entries of `matrix`, is passed, b is its row. |b| is then
    divided by b's largest value, so that scaling a candidate scales every similarity to it.
    """
    neighbours = create_neighbour_matrix(*find_neighbour_table(matrix, k, shrink, alpha, candidates))
    neighbours.eliminate_zeros()
    return neighbours


def create_neighbour_matrix(neighbour_indices: Array, similarities: Array) -> Profiles:
    """Return a table of `find_neighbour_table` as a sparse rows x rows matrix that shares its memory."""
    row_count, k = similarities.shape
    entries = similarities.ravel(), neighbour_indices.ravel(), np.arange(row_count + 1) * k
    return sp.csr_array(entries, shape=(row_count, row_count))


def find_neighbour_table(
    matrix: Any, k: int, shrink: float, alpha: float, candidates: Any = None
) -> tuple[Array, Array]:
    """Return the indices and values of `find_nearest_neighbours` as rows x `k` arrays, padded with zeros."""
    rows, row_count = CsrMatrix(matrix), matrix.shape[0]
    columns = CsrMatrix((matrix if candidates is None else candidates).T)
    norms = candidate_norms = _compute_row_norms(matrix)
    if candidates is not None:
        candidate_norms = _compute_row_norms(divide_by_row_maxima(candidates))
    norm_powers = norms ** np.float32(2 * alpha), candidate_norms ** np.float32(2 - 2 * alpha)
    k = min(k, row_count)
    neighbour_indices, similarities = np.zeros((row_count, k), np.int32), np.zeros((row_count, k), np.float32)
    entries = [(compressed.indptr, compressed.columns, compressed.values) for compressed in (rows, columns)]
    _find_top_k(entries[0], entries[1], norm_powers, np.float32(shrink), neighbour_indices, similarities)
    return neighbour_indices, similarities


def divide_by_row_maxima(matrix: Profiles) -> Profiles:
    """Return `matrix`, whose stored entries are positive, with each row divided by its largest entry."""
    divisors = np.repeat(matrix.max(axis=1).toarray(), np.diff(matrix.indptr))
    return sp.csr_array((matrix.data / divisors, matrix.indices, matrix.indptr), shape=matrix.shape)


def _compute_row_norms(matrix: Any) -> Array:
    return np.asarray(np.sqrt(matrix.multiply(matrix).sum(axis=1)), np.float32)


@kernel
def _find_top_k(
    rows: tuple[Array, ...],
    columns: tuple[Array, ...],
    norm_powers: tuple[Array, Array],
    shrink: np.float32,
    neighbour_indices: Array,
    similarities: Array,
) -> None:
    (row_starts, column_indices, row_values), (column_starts, row_indices, column_values) = rows, columns
    row_count, k = neighbour_indices.shape
    dot_products = np.zeros(row_count, np.float32)
    cosines = np.empty(row_count, np.float32)
    candidates = np.empty(row_count, np.int32)
    last_visitor, all_rows = np.full(row_count, -1), np.arange(row_count, dtype=np.int32)
    for row in range(row_count):
        product_count = candidate_count = 0
        for entry in range(row_starts[row], row_starts[row + 1]):
            column, row_value = column_indices[entry], row_values[entry]
            product_count += int(column_starts[column + 1] - column_starts[column])
            for column_entry in range(column_starts[column], column_starts[column + 1]):
                dot_products[row_indices[column_entry]] += row_value * column_values[column_entry]
        dot_products[row] = 0
        if product_count * _SPARSE_SCAN_RATIO < row_count:  # a second pass beats a scan of all rows
            for column in column_indices[row_starts[row] : row_starts[row + 1]]:
                for other_row in row_indices[column_starts[column] : column_starts[column + 1]]:
                    if last_visitor[other_row] != row:
                        last_visitor[other_row], candidates[candidate_count] = row, other_row
                        candidate_count += 1
            visited_rows = np.sort(candidates[:candidate_count])
        else:
            visited_rows = all_rows
        candidate_count = 0
        for other_row in visited_rows:
            cosines[candidate_count], candidates[candidate_count] = dot_products[other_row], other_row
            candidate_count += dot_products[other_row] > 0
            dot_products[other_row] = 0
        for index in range(candidate_count):
            cosines[index] /= norm_powers[0][row] * norm_powers[1][candidates[index]] + shrink
        threshold = (
            np.partition(cosines[:candidate_count], candidate_count - k)[candidate_count - k]
            if candidate_count > k
            else np.float32(0)
        )
        neighbour_count, remaining_ties = 0, k - np.count_nonzero(cosines[:candidate_count] > threshold)
        for index in range(candidate_count):
            if cosines[index] > threshold or (cosines[index] == threshold and remaining_ties > 0):
                remaining_ties -= cosines[index] == threshold
                neighbour_indices[row, neighbour_count] = candidates[index]
                similarities[row, neighbour_count] = cosines[index]
                neighbour_count += 1
