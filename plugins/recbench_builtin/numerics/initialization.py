"""Random initial values of embedding tables."""

import numpy as np

from recbench import Array


def draw_truncated_normal(row_count: int, dim: int, scale: float, rng: np.random.Generator) -> Array:
    """Return float32 normal values of standard deviation `scale`, truncated at two standard deviations.

    A larger `row_count` changes neither the earlier rows nor the state in which `rng` is left.
    """
    size = row_count * dim
    child_rng = np.random.default_rng(rng.integers(2**63))
    normal = child_rng.standard_normal(size + size // 16 + 256, np.float32)
    return np.float32(scale) * normal[np.abs(normal) < 2][:size].reshape(row_count, dim)
