"""Newton's method for many small ridge regressions that share their features."""

from typing import Any

import numpy as np

from recbench import Array


def compute_newton_steps(
    residuals: Any, variances: Any, features: Array, ridge: Array, prior_deviation: Array
) -> Array:
    """Return one Newton step for each of many generalised linear models with an L2 penalty.

    Args:
        residuals: Observed minus predicted values, models x samples, dense or sparse.
        variances: The variances of the predictions, in the same layout.
        features: Samples x features.
        ridge: The L2 penalty of each feature's weight.
        prior_deviation: The weights minus the centre of the penalty, models x features.

    Returns:
        The increments of the weights, models x features.
    """
    feature_count = features.shape[1]
    upper_rows, upper_columns = np.triu_indices(feature_count)
    hessians = np.empty((len(prior_deviation), feature_count, feature_count))
    upper_triangles = variances @ (features[:, upper_rows] * features[:, upper_columns])
    hessians[:, upper_rows, upper_columns] = hessians[:, upper_columns, upper_rows] = upper_triangles
    gradients = residuals @ features - ridge * prior_deviation
    steps = np.linalg.solve(hessians + np.diag(ridge), gradients[..., None])[..., 0]
    return np.asarray(steps, dtype=features.dtype)
