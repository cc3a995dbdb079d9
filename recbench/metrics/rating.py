"""Error metrics for rating prediction."""

import numpy as np

from recbench.data import Array


def compute_rating_errors(predicted: Array, actual: Array) -> dict[str, float]:
    """Return `mae` and `rmse` over all entries. Predictions are not clipped to the rating scale."""
    errors = predicted - actual
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
