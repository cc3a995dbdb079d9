"""Products of a sparse matrix with tables of factors, several times as fast as SciPy's."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import allocate_aligned, prefetch

_ZERO = np.float32(0)
# Unsigned indices skip the test for a negative one, and Numba sums them with signed ones as floats.
_1, _2, _3, _4, _PREFETCH_DISTANCE = map(np.uint64, (1, 2, 3, 4, 8))
# A table up to this size stays in cache, and needs no prefetching.
_MAX_CACHED_FLOATS = 2**20
# The size of a block of a larger table, and the mean number of entries that each row must have in one.
_FLOATS_PER_BLOCK, _MIN_ENTRIES_PER_BLOCK = 2**19, 16
# The hardware prefetcher loads the remainder of a longer row.
_MAX_PREFETCH_FLOATS = 256
_FLOATS_PER_CACHE_LINE = 16


class CsrMatrix:
    """A float32 copy of a SciPy sparse matrix in the CSR layout of the kernels. Tables must be float32.

    Attributes:
        indptr: The offset of each row's first entry, and then the entry count.
        columns: The column index of each entry.
        values: The value of each entry.
        row_counts: The number of entries in each row.
        weights: The weight of each entry in `run_conjugate_gradient`, or None if all are 1.
        row_weights: The total weight of each row's entries.
    """

    def __init__(self, matrix: Any, weights: Any = None) -> None:
        """Copy `matrix`, and `weights`, a sparse matrix with the same layout and stored entries."""
        rows = matrix.tocsr()
        self.indptr, self.columns = rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32)
        self.values = rows.data.astype(np.float32)
        self.row_counts, self.n_columns = np.diff(rows.indptr), rows.shape[1]
        self.weights = None if weights is None else weights.tocsr().data.astype(np.float32)
        self.row_weights = self.row_counts if weights is None else weights.sum(axis=1)

    @classmethod
    def from_bipartite_graph(cls, matrix: Any) -> Self:
        """Create the symmetric adjacency matrix of a users x items `matrix`. Items precede users."""
        blocks: Any = [[None, matrix.T], [matrix, None]]
        return cls(sp.block_array(blocks))

    def multiply_dense(self, table: Array) -> Array:
        """Return `self @ table`. A large `table` is read in blocks of rows, which changes no rounding."""
        product = allocate_aligned((len(self.row_counts), table.shape[1]), np.float32)
        max_block_count = len(self.columns) // max(_MIN_ENTRIES_PER_BLOCK * len(product), 1)
        block_count = max(min(table.size // _FLOATS_PER_BLOCK, max_block_count), 1)
        cursors = self.indptr[:-1].copy()
        for block in range(1, block_count + 1):
            column_stop = np.uint64(len(table) * block // block_count)
            _multiply_dense(self.indptr, self.columns, self.values, table, product, cursors, column_stop)
        return product

    def multiply_sparse(self, other: Self) -> Array:
        """Return `self @ other` as a dense array."""
        product = np.zeros((len(self.row_counts), other.n_columns), np.float32)
        _multiply_sparse(
            self.indptr, self.columns, self.values, other.indptr, other.columns, other.values, product
        )
        return product

    def multiply_residuals(
        self, row_factors: Array, column_factors: Array, table: Array, targets: Array | None = None
    ) -> Array:
        """Return `residuals @ table`, where `residuals` has the sparsity pattern of this matrix.

        Its entries are those of `row_factors @ column_factors.T`, minus `targets` (one per entry) if passed.
        """
        product = np.zeros((len(self.row_counts), table.shape[1]), np.float32)
        targets = np.zeros_like(self.values) if targets is None else targets
        _multiply_residuals(self.indptr, self.columns, targets, row_factors, column_factors, table, product)
        return product

    def run_conjugate_gradient(
        self, row_factors: Array, column_factors: Array, diagonal: Array, linear_term: Array, steps: int
    ) -> None:
        """Take `steps` conjugate gradient steps on each row x of `row_factors`, in place.

        The objective is `|values - column_factors[columns] @ x|^2 + diagonal @ x^2 - 2 linear_term @ x`, with
        that row's entries, `diagonal` and `linear_term`. `weights` multiplies the squared residuals.
        """
        column_weights = np.bincount(self.columns, self.weights, minlength=len(column_factors))
        total_weight = np.float32(column_weights.sum() or 1)
        mean_squares = column_weights.astype(np.float32) @ np.square(column_factors) / total_weight
        _run_conjugate_gradient(
            self.indptr,
            self.columns,
            self.values,
            self.weights,
            self.row_weights.astype(np.float32),
            row_factors,
            column_factors,
            diagonal,
            linear_term,
            mean_squares,
            steps,
        )


@kernel
def _prefetch_rows(table: Array, columns: Array, entry: np.uint64) -> None:
    """Prefetch the rows of `table` for the four entries that are `_PREFETCH_DISTANCE` after `entry`."""
    for future_entry in range(
        entry + _PREFETCH_DISTANCE, min(entry + _PREFETCH_DISTANCE + _4, np.uint64(len(columns)))
    ):
        for factor in range(0, min(table.shape[1], _MAX_PREFETCH_FLOATS), _FLOATS_PER_CACHE_LINE):
            prefetch(table, columns[future_entry], factor)


@kernel
def _multiply_dense(
    indptr: Array,
    columns: Array,
    values: Array,
    table: Array,
    product: Array,
    cursors: Array,
    column_stop: np.uint64,
) -> None:
    """Add each row's entries from `cursors[row]` up to about `column_stop`, and advance the cursor."""
    for row in range(len(product)):
        entry, stop = cursors[row], indptr[row + 1]
        # Unrolled by four, so that the sum is loaded and stored a quarter as often.
        while entry + _4 <= stop and columns[entry] < column_stop:
            if table.size > _MAX_CACHED_FLOATS:
                _prefetch_rows(table, columns, entry)
            a, b, c, d = columns[entry], columns[entry + _1], columns[entry + _2], columns[entry + _3]
            p, q, r, s = values[entry], values[entry + _1], values[entry + _2], values[entry + _3]
            for factor in range(table.shape[1]):
                product[row, factor] += (
                    p * table[a, factor] + q * table[b, factor] + r * table[c, factor] + s * table[d, factor]
                )
            entry += _4
        if entry + _4 <= stop:
            cursors[row] = entry
            continue
        cursors[row] = stop
        for tail_entry in range(entry, stop):
            for factor in range(table.shape[1]):
                product[row, factor] += values[tail_entry] * table[columns[tail_entry], factor]


@kernel
def _multiply_sparse(
    indptr: Array,
    columns: Array,
    values: Array,
    other_indptr: Array,
    other_columns: Array,
    other_values: Array,
    product: Array,
) -> None:
    for row in range(len(product)):
        total = product[row]
        for entry in range(indptr[row], indptr[row + 1]):
            column, value = columns[entry], values[entry]
            for other_entry in range(other_indptr[column], other_indptr[column + _1]):
                total[other_columns[other_entry]] += value * other_values[other_entry]


@kernel
def _add_residual_product(
    columns: Array,
    targets: Array,
    x: Array,
    column_factors: Array,
    table: Array,
    total: Array,
    weights: Array | None,
    first_entry: np.uint64,
) -> None:
    """Add `(column_factors[columns] @ x - targets) @ table[columns]` to `total`.

    `weights`, from the index `first_entry` on, multiplies the residuals.
    """
    unrolled_count = len(columns) - len(columns) % 4
    for entry in range(np.uint64(0), np.uint64(unrolled_count), _4):
        if column_factors.size > _MAX_CACHED_FLOATS:
            _prefetch_rows(column_factors, columns, np.uint64(entry))
        a, b, c, d = columns[entry], columns[entry + _1], columns[entry + _2], columns[entry + _3]
        p, q, r, s = -targets[entry], -targets[entry + _1], -targets[entry + _2], -targets[entry + _3]
        for factor in range(len(x)):
            p += column_factors[a, factor] * x[factor]
            q += column_factors[b, factor] * x[factor]
            r += column_factors[c, factor] * x[factor]
            s += column_factors[d, factor] * x[factor]
        if weights is not None:
            offset = first_entry + np.uint64(entry)
            p, q = p * weights[offset], q * weights[offset + _1]
            r, s = r * weights[offset + _2], s * weights[offset + _3]
        for factor in range(len(total)):
            total[factor] += (
                p * table[a, factor] + q * table[b, factor] + r * table[c, factor] + s * table[d, factor]
            )
    for tail_entry in range(unrolled_count, len(columns)):
        a, p = columns[tail_entry], -targets[tail_entry]
        for factor in range(len(x)):
            p += column_factors[a, factor] * x[factor]
        if weights is not None:
            p *= weights[first_entry + np.uint64(tail_entry)]
        for factor in range(len(total)):
            total[factor] += p * table[a, factor]


@kernel
def _multiply_residuals(
    indptr: Array,
    columns: Array,
    targets: Array,
    row_factors: Array,
    column_factors: Array,
    table: Array,
    product: Array,
) -> None:
    for row in range(len(product)):
        start, stop = indptr[row], indptr[row + 1]
        _add_residual_product(
            columns[start:stop],
            targets[start:stop],
            row_factors[row],
            column_factors,
            table,
            product[row],
            None,
            start,
        )


@kernel
def _run_conjugate_gradient(
    indptr: Array,
    columns: Array,
    values: Array,
    weights: Array | None,
    row_weights: Array,
    row_factors: Array,
    column_factors: Array,
    diagonal: Array,
    linear_term: Array,
    mean_squares: Array,
    steps: int,
) -> None:
    """Run conjugate gradient with a Jacobi preconditioner that is estimated from `mean_squares`.

    `mean_squares` is the weighted mean over all entries of the squared factors of their columns.
    """
    dim = row_factors.shape[1]
    workspace, zeros = np.empty((4, dim), np.float32), np.zeros(len(column_factors), np.float32)
    gradient, direction, hessian_product, preconditioner = (
        workspace[0],
        workspace[1],
        workspace[2],
        workspace[3],
    )
    for row in range(len(row_factors)):
        start, stop = indptr[row], indptr[row + 1]
        x, row_columns = row_factors[row], columns[start:stop]
        for factor in range(dim):
            gradient[factor] = diagonal[row, factor] * x[factor] - linear_term[row, factor]
            preconditioner[factor] = np.float32(1) / (
                diagonal[row, factor] + row_weights[row] * mean_squares[factor]
            )
            direction[factor] = _ZERO
        _add_residual_product(
            row_columns, values[start:stop], x, column_factors, column_factors, gradient, weights, start
        )
        previous_squared_norm = np.float32(np.inf)
        for _ in range(steps):
            squared_norm = curvature = _ZERO
            for factor in range(dim):
                squared_norm += gradient[factor] * gradient[factor] * preconditioner[factor]
            if squared_norm < 1e-20:
                break
            for factor in range(dim):
                direction[factor] = (
                    gradient[factor] * preconditioner[factor]
                    + squared_norm / previous_squared_norm * direction[factor]
                )
                hessian_product[factor] = diagonal[row, factor] * direction[factor]
            _add_residual_product(
                row_columns, zeros, direction, column_factors, column_factors, hessian_product, weights, start
            )
            for factor in range(dim):
                curvature += direction[factor] * hessian_product[factor]
            for factor in range(dim):
                x[factor] -= squared_norm / curvature * direction[factor]
                gradient[factor] -= squared_norm / curvature * hessian_product[factor]
            previous_squared_norm = squared_norm
