"""The two steps of a noisy graph convolution layer, on float32 tables."""

import numpy as np

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import (
    VECTOR_BYTES,
    allocate_aligned,
    load_unaligned,
    prefetch,
    splat,
    store_unaligned,
)
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

_ZERO = np.float32(0)
_FLOAT_BYTES = 4
_LANES = VECTOR_BYTES // _FLOAT_BYTES
_BLOCK_WIDTH = 4 * _LANES
_FLOATS_PER_CACHE_LINE = 16
_PREFETCH_DISTANCE = 24  # in entries


def multiply_and_add(matrix: CsrMatrix, table: Array, addend: Array | None = None) -> Array:
    """Return `matrix @ table + addend`, in one pass that keeps each row's sum in registers."""
    result = allocate_aligned((len(matrix.row_counts), table.shape[1]), np.float32)
    initial = result if addend is None else addend
    _multiply_and_add(matrix.indptr, matrix.columns, matrix.values.reshape(-1, 1), table, initial, result)
    return result


@kernel
def _multiply_and_add(
    indptr: Array, columns: Array, values: Array, table: Array, addend: Array, result: Array
) -> None:
    """Process each row in blocks of four vectors, then in single vectors, then in single columns."""
    dim, last_entry = table.shape[1], len(columns) - 1
    block_stop, vector_stop = dim - dim % _BLOCK_WIDTH, dim - dim % _LANES
    for row in range(len(result)):
        start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
        for i in range(0, block_stop, _BLOCK_WIDTH):
            j, k, m = i + _LANES, i + 2 * _LANES, i + 3 * _LANES
            a, b = load_unaligned(addend, row, i), load_unaligned(addend, row, j)
            c, d = load_unaligned(addend, row, k), load_unaligned(addend, row, m)
            for entry in range(start, stop):
                future_source = columns[min(entry + _PREFETCH_DISTANCE, last_entry)]
                for offset in range(0, _BLOCK_WIDTH, _FLOATS_PER_CACHE_LINE):
                    prefetch(table, future_source, i + offset)
                source, value = np.int64(columns[entry]), splat(values, entry, 0)
                a, b = (
                    a + value * load_unaligned(table, source, i),
                    b + value * load_unaligned(table, source, j),
                )
                c, d = (
                    c + value * load_unaligned(table, source, k),
                    d + value * load_unaligned(table, source, m),
                )
            store_unaligned(result, row, i, a)
            store_unaligned(result, row, j, b)
            store_unaligned(result, row, k, c)
            store_unaligned(result, row, m, d)
        for i in range(block_stop, vector_stop, _LANES):
            a = load_unaligned(addend, row, i)
            for entry in range(start, stop):
                a = a + splat(values, entry, 0) * load_unaligned(table, np.int64(columns[entry]), i)
            store_unaligned(result, row, i, a)
        if vector_stop < dim:
            result[row, vector_stop:] = addend[row, vector_stop:]
            for entry in range(start, stop):
                for i in range(vector_stop, dim):
                    result[row, i] += values[entry, 0] * table[columns[entry], i]


@kernel
def _hash_uint32(counter: np.uint32) -> np.uint32:
    """Return the 32-bit finaliser of MurmurHash3. Casts keep Numba from widening it, so it vectorises."""
    bits = np.uint32(np.uint32(counter ^ (counter >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel
def add_noise(table: Array, eps: np.float32, seed: np.uint32) -> None:
    """Add `eps * sign(row) * n / |n|` to each row in place, where n is uniform on the unit cube.

    n is a hash of `seed` and the position, so appended rows do not change the noise of the others.
    """
    dim = table.shape[1]
    noise = np.empty(dim, np.float32)
    for row in range(len(table)):
        row_seed = _hash_uint32(np.uint32(seed + np.uint32(row)))
        squared_norm = _ZERO
        for column in range(dim):
            bits = _hash_uint32(np.uint32(row_seed + np.uint32(column)))
            noise[column] = np.float32(np.int32(bits >> np.uint32(8))) + np.float32(0.5)
            squared_norm += noise[column] * noise[column]
        scale = eps / np.sqrt(squared_norm)
        for column in range(dim):
            value, shift = table[row, column], scale * noise[column]
            table[row, column] = value + (shift if value > 0 else _ZERO) - (shift if value < 0 else _ZERO)
