"""The search for the median threshold, on simulated seeds."""

import itertools
import math

import numpy as np
import pytest

from recbench.auditing.audit.threshold import (
    Bracket,
    choose_next_budgets,
    create_budget_grid,
    estimate_median_threshold,
)

GRID = create_budget_grid(188)


def simulate_search(thresholds, initial_count=28, aborted_seeds=()):
    """Yield the brackets after each round, for seeds that succeed from `thresholds` on."""
    brackets = {seed: Bracket() for seed in range(len(thresholds))}
    for refines_interval in (False, True):
        while budgets := choose_next_budgets(
            brackets, GRID, initial_count, refines_interval=refines_interval
        ):
            for seed, count in budgets.items():
                if seed in aborted_seeds:
                    brackets[seed].is_aborted = True
                else:
                    brackets[seed].record_trial(
                        count, success=count >= thresholds[seed], control_success=thresholds[seed] == 0
                    )
            yield list(brackets.values())


def round_up_to_grid(count):
    return next((value for value in (0, *GRID) if value >= count), math.inf)


@pytest.mark.parametrize("limit", [1, 2, 9, 188, 12_345])
def test_grid_steps_are_at_most_one_account_or_30_percent(limit):
    grid = create_budget_grid(limit)
    assert (grid[0], grid[-1]) == (1, limit)
    assert all(low < high <= max(low + 1, 1.3 * low) for low, high in itertools.pairwise(grid))


@pytest.mark.parametrize("seed_count", [1, 2, 3, 6, 15])
def test_search_finds_order_statistics_and_bounds_them_after_each_round(seed_count):
    rng = np.random.default_rng(0)
    for _ in range(40):
        thresholds = np.floor(rng.lognormal(rng.uniform(0, 6), rng.uniform(0, 1), seed_count))
        median = np.sort(thresholds)[(seed_count - 1) // 2]
        for brackets in simulate_search(thresholds):
            estimate = estimate_median_threshold(brackets)
            assert median == 0 or estimate.at_least <= median <= estimate.accounts
        assert estimate.accounts == round_up_to_grid(median) and estimate.is_resolved(GRID)
        if seed_count == 6:
            assert estimate.high == round_up_to_grid(thresholds.max())
            assert estimate.low <= thresholds.min() and round_up_to_grid(estimate.low) >= min(
                thresholds.min(), 188
            )


@pytest.mark.parametrize(("threshold", "max_trial_count"), [(1, 12), (7, 16), (28, 14), (150, 16), (999, 9)])
def test_equal_seeds_need_about_two_trials_each(threshold, max_trial_count):
    *_, brackets = simulate_search([threshold] * 6)
    assert sum(bracket.trial_count for bracket in brackets) <= max_trial_count


def test_next_seed_is_pilot_if_first_is_aborted():
    *_, brackets = simulate_search([20] * 6, aborted_seeds={0})
    estimate = estimate_median_threshold(brackets)
    assert (estimate.accounts, estimate.low, estimate.high) == (20, 1, math.inf)


@pytest.mark.parametrize("seeds", [6, 15])
def test_median_threshold_interval_has_nominal_coverage(seeds):
    draws = np.ceil(np.random.default_rng(0).lognormal(np.log(1000), 1, (2000, seeds))).astype(int)
    thresholds = [estimate_median_threshold([Bracket(count - 1, count) for count in row]) for row in draws]
    assert 0.95 <= np.mean([threshold.low <= 1000 <= threshold.high for threshold in thresholds]) <= 0.985
