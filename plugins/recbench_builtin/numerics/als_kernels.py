"""Ridge regressions for all rows of a sparse matrix, one row in each SIMD lane.

One row's system is too small to keep the vector units busy, so rows of similar length are solved in
lockstep. Workspace arrays have the lanes as their last axis, and the kernel reads as scalar code on the other
two. Lanes never mix: a row's solution does not depend on which rows share its batch.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba.core import cgutils

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import (
    ACCUMULATOR_REGISTER_COUNT,
    VECTOR_BYTES,
    allocate_aligned,
    define_intrinsic,
    emit_load,
    emit_multiply_add,
    emit_offset,
    emit_shuffle,
    emit_store,
    emit_vector_address,
    get_vector_type,
    jit_inline,
    load,
    rsqrt,
    splat_constant,
    store,
)

_TILE_SIZE = 4  # a power of two, at most the number of lanes
_CHUNK_SIZE = 64  # ratings of a long row that are gathered at once, so that they stay in cache


def _emit_transpose(
    builder: Any, panel: Any, slot: Any, factors: Any, column_indices: Any, first_factor: Any
) -> None:
    """Emit `panel[slot, f, lane] = factors[column_indices[slot, lane], f]` for one tile of factors f."""
    element_type = factors.data.type.pointee
    lane_count = get_vector_type(element_type).count
    start = builder.gep(column_indices.data, [builder.mul(slot, slot.type(lane_count))])

    def concatenate_lanes(lanes: range) -> Any:
        """Emit the concatenation of the `_TILE_SIZE` factors of each of `lanes`."""
        if len(lanes) > 1:
            half = len(lanes) // 2
            return emit_shuffle(
                builder,
                concatenate_lanes(lanes[:half]),
                concatenate_lanes(lanes[half:]),
                range(len(lanes) * _TILE_SIZE),
            )
        address = emit_vector_address(
            builder, factors, builder.load(cgutils.gep(builder, start, lanes[0])), first_factor
        )
        return builder.load(builder.bitcast(address, ir.VectorType(element_type, _TILE_SIZE).as_pointer()))

    vectors = [concatenate_lanes(range(index, lane_count, _TILE_SIZE)) for index in range(_TILE_SIZE)]
    # Each round swaps one bit of the vector index with the same bit of the lane index.
    for bit in (1 << power for power in range(_TILE_SIZE.bit_length() - 1)):
        low = [lane_count + lane - bit if lane & bit else lane for lane in range(lane_count)]
        high = [lane_count + lane if lane & bit else lane + bit for lane in range(lane_count)]
        vectors = [
            emit_shuffle(builder, vectors[index & ~bit], vectors[index | bit], high if index & bit else low)
            for index in range(_TILE_SIZE)
        ]
    for offset, vector in enumerate(vectors):
        emit_store(builder, panel, slot, emit_offset(builder, first_factor, offset), vector)


def _define_tile_update(offsets: Sequence[tuple[int, int]]) -> Any:
    """Define an intrinsic for `system[i, j] += sign * panel[i, :length] . panel[j, :length]`.

    It updates the elements (i, j) that lie at `offsets` from its arguments (top, left).
    """

    def emit(builder: Any, system: Any, panel: Any, top: Any, left: Any, length: Any, sign: Any) -> None:
        for group in np.array_split(offsets, math.ceil(len(offsets) / ACCUMULATOR_REGISTER_COUNT)):
            indices = [
                (emit_offset(builder, top, i), emit_offset(builder, left, j)) for i, j in group.tolist()
            ]
            accumulators = [cgutils.alloca_once_value(builder, sign.type(None)) for _ in indices]
            with cgutils.for_range(builder, length) as loop:
                for index_pair, accumulator in zip(indices, accumulators, strict=True):
                    a, b = (emit_load(builder, panel, row, loop.index) for row in index_pair)
                    builder.store(emit_multiply_add(builder, builder.load(accumulator), a, b), accumulator)
            for index_pair, accumulator in zip(indices, accumulators, strict=True):
                updated = emit_multiply_add(
                    builder, emit_load(builder, system, *index_pair), sign, builder.load(accumulator)
                )
                emit_store(builder, system, *index_pair, updated)

    return define_intrinsic(emit)


_transpose_tile = define_intrinsic(_emit_transpose)
_update_square_tile = _define_tile_update([(i, j) for i in range(_TILE_SIZE) for j in range(_TILE_SIZE)])
_update_diagonal_tile = _define_tile_update([(i, j) for i in range(_TILE_SIZE) for j in range(i + 1)])
_update_right_hand_side = _define_tile_update([(0, j) for j in range(_TILE_SIZE)])


# A system of `size` unknowns is a lower triangle with its right-hand side below it, in row `size`.
@jit_inline
def _add_products(system: Array, size: int, left: int, panel: Array, length: int, sign: float) -> None:
    """Add `sign * P @ P.T`, with `P = panel[:, :length]`, to the `_TILE_SIZE` columns from `left`."""
    signs = splat_constant(system, sign)
    _update_diagonal_tile(system, panel, left, left, length, signs)
    for top in range(left + _TILE_SIZE, size, _TILE_SIZE):
        _update_square_tile(system, panel, top, left, length, signs)
    _update_right_hand_side(system, panel, size, left, length, signs)


@jit_inline
def _solve_cholesky(system: Array, size: int) -> None:
    """Overwrite the right-hand side with the solution. The Cholesky factor's diagonal is stored inverted."""
    for left in range(0, size, _TILE_SIZE):
        _add_products(system, size, left, system, left, -1.0)
        for j in range(left, left + _TILE_SIZE):
            for k in range(left, j):
                weight = load(system, j, k)
                for i in range(j, size + 1):
                    store(system, i, j, load(system, i, j) - load(system, i, k) * weight)
            inverse = rsqrt(load(system, j, j))
            store(system, j, j, inverse)
            for i in range(j + 1, size + 1):
                store(system, i, j, load(system, i, j) * inverse)
    # Factorising the last row along with the others was the forward substitution.
    for j in range(size - 1, -1, -1):
        solution = load(system, size, j) * load(system, j, j)
        store(system, size, j, solution)
        for k in range(j):
            store(system, size, k, load(system, size, k) - load(system, j, k) * solution)


@jit_inline
def _gather_entries(
    entries: tuple[Array, ...],
    rows: Array,
    first_entry: int,
    entry_count: int,
    factors: Array,
    panel: Array,
    column_indices: Array,
    values: Array,
) -> None:
    """Copy `entry_count` entries of each row from `first_entry` on: factors to `panel`, ratings to `values`.

    Shorter rows are padded with zeros, which change no sum.
    """
    indptr, columns, ratings = entries
    for lane in range(len(rows)):
        start, stop = indptr[rows[lane]] + first_entry, indptr[rows[lane] + 1]
        for slot in range(entry_count):
            if start + slot < stop:
                entry = np.uint64(start + slot)  # unsigned, to skip the test for a negative index
                column_indices[slot, lane], values[slot, lane] = columns[entry], ratings[entry]
            else:
                column_indices[slot, lane], values[slot, lane] = len(factors) - 1, 0
    for slot in range(entry_count):
        for factor in range(0, factors.shape[1], _TILE_SIZE):
            _transpose_tile(panel, slot, factors, column_indices, factor)


@jit_inline
def _scale_factors(
    indptr: Array, rows: Array, first_entry: int, entry_count: int, scales: Array, panel: Array, dim: int
) -> None:
    """Multiply the factors that `_gather_entries` copied to `panel` by their entries' `scales`."""
    for lane in range(len(rows)):
        start, stop = indptr[rows[lane]] + first_entry, indptr[rows[lane] + 1]
        for slot in range(min(entry_count, stop - start)):
            for factor in range(dim):
                panel[slot, factor, lane] *= scales[start + slot]


@kernel
def _solve_batches(
    entries: tuple[Array, ...],
    scales: Array | None,
    batches: Array,
    factors: Array,
    dim: int,
    reg: float,
    workspace: tuple[Array, ...],
    solutions: Array,
) -> None:
    """Compute x = (F'F + reg I)^-1 F'r, where r is a row's ratings and F the factors of the rated columns.

    A row with fewer ratings than factors solves the smaller dual system: x = F'(FF' + reg I)^-1 r.
    A slot is the position of an entry among those that are gathered from a row. `scales`, with one
    number for each entry, multiplies the rows of F.
    """
    indptr = entries[0]
    system, panel, transposed, column_indices, values = workspace
    for batch in range(len(batches)):
        rows = batches[batch]
        max_entry_count = indptr[rows[0] + 1] - indptr[rows[0]]
        is_dual = max_entry_count < dim
        size = max_entry_count if is_dual else dim
        size += -size % _TILE_SIZE
        for i in range(size + 1):
            for j in range(i):
                store(system, i, j, splat_constant(system, 0.0))
            store(system, i, i, splat_constant(system, reg))

        step = dim if is_dual else _CHUNK_SIZE
        for first_entry in range(0, max_entry_count, step):
            entry_count = size if is_dual else min(step, max_entry_count - first_entry)
            gathered = panel if is_dual else transposed
            _gather_entries(
                entries, rows, first_entry, entry_count, factors, gathered, column_indices, values
            )
            if scales is not None:
                _scale_factors(indptr, rows, first_entry, entry_count, scales, gathered, dim)
            # In the panel's last row, the ratings yield F'r along with F'F.
            for slot in range(entry_count):
                store(panel, size, slot, load(values, slot, 0))
            for left in range(0, size, _TILE_SIZE):
                _add_products(system, size, left, panel, dim if is_dual else entry_count, 1.0)
        if is_dual:
            for slot in range(size):
                store(system, size, slot, load(values, slot, 0))
        _solve_cholesky(system, size)

        for factor in range(dim):
            if is_dual:
                total = splat_constant(system, 0.0)
                for slot in range(size):
                    total = total + load(system, size, slot) * load(panel, slot, factor)
            else:
                total = load(system, size, factor)
            store(values, factor, 0, total)
        for lane in range(len(rows)):
            for factor in range(dim):
                solutions[rows[lane], factor] = values[factor, lane]


class RidgeSolver:
    """Solves one ridge regression per row of `matrix`, whose stored entries are the regression targets.

    It computes in the dtype of `matrix`, which is float32 or float64. `weights`, which has the same stored
    entries, multiplies the squared residuals.
    """

    def __init__(
        self, matrix: sp.csr_array[Any], dim: int, reg: float, weights: sp.csr_array[Any] | None = None
    ) -> None:
        (n_rows, n_columns), dtype = matrix.shape, matrix.dtype
        lane_count = VECTOR_BYTES // dtype.itemsize
        self._dim, self._reg = dim, float(reg)
        # The empty row `n_rows` pads the batches. Copy: read-only arrays would trigger a recompilation.
        indptr = np.append(matrix.indptr, matrix.nnz).astype(np.int64)
        self._scales = None if weights is None else np.sqrt(weights.data).astype(dtype)
        targets = matrix.data.copy() if self._scales is None else matrix.data * self._scales
        self._entries = indptr, matrix.indices.astype(np.int32), targets
        entry_counts = np.diff(matrix.indptr)
        primal_and_dual_rows = np.split(
            np.argsort(-entry_counts, kind="stable"), [np.count_nonzero(entry_counts >= dim)]
        )
        padded_rows = [
            np.append(rows, np.full(-len(rows) % lane_count, n_rows)) for rows in primal_and_dual_rows
        ]
        self._batches = np.concatenate(padded_rows).reshape(-1, lane_count)

        width = dim + -dim % _TILE_SIZE
        self._factors = allocate_aligned((n_columns + 1, width), dtype)  # the last row stays zero
        self._solutions = np.empty((n_rows + 1, dim), dtype)
        # An odd stride spreads rows over the cache's sets. Slicing gives all three views one Numba type.
        workspace_size = max(width, _CHUNK_SIZE) + 2
        system, panel = (
            allocate_aligned((workspace_size, workspace_size + 1, lane_count), dtype)[:, :workspace_size]
            for _ in range(2)
        )
        column_indices = np.zeros((workspace_size, lane_count), np.int64)
        values = allocate_aligned((workspace_size, lane_count), dtype)
        self._workspace = system, panel, panel.transpose(1, 0, 2), column_indices, values

    def solve(self, factors: Array) -> Array:
        """Return the rows' factors for fixed column `factors`. A row without entries gets zeros."""
        self._factors[:-1, : self._dim] = factors
        _solve_batches(
            self._entries,
            self._scales,
            self._batches,
            self._factors,
            self._dim,
            self._reg,
            self._workspace,
            self._solutions,
        )
        return self._solutions[:-1].copy()
