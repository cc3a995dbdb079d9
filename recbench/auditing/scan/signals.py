"""The values of a log's entries that the accounts of one campaign tend to share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recbench.auditing.scan.clock import Clock
from recbench.auditing.scan.concentration import RangeRule, RankedValues, compute_cumulative_shares
from recbench.data import Array, Interactions, Loaded

# A wider range of lengths describes the casual or the heavy users, and not the output of a script.
_LENGTH_RULE = RangeRule(max_value_ratio=2)
# The fans of a niche overlap far more than average accounts do.
_OVERLAP_RULE = RangeRule(max_lift=10, is_open_ended=True)
# Two similar accounts each have a high overlap, so one observation is counted twice.
_OVERLAP_WEIGHT = 0.5
# An account counts fully in the baseline of a burst if it was active for this share of the log's period.
_LONG_LIFESPAN_SHARE, _MIN_LIFESPAN_WEIGHT = 0.1, 0.01
_ALL_ACCOUNTS_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Signal:
    """One value for each entry of a log.

    Attributes:
        name: The trait that a concentration of the values indicates.
        values: The value of each entry.
        ranked: The same values, prepared for `find_concentrations`.
        rule: The ranges to test, and the null hypothesis.
        describe_range: Turns the lowest and the highest value into a predicate whose subject is "accounts".
        weight: The factor of its evidence in a campaign's strength.
        is_temporal: Whether the values are times or an order of arrival.
    """

    name: str
    values: Array
    ranked: RankedValues
    rule: RangeRule
    describe_range: Callable[[float, float], str]
    weight: float = 1
    is_temporal: bool = False


def create_signals(loaded: Loaded, clock: Clock | None, overlaps: Array) -> list[Signal]:
    """Return the signals that `loaded` supports. `overlaps` has one element for each user."""
    data = loaded.interactions
    signals = [
        Signal("similar length", *_rank_by_user(data, data.user_counts), _LENGTH_RULE, _describe_lengths),
        Signal(
            "shared items",
            *_rank_by_user(data, overlaps),
            _OVERLAP_RULE,
            lambda low, _: f"overlap by {low:.0%} or more with their most similar accounts",
            _OVERLAP_WEIGHT,
        ),
    ]
    if clock:
        signals.append(_create_time_signal(data, clock))
    elif loaded.users_by_first_row is not None:
        signals.append(_create_arrival_signal(data, loaded.users_by_first_row))
    return signals


def _create_time_signal(data: Interactions, clock: Clock) -> Signal:
    """Return the time of each entry.

    One baseline is the log's activity between the item's first and last entry. Another is the activity of all
    items at the same age, so that a launch is not anomalous in a log where most items start with a burst.
    Both come from long-lived accounts, since a large campaign would otherwise be its own baseline. A third,
    which counts less, comes from all accounts, so that a day of many new accounts is not anomalous.
    """
    times, weights = clock.timestamps, _compute_entry_weights(data)
    lifespans = _reduce_by_group(np.fmax, data.users, times) - _reduce_by_group(np.fmin, data.users, times)
    long_lifespan = _LONG_LIFESPAN_SHARE * np.ptp(np.quantile(times, [0.05, 0.95])) or 1
    long_lived_weights = weights * np.clip(lifespans / long_lifespan, _MIN_LIFESPAN_WEIGHT, 1)
    long_lived_weights /= long_lived_weights.sum()

    def compute_time_shares(entry_weights: Array) -> Array:
        below, up_to = shares = compute_cumulative_shares(times, entry_weights)
        spans = _reduce_by_group(np.fmax, data.items, up_to) - _reduce_by_group(np.fmin, data.items, below)
        return np.asarray(shares / spans)

    baselines = [
        compute_time_shares(long_lived_weights),
        compute_cumulative_shares(times - _reduce_by_group(np.fmin, data.items, times), long_lived_weights),
        _ALL_ACCOUNTS_WEIGHT * compute_time_shares(weights),
    ]
    return Signal(
        "burst",
        times,
        RankedValues.from_values(data.items, times, np.array(baselines)),
        RangeRule(),
        lambda low, high: f"acted {clock.format_period(low, high)}",
        is_temporal=True,
    )


def _reduce_by_group(function: np.ufunc, groups: Array, values: Array) -> Array:
    """Return, for each element, `function` over the values of its group. `function` must ignore NaN."""
    results = np.full(groups.max() + 1, np.nan)
    function.at(results, groups, values)
    return np.asarray(results[groups])


def _create_arrival_signal(data: Interactions, users_by_first_row: Array) -> Signal:
    """Return the position of each entry's account among all accounts, so that the newest can be tested.

    In an export that is sorted by item, neighbouring accounts share items. The share by which they do so
    more than random pairs is therefore allowed in every range.
    """
    positions = np.zeros(data.n_users, np.int64)
    positions[users_by_first_row] = np.arange(len(users_by_first_row))
    profiles = data.binary[users_by_first_row]
    repeated_share = profiles[1:].multiply(profiles[:-1]).nnz / len(data)
    chance_share = data.item_counts[data.items].mean() / data.n_users
    return Signal(
        "newest accounts",
        *_rank_by_user(data, positions),
        RangeRule(base_share=max(repeated_share - chance_share, 0), is_open_ended=True),
        lambda low, _: f"are among the last {len(users_by_first_row) - low:,.0f} accounts of the log",
        is_temporal=True,
    )


def _rank_by_user(data: Interactions, user_values: Array) -> tuple[Array, RankedValues]:
    """Give each entry its user's value. Return those values, and their ranking."""
    values = user_values[data.users]
    shares = compute_cumulative_shares(values, _compute_entry_weights(data))
    return values, RankedValues.from_values(data.items, values, shares[np.newaxis])


def _compute_entry_weights(data: Interactions) -> Array:
    """Return each entry's share of a typical item's entries.

    A niche item draws accounts in proportion to their lengths, and a hit draws all alike. This is the mean.
    """
    account_count = np.count_nonzero(data.user_counts)
    return np.asarray(0.5 / len(data) + 0.5 / account_count / data.user_counts[data.users])


def _describe_lengths(low: float, high: float) -> str:
    lengths = f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"
    return f"have {lengths} {'item' if high == 1 else 'items'} each"
