"""Alternating least squares with four factors, and the same iteration for its directional derivative.

At that size, all that a row needs from a rating fits in a cache line: the ten products of factors in a Gram
matrix's upper triangle, then the four factors. Tables have one row per factor, so that rows solve in SIMD.
"""

import numpy as np

from recbench import Array
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.simd import VECTOR_BYTES, allocate_aligned, load, splat, splat_constant, store
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

FACTOR_COUNT = 4
_TRIANGLE_SIZE, _TERM_WIDTH, _LANE_COUNT = 10, 16, VECTOR_BYTES // 4
_TRIANGLE_ROWS, _TRIANGLE_COLUMNS = np.triu_indices(FACTOR_COUNT)


class HalfSweepSolver:
    """Solves the ridge regressions of all rows of `matrix`: the user or the item half of an ALS sweep."""

    def __init__(self, matrix: CsrMatrix, n_columns: int, reg: float) -> None:
        self._entries = matrix.indptr, matrix.columns, matrix.values[None]
        self._reg = np.float32(reg)
        self._terms = allocate_aligned((n_columns, _TERM_WIDTH), np.float32)
        self._sums = allocate_aligned((len(matrix.row_counts), 2 * _TERM_WIDTH), np.float32)
        # The upper triangle of each row's inverted system.
        self._inverses = np.empty((_TRIANGLE_SIZE, len(matrix.row_counts)), np.float32)

    def solve(self, column_factors: Array) -> Array:
        """Return the rows' factors, of shape (`FACTOR_COUNT`, rows), for fixed `column_factors`."""
        _sum_rows(self._entries, column_factors, column_factors, np.float32(0.5), self._terms, self._sums)
        return _solve_rows(self._sums, self._reg, self._inverses)

    def solve_tangent(
        self, row_factors: Array, column_factors: Array, column_tangent: Array, linear_term: Array
    ) -> Array:
        """Return the first-order change in the solution of the last `solve` call.

        Args:
            row_factors: The result of that call.
            column_factors: The argument of that call.
            column_tangent: The change in `column_factors`.
            linear_term: The change in the right-hand side of each row's normal equations.
        """
        _sum_rows(self._entries, column_factors, column_tangent, np.float32(1), self._terms, self._sums)
        return _solve_tangent(self._sums, self._inverses, row_factors, linear_term)


@kernel
def _sum_rows(
    entries: tuple[Array, Array, Array],
    left: Array,
    right: Array,
    weight: np.float32,
    terms: Array,
    sums: Array,
) -> None:
    """Sum each row's column terms into `sums`: first unweighted, then weighted by the ratings.

    For a column with l in `left` and r in `right`, the terms are `weight (l r' + r l')` and r.
    """
    indptr, columns, ratings = entries
    for column in range(len(terms)):
        for element in range(_TRIANGLE_SIZE):
            i, j = _TRIANGLE_ROWS[element], _TRIANGLE_COLUMNS[element]
            product = left[i, column] * right[j, column] + right[i, column] * left[j, column]
            terms[column, element] = weight * product
        for i in range(FACTOR_COUNT):
            terms[column, _TRIANGLE_SIZE + i] = right[i, column]
    for row in range(len(sums)):
        for offset in range(0, _TERM_WIDTH, _LANE_COUNT):
            unweighted_sum = weighted_sum = splat_constant(terms, 0.0)
            for entry in range(np.int64(indptr[row]), np.int64(indptr[row + 1])):
                term = load(terms, np.int64(columns[np.uint64(entry)]), offset)
                unweighted_sum = unweighted_sum + term
                weighted_sum = weighted_sum + term * splat(ratings, 0, entry)
            store(sums, row, offset, unweighted_sum)
            store(sums, row, _TERM_WIDTH + offset, weighted_sum)


@kernel
def _multiply_symmetric(
    triangles: Array, row: int, w: float, x: float, y: float, z: float
) -> tuple[float, ...]:
    """Multiply the symmetric matrix whose upper triangle is `triangles[:, row]` by (w, x, y, z)."""
    a, b, c, d = triangles[0, row], triangles[1, row], triangles[2, row], triangles[3, row]
    e, f, g = triangles[4, row], triangles[5, row], triangles[6, row]
    h, i = triangles[7, row], triangles[8, row]
    j = triangles[9, row]
    return (
        a * w + b * x + c * y + d * z,
        b * w + e * x + f * y + g * z,
        c * w + f * x + h * y + i * z,
        d * w + g * x + i * y + j * z,
    )


@kernel
def _solve_rows(sums: Array, reg: np.float32, inverses: Array) -> Array:
    """Fill `inverses` by the sweep operator (Gauss-Jordan elimination), and return the solutions."""
    solutions = np.empty((FACTOR_COUNT, len(sums)), np.float32)
    for row in range(len(sums)):
        row_sums = sums[row]
        a, b, c, d, e, f, g, h, i, j = (
            row_sums[0] + reg,
            row_sums[1],
            row_sums[2],
            row_sums[3],
            row_sums[4] + reg,
            row_sums[5],
            row_sums[6],
            row_sums[7] + reg,
            row_sums[8],
            row_sums[9] + reg,
        )
        for _ in range(FACTOR_COUNT):  # pivot on the first variable, and rotate it to the end
            pivot_inverse = np.float32(1) / a
            x, y, z = b * pivot_inverse, c * pivot_inverse, d * pivot_inverse
            a, b, c, d, e, f, g, h, i, j = (
                e - b * x,
                f - b * y,
                g - b * z,
                x,
                h - c * y,
                i - c * z,
                y,
                j - d * z,
                z,
                -pivot_inverse,
            )
        for element, value in enumerate((a, b, c, d, e, f, g, h, i, j)):
            inverses[element, row] = -value
        # Columns 26 to 29 hold the rating-weighted sums of the factors: the right-hand side.
        for factor, value in enumerate(
            _multiply_symmetric(inverses, row, row_sums[26], row_sums[27], row_sums[28], row_sums[29])
        ):
            solutions[factor, row] = value
    return solutions


@kernel
def _solve_tangent(sums: Array, inverses: Array, row_factors: Array, linear_term: Array) -> Array:
    """Solve the differentiated normal equations, A dx = db - dA x, for all rows."""
    row_tangent, gram_tangents = np.empty_like(row_factors), sums.T
    for row in range(len(sums)):
        w, x, y, z = _multiply_symmetric(
            gram_tangents,
            row,
            row_factors[0, row],
            row_factors[1, row],
            row_factors[2, row],
            row_factors[3, row],
        )
        row_sums, linear = sums[row], linear_term[:, row]
        right_hand_side = (
            linear[0] + row_sums[26] - w,
            linear[1] + row_sums[27] - x,
            linear[2] + row_sums[28] - y,
            linear[3] + row_sums[29] - z,
        )
        for factor, value in enumerate(_multiply_symmetric(inverses, row, *right_hand_side)):
            row_tangent[factor, row] = value
    return row_tangent
