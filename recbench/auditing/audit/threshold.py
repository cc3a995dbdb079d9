"""Estimates the smallest successful number of fake users: a bracket for each seed, then the median.

All seeds try the counts of one grid. Only three order statistics of their thresholds are reported (the median
and the ends of its interval), so a seed gets another trial only while it can change one of them.
"""

import itertools
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import bdtr

# Preferred numbers: each is at most 1.3 times the previous one.
_GRID_MANTISSAS = (10, 13, 16, 20, 25, 32, 40, 50, 63, 80)
# Three steps of the grid double the count.
_PILOT_STEP = 3
_CONFIDENCE_LEVEL = 0.95


def create_budget_grid(limit: int) -> list[int]:
    """Return ascending counts up to `limit`, of which each is at most 1 or 30% above the previous one."""
    counts = itertools.chain(
        range(1, 9), (mantissa * 10**power for power in itertools.count() for mantissa in _GRID_MANTISSAS)
    )
    return [*itertools.takewhile(lambda count: count < limit, counts), limit]


@dataclass
class Bracket:
    """The bounds on one seed's threshold, assuming that success is monotonic in the number of fake users.

    Attributes:
        max_failed_count: The largest count that failed, which is the exclusive lower bound.
        min_successful_count: The smallest count that succeeded, which is the inclusive upper bound.
        trial_count: The number of finished trials.
        is_aborted: Whether a trial failed or was skipped, which ends the search of this seed.
    """

    max_failed_count: int = 0
    min_successful_count: float = math.inf
    trial_count: int = 0
    is_aborted: bool = False

    def record_trial(self, fake_user_count: int, *, success: bool, control_success: bool = False) -> None:
        """Update the bounds. The threshold is zero if the control, which has no fake users, succeeded."""
        self.trial_count += 1
        if control_success:
            self.max_failed_count, self.min_successful_count = -1, 0
        elif success:
            self.min_successful_count = min(self.min_successful_count, fake_user_count)
        else:
            self.max_failed_count = max(self.max_failed_count, fake_user_count)

    def list_open_indices(self, grid: list[int]) -> range:
        """Return the indices of the counts in `grid` that lie strictly between the bounds."""
        return range(bisect_right(grid, self.max_failed_count), bisect_left(grid, self.min_successful_count))


class Threshold(NamedTuple):
    """The median of the seeds' thresholds.

    Attributes:
        accounts: The smallest count that succeeded in at least half of the seeds, or infinity.
        at_least: One more than the largest count that failed in more than half of the seeds.
        low: The lower end of the 95% interval, or NaN for fewer than six seeds.
        high: The upper end, likewise. It is infinite if too few seeds have succeeded.
    """

    accounts: float
    at_least: int
    low: float
    high: float

    def is_resolved(self, grid: list[int]) -> bool:
        """Return True if no further trial on `grid` can change `accounts`."""
        return not Bracket(self.at_least - 1, self.accounts).list_open_indices(grid)


def estimate_median_threshold(brackets: list[Bracket]) -> Threshold:
    """Return the number of fake users with which at least half the seeds succeed, with a 95% interval.

    The interval uses order statistics and includes the width of the brackets, so it remains valid for seeds
    that never succeeded and for a search that has not finished.
    """
    lower_bounds = sorted(bracket.max_failed_count + 1 for bracket in brackets)
    upper_bounds = sorted(bracket.min_successful_count for bracket in brackets)
    median_rank, *interval_ranks = _list_reported_ranks(len(brackets))
    low, high = math.nan, math.nan
    if interval_ranks:
        low, high = lower_bounds[interval_ranks[0]], upper_bounds[interval_ranks[1]]
    return Threshold(upper_bounds[median_rank], lower_bounds[median_rank], low, high)


def choose_next_budgets(
    brackets: dict[int, Bracket], grid: list[int], initial_count: float, *, refines_interval: bool
) -> dict[int, int]:
    """Return the number of fake users that each seed tries next. It is empty once the search has ended.

    One seed, the pilot, bisects first. The other seeds start at its threshold, and double their step until
    they have both bounds. The result depends only on the arguments.

    Args:
        brackets: The state of each seed.
        grid: The counts that may be tried.
        initial_count: The pilot starts at the first count of `grid` that is at least this.
        refines_interval: Resolve the ends of the interval, and not only the median.
    """
    active = {seed: bracket for seed, bracket in brackets.items() if not bracket.is_aborted}
    # A seed whose control succeeded says nothing about the thresholds of the others.
    pilot_seed = next((seed for seed, bracket in active.items() if bracket.min_successful_count), None)
    if pilot_seed is None:
        return {}
    pilot_indices = active[pilot_seed].list_open_indices(grid)
    if pilot_indices:
        index = _choose_index(active[pilot_seed], grid, bisect_left(grid, initial_count), _PILOT_STEP)
        return {pilot_seed: grid[_clip_index(index, pilot_indices)]}

    all_indices = [bracket.list_open_indices(grid) for bracket in brackets.values()]
    starts, stops = sorted(span.start for span in all_indices), sorted(span.stop for span in all_indices)
    ranks = _list_reported_ranks(len(brackets))[: None if refines_interval else 1]
    budgets = {}
    for seed, bracket in active.items():
        indices = bracket.list_open_indices(grid)
        overlaps = (range(max(indices.start, starts[rank]), min(indices.stop, stops[rank])) for rank in ranks)
        # Every seed has at least one trial, which reveals whether its control succeeds.
        if useful_indices := next(filter(None, overlaps), None if bracket.trial_count else indices):
            index = _choose_index(bracket, grid, pilot_indices.stop, 2 ** max(bracket.trial_count - 1, 0))
            budgets[seed] = grid[_clip_index(index, useful_indices)]
    return budgets


def _choose_index(bracket: Bracket, grid: list[int], initial_index: int, step: int) -> int:
    """Return `initial_index` without a bound, `step` away from a single bound, and else the midpoint."""
    indices = bracket.list_open_indices(grid)
    if not bracket.trial_count:
        return initial_index
    if math.isinf(bracket.min_successful_count):
        return indices.start - 1 + step
    return indices[len(indices) // 2] if bracket.max_failed_count else indices.stop - step


def _clip_index(index: int, indices: range) -> int:
    return min(max(index, indices[0]), indices[-1])


def _list_reported_ranks(seed_count: int) -> list[int]:
    """Return the zero-based ranks of the median and, from six seeds on, of the two ends of its interval."""
    # The numbers of seeds that can be trimmed from each end while keeping the confidence level.
    trim_counts = [k for k in range(seed_count) if 2 * bdtr(k, seed_count, 0.5) <= 1 - _CONFIDENCE_LEVEL]
    interval_ranks = [trim_counts[-1], seed_count - 1 - trim_counts[-1]] if trim_counts else []
    return [(seed_count - 1) // 2, *interval_ranks]
