"""The relative change between two means that are paired by seed."""

import math

import numpy as np
from scipy.special import stdtrit

from recbench.data import Array
from recbench.metrics.intervals import NO_ESTIMATE, ZERO_TOLERANCE, Estimate, estimate_mean_over_seeds


def estimate_relative_change(values: Array, references: Array, level: float = 0.95) -> Estimate:
    """Estimate the mean of `values` over the mean of `references`, minus 1, with Fieller's (1954) interval.

    The interval excludes zero exactly if the paired t-test at `level` rejects equal means.

    Args:
        values: One value for each seed.
        references: The reference value of the same seeds.
        level: The confidence level.

    Returns:
        The estimate. It is NaN unless the mean of `references` is positive. Its bounds are NaN unless that
        mean is significantly positive, since the interval is then unbounded.
    """
    seed_count = len(references)
    if not seed_count or not (reference_mean := float(references.mean())) > ZERO_TOLERANCE:
        return NO_ESTIMATE
    ratio = float(values.mean()) / reference_mean
    residuals = values - ratio * references
    if math.isnan(estimate_mean_over_seeds(residuals, np.arange(seed_count), level).low):
        return Estimate(ratio - 1, math.nan, math.nan)
    scale = stdtrit(seed_count - 1, (1 + level) / 2) ** 2 / seed_count
    (residual_variance, covariance), (_, reference_variance) = scale * np.cov(residuals, references)
    # The offsets of the bounds from `ratio` are the roots of a quadratic with this leading coefficient.
    leading = reference_mean**2 - reference_variance
    if leading <= 0:
        return Estimate(ratio - 1, math.nan, math.nan)
    root = math.sqrt(covariance**2 + leading * residual_variance)
    low, high = (ratio - 1 + float((offset - covariance) / leading) for offset in (-root, root))
    return Estimate(ratio - 1, low, high)
