"""Ridge solvers that recommenders and the attackers' surrogate models share."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from recbench import Array, InputError
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

# Up to this condition number, float32 keeps about three digits of the inverse.
_MAX_FLOAT32_CONDITION_NUMBER = 20_000
ROWS_PER_BLOCK = 1024


def compute_ridge_inverse(matrix: Any, reg: float) -> Array:
    """Return (M'M + reg I)^-1 in float32, for a sparse non-negative `matrix` M.

    Raises:
        InputError: If `reg` is so small that the system is numerically singular.
    """
    csr, column_count = matrix.tocsr(), matrix.shape[1]
    # The largest sum of a row of M'M bounds its eigenvalues.
    condition_number = (csr.T @ csr.sum(axis=1)).max() / reg
    lapack_prefix = "s" if condition_number <= _MAX_FLOAT32_CONDITION_NUMBER else "d"
    factorise, invert = (getattr(lapack, lapack_prefix + name) for name in ("potrf", "potri"))
    # The Gram matrix is symmetric, so its transpose gives LAPACK's column-major order without a copy.
    gram: Array = CsrMatrix(csr.T).multiply_sparse(CsrMatrix(csr)).T
    gram = gram.astype(np.float32 if lapack_prefix == "s" else np.float64, copy=False)
    gram[np.diag_indices(column_count)] += reg
    cholesky_factor, error_code = factorise(gram, overwrite_a=True)
    if error_code:
        raise InputError(f"reg={reg:g} leaves the equations singular. Raise reg.")
    inverse = invert(cholesky_factor, overwrite_c=True)[0].T.astype(np.float32, copy=False)
    for row in range(column_count):  # LAPACK fills one triangle
        inverse[row, row:] = inverse[row:, row]
    return np.asarray(inverse)


class RidgeInverse:
    """P = (X'X + reg I)^-1 for a sparse non-negative float32 `matrix` X.

    If X has fewer rows than columns, it stores the smaller K = (XX' + reg I)^-1. Then XP = KX, and
    reg P = I - X'KX.

    Attributes:
        diagonal: The diagonal of P.
    """

    def __init__(self, matrix: Any, reg: float) -> None:
        self._matrix, self._reg = matrix, reg
        row_count, column_count = matrix.shape
        self._is_dual = row_count < column_count
        self._inverse = compute_ridge_inverse(matrix.T if self._is_dual else matrix, reg)
        if self._is_dual:
            self._rows, self._columns = CsrMatrix(matrix), CsrMatrix(matrix.T)
            leverage = np.zeros(column_count)
            for start in range(0, row_count, ROWS_PER_BLOCK):
                rows = np.arange(start, min(start + ROWS_PER_BLOCK, row_count))
                leverage += matrix[rows].multiply(self.project_rows(rows)).sum(axis=0)
            self.diagonal = ((1 - leverage) / reg).astype(np.float32)
        else:
            self.diagonal = self._inverse.diagonal().copy()

    def project_rows(self, rows: Array) -> Array:
        """Return the rows `rows` of XP."""
        if self._is_dual:
            return self._columns.multiply_dense(np.ascontiguousarray(self._inverse[rows].T)).T
        return self.project_matrix(self._matrix[rows])

    def project_matrix(self, matrix: Any) -> Array:
        """Return `matrix @ P`, for a sparse float32 `matrix`."""
        if self._is_dual:
            return self.multiply(matrix.T.toarray(order="C")).T
        return CsrMatrix(matrix).multiply_dense(self._inverse)

    def multiply(self, table: Array) -> Array:
        """Return `P @ table`, for a float32 `table`."""
        if self._is_dual:
            projection = self._columns.multiply_dense(self._inverse @ self._rows.multiply_dense(table))
            return np.asarray((table - projection) / self._reg)
        return np.asarray(self._inverse @ table)


def solve_half_sweep(
    matrix: CsrMatrix,
    row_factors: Array,
    column_factors: Array,
    unobserved: float,
    reg: float,
    steps: int,
    linear_term: Array | None = None,
) -> Array:
    """Return `row_factors` after `steps` conjugate gradient steps, with `column_factors` fixed.

    `matrix` holds the interactions and any weights, and `unobserved` and `reg` are as in `IALS`. If
    `linear_term` is passed, `2 linear_term . row` is subtracted from each row's loss.
    """
    # In the Gram matrix's eigenbasis the all-pairs term is diagonal, so it costs O(dim) per row.
    eigenvalues, eigenvectors = np.linalg.eigh(column_factors.T @ column_factors)
    penalty = reg * (matrix.row_weights + unobserved * len(column_factors))
    diagonal = np.add.outer(penalty.astype(np.float32), np.float32(unobserved) * eigenvalues.clip(0))
    rotated_factors = row_factors @ eigenvectors
    matrix.run_conjugate_gradient(
        rotated_factors,
        column_factors @ eigenvectors,
        diagonal,
        np.zeros_like(row_factors) if linear_term is None else linear_term @ eigenvectors,
        steps,
    )
    return np.asarray(rotated_factors @ eigenvectors.T)
