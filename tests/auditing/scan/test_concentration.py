import itertools

import numpy as np
import pytest
from scipy.stats import binom

from recbench.auditing.scan.concentration import (
    RangeRule,
    RankedValues,
    compute_cumulative_shares,
    find_concentrations,
)


def scan_exhaustively(values, item_values, rule):
    """The best range by brute force, with SciPy's binomial likelihood."""
    total, best = len(item_values), (0, np.nan, np.nan)
    for low, high in itertools.combinations_with_replacement(np.unique(item_values), 2):
        high = np.inf if rule.is_open_ended else high
        count = ((low <= item_values) & (item_values <= high)).sum()
        allowed_share = rule.max_lift * ((low <= values) & (values <= high)).mean() + rule.base_share
        if count >= 5 and count / total > allowed_share and (not rule.max_value_ratio or high <= 2 * low):
            ratio = binom.logpmf(count, total, count / total) - binom.logpmf(count, total, allowed_share)
            best = max(best, (ratio - np.log(total), low, high))
    return best if best[0] >= 5 else (0, np.nan, np.nan)


@pytest.mark.parametrize(
    "rule",
    [RangeRule(), RangeRule(2, base_share=0.05), RangeRule(is_open_ended=True), RangeRule(max_value_ratio=2)],
    ids=["default", "base_share", "open_ended", "max_value_ratio"],
)
def test_best_range_equals_that_of_an_exhaustive_search(rule):
    rng = np.random.default_rng(0)
    items = rng.integers(1, 200, 5000)  # item 0 has no entries
    values = rng.integers(1, 1000, 5000)
    for item, count, low, high in [(1, 23, 500, 520), (2, 47, 970, 1000), (3, 9, 77, 78), (4, 30, 5, 25)]:
        items, values = np.append(items, [item] * count), np.append(values, rng.integers(low, high, count))

    shares = compute_cumulative_shares(values, np.full(len(items), 1 / len(items)))
    ranked = RankedValues.from_values(items, values, shares[np.newaxis])
    actual = find_concentrations(ranked, 200, rule)

    expected = np.array([scan_exhaustively(values, values[items == item], rule) for item in range(8)])
    assert expected[2, 0] > 20
    np.testing.assert_allclose(np.array([actual.evidence, actual.low, actual.high]).T[:8], expected)
    assert not actual.evidence[8:].any()
