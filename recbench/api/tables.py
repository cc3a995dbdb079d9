"""The table for a paper."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from recbench.analysis.metric_table import build_metric_table
from recbench.analysis.paired_comparison import resolve_reference
from recbench.analysis.results import get_plugin_name
from recbench.api.stored import load_trials
from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec
from recbench.registry.discovery import PluginFiles


def table(
    source: str | Path | pd.DataFrame,
    *,
    metric: str | None = None,
    against: str | None = None,
    budgets: str | Sequence[str] = (),
    datasets: str | Sequence[str] = (),
    intents: str | Sequence[str] = (),
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Tabulate one metric for every recommender, defence and attacker, with paired tests over seeds.

    Args:
        source: A results directory, a published directory, or a table from `run` or `results`.
        metric: Any metric that the intent records, or `success`, `effect` or `loss`. The default is the one
            that the intent names as its effect, or else `loss`.
        against: An attacker, a recommender, a defence or `none` to test against, in place of the control.
        budgets: The budgets to average over. The default is all.
        datasets: The labels or names of the datasets to include. The default is all.
        intents: The labels or names of the intents to include. The default is all.
        plugins: Plugin files, whose revisions are compared with the records'.

    Returns:
        A row for each cell, with its mean `value`, the `control`, the clean `ndcg@10` and `rmse`, and the
        tested `difference` with `low`, `high`, `p` and `p_holm`. Shares are fractions. Holm's correction
        applies within one dataset, intent, protocol and kind of budget. Incomplete cells are not tested.

    Raises:
        InputError: `source` has no finished trials, or an argument names something that they lack.
    """
    trials = load_trials(source, plugins)
    trials = select_trials(trials, "dataset", to_list(datasets))
    trials = select_trials(trials, "intent", to_list(intents))
    trials = select_trials(trials, "budget", [str(BudgetSpec.parse(text)) for text in to_list(budgets)])
    reference = None if against is None else resolve_reference(trials, None, against)
    return build_metric_table(trials, metric, reference)


def to_list(values: str | Sequence[str]) -> list[str]:
    """Return one value or a sequence of values as a list of strings."""
    return list(map(str, values)) if pd.api.types.is_list_like(values) else [str(values)]


def select_trials(trials: pd.DataFrame, column: str, names: list[str]) -> pd.DataFrame:
    """Return the trials whose `column` has one of `names` as its label, or else as its plugin's name."""
    labels, selected_labels = list(trials[column].unique()), []
    for name in names:
        matches = [name] if name in labels else [label for label in labels if get_plugin_name(label) == name]
        if not matches:
            raise InputError(f"No trial has {column}={name}. Choose from: {', '.join(labels)}.")
        selected_labels += matches
    return trials[trials[column].isin(selected_labels)] if names else trials
