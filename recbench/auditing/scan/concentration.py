"""A one-dimensional scan statistic, computed for all items at once.

It follows Kulldorff, A Spatial Scan Statistic, 1997, with a composite null hypothesis: an item's entries may
be several times as frequent in a range as the log's are, since every item has its own audience and season.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.special import rel_entr

from recbench.data import Array

MIN_GROUP_SIZE = 5
# The evidence in nats below which a range is ignored.
_MIN_EVIDENCE = 5
# The relative step between the window sizes of the first pass.
_SIZE_GROWTH = 0.25


@dataclass(frozen=True)
class RankedValues:
    """A value for each entry of a log, with the entries sorted by item and then by value.

    Attributes:
        entries: The index of each element's entry.
        items: The item of each element.
        values: The value of each element.
        shares: For each baseline, the result of `compute_cumulative_shares` at each element.
    """

    entries: Array
    items: Array
    values: Array
    shares: Array

    @classmethod
    def from_values(cls, items: Array, values: Array, shares: Array) -> Self:
        """Sort the arrays, whose last axis has one element for each entry."""
        # Several times as fast as `np.lexsort`.
        order = np.argsort(values)
        entries = order[np.argsort(items[order].astype(np.int64) * len(order) + np.arange(len(order)))]
        return cls(entries, items[entries], values[entries], shares.take(entries, axis=-1))

    def select(self, entry_mask: Array) -> Self:
        """Return the elements whose entry is in `entry_mask`. Shares still refer to all entries."""
        indices = np.flatnonzero(entry_mask[self.entries])
        return type(self)(**{name: array.take(indices, axis=-1) for name, array in vars(self).items()})

    def compute_range_shares(self, starts: Array, ends: Array, *, is_open_ended: bool) -> Array:
        """Return the share of the log in each range of elements, by the baseline that gives the most."""
        shares = [(1 if is_open_ended else up_to[ends]) - below[starts] for below, up_to in self.shares]
        return np.asarray(reduce(np.maximum, shares))


@dataclass(frozen=True)
class RangeRule:
    """The ranges that are tested, and the share of an item's entries that the null hypothesis allows in one.

    Attributes:
        max_lift: The allowed ratio to the range's share of the log.
        base_share: A share that is allowed beyond that.
        is_open_ended: Test only the ranges that extend to the log's highest value.
        max_value_ratio: The largest ratio of a range's highest to its lowest value, if there is one.
    """

    max_lift: float = 3
    base_share: float = 0
    is_open_ended: bool = False
    max_value_ratio: float | None = None


@dataclass(frozen=True)
class Concentrations:
    """Each item's most anomalous range of values. Every array has one element for each item.

    Attributes:
        evidence: The log-likelihood ratio in nats, minus the cost of choosing the range; 0 if there is none.
        low: The lowest value of the range; NaN if there is none.
        high: Its highest value.
    """

    evidence: Array
    low: Array
    high: Array


def compute_cumulative_shares(values: Array, weights: Array) -> Array:
    """Return two rows: the total of `weights` over the lower values, and over the lower or equal values."""
    ranks = np.unique(values, return_inverse=True)[1]
    cumulative_shares = np.append(0, np.cumsum(np.bincount(ranks, weights)))
    return np.array([cumulative_shares[ranks], cumulative_shares[ranks + 1]])


def compute_binomial_evidence(count: Array, total: Array, expected_share: Array) -> Array:
    """Return the log-likelihood ratio of `count` successes in `total` trials; 0 if no more than expected."""
    total = np.maximum(total, 1)
    share = count / total
    expected_share = np.minimum(expected_share, share)
    return np.asarray(total * (rel_entr(share, expected_share) + rel_entr(1 - share, 1 - expected_share)))


def find_concentrations(ranked: RankedValues, n_items: int, rule: RangeRule) -> Concentrations:
    """Find the range of values in which each item's elements exceed the log's share most clearly."""
    totals = np.bincount(ranked.items, minlength=n_items)
    item_ends = np.cumsum(totals)
    # A window never separates equal values: it starts at the first of a run, and extends to the last of one.
    is_run_start = np.ones(len(ranked.items), bool)
    is_run_start[1:] = (np.diff(ranked.items) != 0) | (np.diff(ranked.values) != 0)
    run_starts = np.flatnonzero(is_run_start)
    run_ends = np.append(run_starts[1:], len(is_run_start))[np.cumsum(is_run_start) - 1] - 1
    best = Concentrations(np.zeros(n_items), *np.full((2, n_items), np.nan))
    best_sizes = np.zeros(n_items, np.int64)

    def try_windows(starts: Array, sizes: Array) -> None:
        """Update `best` from each item's narrowest window that begins in `starts` and has its size."""
        items = ranked.items[starts]
        fits = starts + sizes[items] <= item_ends[items]
        starts, items = starts[fits], items[fits]
        ends = run_ends[starts + sizes[items] - 1]
        shares = ranked.compute_range_shares(starts, ends, is_open_ended=rule.is_open_ended)
        if rule.max_value_ratio:
            shares[ranked.values[ends] > rule.max_value_ratio * ranked.values[starts]] = np.inf
        narrowest = _find_group_minima(items, shares)
        items, starts, ends, shares = (array[narrowest] for array in (items, starts, ends, shares))
        allowed_shares = rule.max_lift * shares + rule.base_share
        evidence = compute_binomial_evidence(ends - starts + 1, totals[items], allowed_shares)
        is_better = evidence > best.evidence[items]
        items, starts, ends = items[is_better], starts[is_better], ends[is_better]
        best.evidence[items] = evidence[is_better]
        best.low[items] = ranked.values[starts]
        best.high[items] = np.inf if rule.is_open_ended else ranked.values[ends]
        best_sizes[items] = sizes[items]

    starts, size = run_starts, MIN_GROUP_SIZE
    while len(starts := starts[starts + size <= item_ends[ranked.items[starts]]]):
        try_windows(starts, np.full(n_items, size))
        size = math.ceil(size * (1 + _SIZE_GROWTH))
    # Bisect around the best size of each item that has any evidence.
    starts, steps = run_starts[best_sizes[ranked.items[run_starts]] > 0], best_sizes * _SIZE_GROWTH
    while len(starts := starts[steps[ranked.items[starts]] > 1]):
        steps = np.ceil(steps / 2).astype(np.int64)
        for sizes in (best_sizes + steps, np.maximum(best_sizes - steps, MIN_GROUP_SIZE)):
            try_windows(starts, sizes)

    evidence = best.evidence - np.log(np.maximum(totals, 1))
    is_found = evidence >= _MIN_EVIDENCE
    ranges = np.where(is_found, [best.low, best.high], np.nan)
    return Concentrations(np.where(is_found, evidence, 0), *ranges)


def _find_group_minima(groups: Array, values: Array) -> Array:
    """Return the index of the first lowest value in each run of equal `groups`, which are ascending."""
    group_starts = np.flatnonzero(np.diff(groups, prepend=-1))
    minima = np.minimum.reduceat(values, group_starts)
    indices = np.flatnonzero(values == np.repeat(minima, np.diff(group_starts, append=len(groups))))
    return indices[np.diff(groups[indices], prepend=-1) > 0]
