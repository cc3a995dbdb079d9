"""Row-wise L2 operations on embedding tables."""

import numpy as np

from recbench import Array


def compute_row_norms(rows: Array) -> Array:
    """Return the L2 norms of `rows`, as a column."""
    return np.asarray(np.linalg.norm(rows, axis=1, keepdims=True))


def normalize_rows(rows: Array) -> Array:
    """Scale every row to unit L2 norm, and return float32. Zero rows stay zero."""
    rows = rows.astype(np.float64)
    return np.asarray(rows / np.maximum(compute_row_norms(rows), 1e-100), dtype=np.float32)


def project_onto_ball(rows: Array, radius: float) -> Array:
    """Project every row onto the L2 ball of `radius` around the origin."""
    return np.asarray(normalize_rows(rows) * np.minimum(compute_row_norms(rows), radius))
