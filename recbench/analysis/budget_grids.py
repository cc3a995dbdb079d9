"""Groups the trials that one table can average over."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from recbench.analysis.trial_view import Trials
from recbench.analysis.trials import group_by_keys
from recbench.data import Array
from recbench.planning.budgets import BudgetSpec


def split_budget_grids[T: Trials](results: T) -> Iterator[T]:
    """Yield the trials of each dataset, intent, protocol and unit of budget, with all their defences."""
    keys = [results[column] for column in ("dataset", "intent", "protocol")]
    return group_by_keys(results, [*keys, list_budget_units(results)])


def list_budget_units(trials: Trials) -> Array:
    """Return the name of the unit of each trial's budget."""
    codes, budgets = pd.factorize(trials["budget"])
    units = np.array([BudgetSpec.parse(text).unit.name for text in budgets], dtype=object)
    return np.asarray(units[codes])


def list_budgets(trials: Trials) -> list[str]:
    """Return the distinct budgets of `trials`, which have one unit, in ascending order."""
    return sorted(set(trials["budget"]), key=lambda text: BudgetSpec.parse(text).amount)
