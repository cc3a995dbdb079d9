"""Confidence intervals for paired differences.

The sampling unit is the seed, because the trials of one seed share their models and are not independent.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from recbench.data import Array

# Differences below this are floating-point error, or the tie-break in an intent's loss.
ZERO_TOLERANCE = 1e-7
# The smallest sample in which a two-sided sign test reaches p < 0.05.
_MIN_SEEDS_FOR_ZERO_WIDTH = 6


class Estimate(NamedTuple):
    """A point estimate and its confidence interval. `low` and `high` are NaN if there are too few seeds."""

    value: float
    low: float
    high: float


NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def get_simultaneous_level(interval_count: float) -> float:
    """Return the Bonferroni level at which `interval_count` intervals hold together with 95% confidence."""
    return 1 - 0.05 / max(interval_count, 1)


def compute_t_half_width(values: Array, level: float = 0.95) -> float:
    """Return the half-width of Student's t interval for the mean, or NaN for fewer than two values."""
    if len(values) < 2:
        return math.nan
    return float(stdtrit(len(values) - 1, (1 + level) / 2) * values.std(ddof=1) / math.sqrt(len(values)))


def compute_seed_means(values: Array, seeds: Array) -> Array:
    """Return the mean of `values` for each distinct seed, in ascending order of seed."""
    seed_indices, trial_counts = _index_seeds(seeds)
    return np.bincount(seed_indices, values) / trial_counts


def _index_seeds(seeds: Array) -> tuple[Array, Array]:
    """Return the index of each trial's seed among the sorted distinct seeds, and each seed's trial count."""
    # On the few dozen trials of a row, `np.unique` takes five times as long.
    seed_indices = np.array(sorted(set(seeds.tolist()))).searchsorted(seeds)
    return seed_indices, np.bincount(seed_indices)


def estimate_mean_over_seeds(differences: Array, seeds: Array, level: float = 0.95) -> Estimate:
    """Estimate the mean difference, with Student's t interval over the per-seed means.

    Args:
        differences: One paired difference for each trial.
        seeds: The seed of each trial.
        level: The confidence level.

    Returns:
        The estimate. Its bounds are NaN for one seed, and for fewer than six seeds with identical means.
    """
    seed_means, mean = compute_seed_means(differences, seeds), float(differences.mean())
    half_width = compute_t_half_width(seed_means, level)
    # Ranks are integers, so a few seeds can have zero variance by chance.
    if half_width < ZERO_TOLERANCE and len(seed_means) < _MIN_SEEDS_FOR_ZERO_WIDTH:
        half_width = math.nan
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_rate(outcomes: Array, seeds: Array, level: float = 0.95) -> Estimate:
    """Estimate a rate, with a Clopper-Pearson interval that holds even if a seed's trials share an outcome.

    Args:
        outcomes: Whether each trial counts towards the rate.
        seeds: The seed of each trial.
        level: The confidence level.
    """
    estimate_for_size = partial(_estimate_proportion, float(outcomes.mean()), level=level)
    return _estimate_over_seeds(estimate_for_size, outcomes, outcomes, seeds, level)


def estimate_net_rate(success: Array, control: Array, seeds: Array, level: float = 0.95) -> Estimate:
    """Estimate the success rate minus the control's success rate.

    It is the rate of trials in which only the attack succeeds, minus that in which only the control does.

    Args:
        success: Whether each trial's attacked model met the objective.
        control: Whether each trial's control model met it.
        seeds: The seed of each trial.
        level: The confidence level.

    Returns:
        The estimate. Its bounds are NaN for one seed.
    """
    net_success = success.astype(float) - control.astype(float)
    gained, lost = (int(np.count_nonzero(net_success == value)) / len(seeds) for value in (1, -1))
    if (seeds == seeds[0]).all():
        return Estimate(gained - lost, math.nan, math.nan)
    # The two events exclude each other, so their rates correlate as two cells of a multinomial do.
    correlation = -math.sqrt(gained * lost / ((1 - gained) * (1 - lost))) if gained * lost else 0.0

    def estimate_for_size(size: float) -> Estimate:
        first, second = (_estimate_proportion(rate, size, level) for rate in (gained, lost))
        value, low, high = estimate_difference(first, second, correlation)
        return Estimate(value, max(low, -1.0), min(high, 1.0))

    return _estimate_over_seeds(
        estimate_for_size, net_success, success if gained >= lost else control, seeds, level
    )


def _estimate_proportion(rate: float, size: float, level: float) -> Estimate:
    """Return the Clopper-Pearson interval of `rate` for a sample `size` that may be fractional."""
    successes, failures, tail = rate * size, (1 - rate) * size, (1 - level) / 2
    low = float(betaincinv(successes, failures + 1, tail)) if successes else 0.0
    high = float(betaincinv(successes + 1, failures, 1 - tail)) if failures else 1.0
    return Estimate(rate, low, high)


def _estimate_over_seeds(
    estimate_for_size: Callable[[float], Estimate], values: Array, outcomes: Array, seeds: Array, level: float
) -> Estimate:
    """Return the interval for one observation a seed, narrowed as far as outcomes vary within the seeds.

    A binary outcome has a variance of at most 1/4. Whatever part of that is not observed within the seeds
    is assumed to lie between them. The result is not narrowed beyond Student's t interval over the seeds.

    Args:
        estimate_for_size: Returns the estimate for a number of independent observations.
        values: Each trial's contribution to the estimate.
        outcomes: The binary outcome of each trial.
        seeds: The seed of each trial.
        level: The confidence level.
    """
    seed_indices, trial_counts = _index_seeds(seeds)
    seed_count, trial_count = len(trial_counts), len(seeds)
    widest = estimate_for_size(seed_count)
    seed_rates = np.bincount(seed_indices, outcomes) / trial_counts
    sum_of_squares = float(np.square(outcomes - seed_rates[seed_indices]).sum())
    if seed_count < 2 or not sum_of_squares:
        return widest
    between_share = max(1 - 4 * sum_of_squares / (trial_count - seed_count), 0)
    value, low, high = estimate_for_size(trial_count / (1 + (trial_count / seed_count - 1) * between_share))
    half_width = compute_t_half_width(compute_seed_means(values, seeds), level)
    low, high = min(low, value - half_width), max(high, value + half_width)
    return Estimate(value, max(low, widest.low), min(high, widest.high))


def estimate_difference(first: Estimate, second: Estimate, correlation: float = 0.0) -> Estimate:
    """Estimate `first` minus `second`, combining their intervals by the square-and-add method."""

    def combine_margins(x: float, y: float) -> float:
        return math.sqrt(max(x * x + y * y - 2 * correlation * x * y, 0))

    difference = first.value - second.value
    lower_margin = combine_margins(first.value - first.low, second.high - second.value)
    upper_margin = combine_margins(first.high - first.value, second.value - second.low)
    return Estimate(difference, difference - lower_margin, difference + upper_margin)
