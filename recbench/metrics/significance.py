"""Significance tests for paired differences."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtr

from recbench.data import Array
from recbench.metrics.intervals import (
    ZERO_TOLERANCE,
    Estimate,
    estimate_mean_over_seeds,
    get_simultaneous_level,
)


def run_paired_test(
    mean: float, seed_differences: Array, min_interval: Estimate | None = None, choice_count: int = 1
) -> tuple[Estimate, float]:
    """Run a two-sided paired t-test over seeds, or a sign test if the differences have zero variance.

    Args:
        mean: The mean difference over all trials, on which the interval is centred.
        seed_differences: The mean difference of each seed.
        min_interval: An interval that the result is widened to contain. The p-value is raised to match.
        choice_count: The number of comparisons from which this one was chosen by its outcome. The interval
            and the p-value get a Bonferroni correction for it, which `min_interval` must already have.

    Returns:
        The estimate with its 95% interval, and the p-value. Bounds and p-value are NaN for one seed.
    """
    seed_count = len(seed_differences)
    if seed_count < 2:
        return Estimate(mean, math.nan, math.nan), math.nan
    level = get_simultaneous_level(choice_count)
    t_interval = estimate_mean_over_seeds(seed_differences, np.arange(seed_count), level)
    low, high = mean + t_interval.low - t_interval.value, mean + t_interval.high - t_interval.value
    standard_error = float(seed_differences.std(ddof=1)) / math.sqrt(seed_count)
    if standard_error > ZERO_TOLERANCE:
        p_value = 2 * float(stdtr(seed_count - 1, -abs(mean) / standard_error))
    else:
        p_value = 2.0 ** (1 - seed_count) if abs(mean) > ZERO_TOLERANCE else 1.0
    if min_interval is not None:
        low, high = float(np.fmin(low, min_interval.low)), float(np.fmax(high, min_interval.high))
        margin_towards_zero = mean - low if mean > 0 else high - mean
        if margin_towards_zero > 0:
            p_value = max(p_value, 2 * float(ndtr(-abs(mean) / margin_towards_zero * ndtri((1 + level) / 2))))
    return Estimate(mean, low, high), min(p_value * choice_count, 1.0)


def apply_holm_correction(p_values: ArrayLike) -> Array:
    """Adjust `p_values` for multiple comparisons by Holm's (1979) method. NaN does not count as a test."""
    corrected = np.array(p_values, dtype=float)
    order = np.argsort(corrected)[: np.count_nonzero(~np.isnan(corrected))]
    corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
