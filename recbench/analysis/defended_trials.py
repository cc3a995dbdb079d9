"""Selects and groups the trials on which defences are compared."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from recbench.analysis.budget_grids import split_budget_grids
from recbench.analysis.cost import choose_grid
from recbench.analysis.marks import Victims
from recbench.analysis.rows import NO_DEFENCE, Completeness, Setting, group_rows
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    find_defended,
    get_column,
    get_float_column,
    group_by_setting,
    list_trial_keys,
    select_finished,
    select_trials,
    split_by_defence,
    split_trials,
)
from recbench.errors import InputError

NO_AWARE_ATTACK = "no attack knows the defence"


@dataclass(frozen=True)
class DefenceSweep:
    """The trials of one recommender with each of its defences, at all budgets of one unit.

    Attributes:
        setting: Its `budget` lists `grid`, and its `defence` is None.
        grid: The budgets that effects are averaged over, in ascending order.
        systems: The trials and marks of each defence, and those of the recommender under `NO_DEFENCE`.
    """

    setting: Setting
    recommender: str
    grid: list[str]
    systems: Victims[TrialView]


def has_defended_trials(trials: Trials) -> bool:
    """Return whether any trial has a defence and was not skipped."""
    return bool((find_defended(trials) & (get_column(trials, "status") != "skipped")).any())


def validate_defended_trials(trials: Trials) -> None:
    """Raise InputError unless `has_defended_trials`."""
    if has_defended_trials(trials):
        return
    if len(reasons := get_column(trials, "reason")[find_defended(trials)]):
        raise InputError(f"Every trial with a defence was skipped. The first reason: {reasons[0]}")
    raise InputError("No trial has a defence. Run some with --defence NAME --defence none.")


def select_defence_trials[T: Trials](trials: T) -> T:
    """Return the defended trials of one dataset, intent and protocol, and their undefended counterparts."""
    is_defended = find_defended(trials)
    is_selected = is_defended.copy()
    # A slot's target can depend on the defence, and one target can be both drawn and requested by id.
    for column in filter(trials.__contains__, ("slot", "target")):
        keys = list_trial_keys(trials, ["attacker", "recommender", "budget", "seed", column])
        defended_keys = set(compress(keys, is_defended))
        is_selected |= np.array([key in defended_keys for key in keys], bool) & pd.notna(
            get_column(trials, column)
        )
    return select_trials(trials, is_selected)


def group_defence_sweeps(results: Trials) -> Iterator[list[DefenceSweep]]:
    """Yield the sweeps of each table: those with the same dataset, intent, protocol and grid.

    A recommender and defence whose trials were all skipped is left out.
    """
    for trials in filter(has_defended_trials, split_budget_grids(create_view(results))):
        sweeps = []
        for recommender, group in split_trials(select_defence_trials(trials), "recommender").items():
            applicable = {
                name: part
                for name, part in split_by_defence(group).items()
                if (part["status"] != "skipped").any()
            }
            if applicable:
                systems = Victims.from_groups(applicable)
                grid = choose_grid(systems)
                setting, _ = next(group_by_setting(group, ["protocol"]))
                setting = replace(setting, budget=", ".join(grid), defence=None)
                sweeps.append(DefenceSweep(setting, recommender, grid, systems))
        yield from group_rows(sweeps, lambda sweep: sweep.setting).values()


def list_aware_attackers(trials: Trials) -> set[str]:
    """Return the attackers that knew the defence in any of their finished `trials`."""
    finished = select_finished(trials)
    return set(get_column(finished, "attacker")[get_float_column(finished, "knows_defence") == 1])


def require_aware_attack(completeness: Completeness, defence: str, is_aware: bool) -> Completeness:
    """Return `completeness`, with a further mismatch if a defence met no attack that knows it."""
    if is_aware or defence == NO_DEFENCE or not completeness.coverage > 0:
        return completeness
    return replace(completeness, mismatch="; ".join(filter(None, [completeness.mismatch, NO_AWARE_ATTACK])))
