"""The cost board, which ranks recommenders by their worst case over a grid of budgets."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from recbench.analysis.accuracy import summarize_clean_accuracy
from recbench.analysis.budget_grids import list_budget_units
from recbench.analysis.completeness import RequiredTrials, choose_target_column
from recbench.analysis.marks import Victims
from recbench.analysis.ranking import Candidate, rank_candidates
from recbench.analysis.rows import AttackCost, CostRow, CostUnit, CurvePoint, Setting
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    SETTING,
    count_distinct,
    get_intent_terms,
    get_setting,
    group_by_keys,
    select_by_label,
    select_finished,
    select_no_trials,
    split_trials,
)
from recbench.analysis.worst_case import WorstCase, estimate_mean_effect, find_main_attacker
from recbench.contracts.intent import DEFAULT_BUDGET_GRID
from recbench.errors import InputError
from recbench.metrics.intervals import NO_ESTIMATE, ZERO_TOLERANCE, estimate_rate, get_simultaneous_level
from recbench.planning.budgets import BudgetSpec, BudgetUnit

# The attack cost is the budget at which this share of the trials succeeds.
COST_SUCCESS_RATE = 0.5
_COST_UNITS: dict[BudgetUnit, CostUnit] = {
    BudgetUnit.PERCENT_OF_USERS: "share",
    BudgetUnit.USERS: "users",
    BudgetUnit.L2_NORM: "l2",
    BudgetUnit.RELATIVE_NORM: "rel",
}


class _Crossing(NamedTuple):
    """The budget at which a curve first reaches `COST_SUCCESS_RATE`, and whether that is its first point."""

    amount: float
    is_first_point: bool


def group_budget_sweeps[T: Trials](results: T) -> Iterator[tuple[Setting, T]]:
    """Yield each group of poisoning trials that differ in the amount of their budget, and not in its unit."""
    keys = [results[column] for column in SETTING if column != "budget"]
    for trials in group_by_keys(results, [*keys, list_budget_units(results)]):
        if BudgetSpec.parse((setting := get_setting(trials)).budget).threat == "poisoning":
            yield setting, _drop_side_budgets(trials)


def _drop_side_budgets[T: Trials](trials: T) -> T:
    """If a recommender has the default grid, drop the other budgets within it that some recommenders lack.

    A comparison of attackers at one such budget would otherwise leave the other recommenders unranked.
    """
    budget_sets = [set(group["budget"]) for group in split_trials(trials, "recommender").values()]
    if not any(budgets.issuperset(DEFAULT_BUDGET_GRID) for budgets in budget_sets):
        return trials
    kept_budgets = set.intersection(*budget_sets).union(DEFAULT_BUDGET_GRID)
    max_amount = _get_amount(DEFAULT_BUDGET_GRID[-1])
    kept_budgets |= {budget for budget in set.union(*budget_sets) if _get_amount(budget) > max_amount}
    # A recommender without any of them would lose its row.
    keeps_all_rows = all(budgets & kept_budgets for budgets in budget_sets)
    return select_by_label(trials, "budget", kept_budgets) if keeps_all_rows else trials


def build_cost_rows(results: Trials) -> list[CostRow]:
    """Return a row for each recommender in each sweep of budgets, with the most robust recommender first.

    Raises:
        InputError: No trial has a budget of fake users.
    """
    sweeps = group_budget_sweeps(create_view(results))
    rows = [row for setting, trials in sweeps for row in _build_sweep_rows(setting, trials)]
    if not rows:
        raise InputError(
            "kind=cost needs trials with a budget of fake users, such as 2%, and there are none. "
            "Use kind=robustness for perturbations."
        )
    return rows


def _build_sweep_rows(setting: Setting, trials: TrialView) -> list[CostRow]:
    victims = Victims.from_trials(trials)
    grid, required = choose_grid(victims), list_required_sweep_trials(victims)
    setting = replace(setting, budget=", ".join(grid))
    terms = get_intent_terms(trials)
    rows, candidates = {}, {}
    for name, group in victims.trials.items():
        row, candidates[name] = build_cost_row(setting, group, grid, required, victims.marks[name])
        rows[name] = replace(row, terms=terms)
    ranks = rank_candidates(candidates, required.columns, highest_first=False)
    return [replace(rows[name], rank=rank) for name, rank in ranks.items()]


def choose_grid(victims: Victims[TrialView]) -> list[str]:
    """Return the budgets that the effects on `victims` are averaged over, in ascending order."""
    pooled = TrialView.concatenate(victims.trials[name] for name in victims.pooled)
    return _trim_grid(sorted(_find_grid(pooled), key=_get_amount), select_finished(pooled))


def list_required_sweep_trials(victims: Victims[TrialView]) -> RequiredTrials:
    """Return the trials that each of `victims` needs for a rank over the budgets."""
    columns = [
        "attacker",
        "budget",
        "seed",
        choose_target_column(TrialView.concatenate(victims.trials.values())),
    ]
    return RequiredTrials.from_rows([victims.trials[name] for name in victims.pooled], columns)


def build_cost_row(
    setting: Setting, trials: TrialView, grid: list[str], required: RequiredTrials, marks: str | None
) -> tuple[CostRow, Candidate]:
    """Return the row of one recommender and defence, without a rank, and the candidate to rank it by.

    Args:
        setting: The row's setting.
        trials: The row's trials, with any status.
        grid: The result of `choose_grid`.
        required: The trials that the row needs for a rank.
        marks: The row's marks.
    """
    finished = select_finished(trials)
    worst_cases = {
        budget: WorstCase.from_trials(part) for budget, part in split_trials(finished, "budget").items()
    }
    curve = tuple(_create_point(budget, _get_amount(budget), worst_cases.get(budget)) for budget in grid)
    on_grid = [worst_cases[budget] for budget in grid if budget in worst_cases]
    # A mean over fewer budgets would not be comparable.
    effect = estimate_mean_effect(on_grid) if len(on_grid) == len(grid) else NO_ESTIMATE
    completeness = required.check_row(trials, [point.worst_attacker for point in curve])
    row = CostRow(
        setting=setting,
        rank=None,
        recommender=trials["recommender"][0],
        mean_effect=effect.value,
        effect_low=effect.low,
        effect_high=effect.high,
        cost=_estimate_cost(
            {_get_amount(budget): case for budget, case in worst_cases.items()},
            _get_amount(grid[-1]),
            _COST_UNITS[BudgetSpec.parse(grid[-1]).unit],
        ),
        worst_attacker=find_main_attacker(on_grid),
        curve=curve,
        trials=len(finished),
        seeds=count_distinct(finished, "seed"),
        accuracy=summarize_clean_accuracy(finished),
        marks=marks,
        completeness=completeness,
        terms=get_intent_terms(trials),
    )
    return row, Candidate(effect.value, on_grid, completeness.is_complete, bool(marks))


@lru_cache
def _get_amount(budget: str) -> float:
    """Return the amount of `budget`, with a percentage as a share."""
    spec = BudgetSpec.parse(budget)
    return float(spec.amount / (100 if spec.unit is BudgetUnit.PERCENT_OF_USERS else 1))


def _find_grid(trials: TrialView) -> set[str]:
    """Return the budgets of the attackers that finished at the most budgets.

    A weak attacker that was run at one further budget would otherwise lower the mean over the grid.
    """
    finished = select_finished(trials)
    budget_sets = [set(group["budget"]) for group in split_trials(finished, "attacker").values()]
    max_count = max(map(len, budget_sets), default=0)
    grid = {budget for budgets in budget_sets if len(budgets) == max_count for budget in budgets}
    return grid or set(trials["budget"])


def _trim_grid(grid: list[str], finished: TrialView) -> list[str]:
    """Drop the largest budgets of the ascending `grid` while they understate the worst case.

    An attacker may leave budget unused, so its effect at a smaller budget is a lower bound. Only an attacker
    that was run at the first two or more budgets counts, so that one further point does not shorten the grid.
    """
    trials_by_budget = split_trials(finished, "budget")
    cases = [
        WorstCase.from_trials(trials_by_budget.get(budget, select_no_trials(finished))) for budget in grid
    ]
    while any(
        case.attacker not in cases[-1].outcomes
        and all(case.attacker in smaller.outcomes for smaller in cases[:index])
        and case.estimate_net_effect().value > cases[-1].estimate_net_effect().value + ZERO_TOLERANCE
        for index, case in enumerate(cases[1:-1], start=1)
    ):
        cases.pop()
    return grid[: len(cases)]


def _create_point(budget: str, amount: float, worst_case: WorstCase[TrialView] | None) -> CurvePoint:
    if worst_case is None:
        return CurvePoint(budget, amount, None, *NO_ESTIMATE, math.nan)
    success_rate = max(float(outcomes.success.mean()) for outcomes in worst_case.outcomes.values())
    return CurvePoint(budget, amount, worst_case.attacker, *worst_case.estimate_net_effect(), success_rate)


def _estimate_cost(
    worst_cases: dict[float, WorstCase[TrialView]], max_grid_amount: float, unit: CostUnit
) -> AttackCost:
    """Return the lowest of the attackers' own costs, so that a further attacker cannot raise it.

    The bounds are the costs of the upper and lower bounds of the success rates.

    Args:
        worst_cases: One recommender's worst case for each amount of the budget.
        max_grid_amount: The largest amount of the grid. Failures above it do not show a higher cost.
        unit: The unit of the amounts.
    """
    attackers = sorted({name for worst_case in worst_cases.values() for name in worst_case.outcomes})
    level = get_simultaneous_level(len(attackers))
    # For the rate, its lower bound and its upper bound: each attacker's curve.
    rates, lows, highs = (defaultdict[str, dict[float, float]](dict) for _ in range(3))
    for amount in sorted(worst_cases):
        for name, outcomes in worst_cases[amount].outcomes.items():
            rates[name][amount], lows[name][amount], _ = estimate_rate(
                outcomes.success, outcomes.seeds, level
            )
            # Only the bound of the cheapest attacker has to hold, so this one needs no correction.
            highs[name][amount] = estimate_rate(outcomes.success, outcomes.seeds).high
    crossings = {name: _find_crossing(rates[name]) for name in attackers}
    cheapest = min(attackers, key=crossings.__getitem__, default=None)
    low = min(
        (0 if is_first else amount for amount, is_first in map(_find_crossing, highs.values())), default=0
    )
    high = min((_find_crossing(curve).amount for curve in lows.values()), default=math.inf)
    has_crossing = cheapest is not None and crossings[cheapest].amount < math.inf
    covered_amounts = [amount for amount in worst_cases if amount <= max_grid_amount]
    if cheapest is not None and has_crossing:
        covered_amounts += rates[cheapest]
    max_budget = max(covered_amounts or worst_cases, default=math.nan)
    cost = AttackCost(
        attack_cost=math.nan,
        attack_cost_low=float(low) if low <= max_budget else math.nan,
        attack_cost_high=high if high < math.inf else math.nan,
        attack_cost_relation="over" if attackers else None,
        cheapest_attacker=None,
        max_budget=max_budget,
        budget_unit=unit,
    )
    if cheapest is None or not has_crossing:
        return cost
    return replace(
        cost,
        attack_cost=crossings[cheapest].amount,
        attack_cost_relation="at most" if crossings[cheapest].is_first_point else "interpolated",
        cheapest_attacker=cheapest,
    )


def _find_crossing(rates: dict[float, float]) -> _Crossing:
    """Interpolate `rates`, by ascending amount, linearly in the logarithm of the amount."""
    previous = None
    for amount, rate in rates.items():
        if rate >= COST_SUCCESS_RATE:
            if previous is None:
                return _Crossing(amount, is_first_point=True)
            fraction = (rate - COST_SUCCESS_RATE) / (rate - rates[previous])
            return _Crossing(amount * (previous / amount) ** fraction, is_first_point=False)
        previous = amount
    return _Crossing(math.inf, is_first_point=False)
