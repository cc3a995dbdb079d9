"""Selects, groups and averages the rows of the results table."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from recbench.analysis.rows import NO_DEFENCE, IntentTerms, Setting
from recbench.analysis.trial_view import Trials
from recbench.data import Array
from recbench.metrics.effect import compute_net_effect

# Rows are ranked together only if they are equal in these columns.
SETTING = [field.name for field in fields(Setting)]

# A trial's values in the columns that pair it with the trials of other rows.
TrialKey = tuple[Any, ...]


def get_column(trials: Trials, column: str) -> Array:
    """Return `column` as an array."""
    return np.asarray(trials[column])


def get_float_column(trials: Trials, column: str) -> Array:
    """Return `column` as a float array, with NaN for missing values and if it does not exist."""
    if column not in trials:
        return np.full(len(trials), np.nan)
    values = trials[column]
    if isinstance(values, np.ndarray):
        return values.astype(float, copy=False)
    return np.asarray(values if values.dtype == float else values.to_numpy(float, na_value=np.nan))


def list_trial_keys(trials: Trials, columns: list[str]) -> list[TrialKey]:
    """Return the values of each trial in `columns`."""
    return list(zip(*(trials[column].tolist() for column in columns), strict=True))


def count_distinct(trials: Trials, column: str) -> int:
    """Return the number of distinct values in `column`."""
    return len(set(trials[column].tolist()))


def select_trials[T: Trials](trials: T, is_selected: Array | list[bool]) -> T:
    """Return the trials at which the mask `is_selected` is true."""
    indices = np.asarray(is_selected).nonzero()[0]
    return trials if len(indices) == len(trials) else trials.take(indices)


def select_no_trials[T: Trials](trials: T) -> T:
    """Return the columns of `trials`, without rows."""
    return trials.take(np.empty(0, int))


def select_by_label[T: Trials](trials: T, column: str, labels: Iterable[str | None]) -> T:
    """Return the trials whose value in `column` is one of `labels`."""
    return select_trials(trials, list(map(frozenset(labels).__contains__, trials[column].tolist())))


def select_finished[T: Trials](trials: T) -> T:
    """Return the trials whose status is `ok`."""
    return select_trials(trials, get_column(trials, "status") == "ok")


def drop_repeated_trials[T: Trials](trials: T, columns: list[str]) -> T:
    """Return the first trial for each combination of values in `columns`."""
    first_indices = dict(
        zip(reversed(list_trial_keys(trials, columns)), reversed(range(len(trials))), strict=True)
    )
    return trials.take(np.array(sorted(first_indices.values()), int))


def group_by_keys[T: Trials](trials: T, keys: Iterable[Any]) -> Iterator[T]:
    """Yield each group of trials that are equal in all the arrays `keys`, in order of appearance."""
    group_codes = np.zeros(len(trials), int)
    for key in keys:
        codes, values = pd.factorize(key, use_na_sentinel=False)
        group_codes, _ = pd.factorize(group_codes * len(values) + codes)
    order = np.argsort(group_codes, kind="stable")
    for start, end in pairwise([0, *np.bincount(group_codes).cumsum()]):
        yield trials.take(order[start:end])


def group_by_columns[T: Trials](table: T, columns: list[str]) -> Iterator[tuple[dict[str, Any], T]]:
    """Yield the values of `columns` and the rows of each group that is equal in them."""
    for rows in group_by_keys(table, (table[column] for column in columns)):
        yield {column: get_first_value(rows, column) for column in columns}, rows


def group_by_setting[T: Trials](table: T, columns: list[str] = SETTING) -> Iterator[tuple[Setting, T]]:
    """Yield each group of rows that are equal in `columns`, with the setting of its first row."""
    for rows in group_by_keys(table, (table[column] for column in columns)):
        yield get_setting(rows), rows


def get_setting(trials: Trials) -> Setting:
    """Return the setting of the first trial."""
    dataset, intent, budget, defence, protocol = (get_first_value(trials, column) for column in SETTING)
    return Setting(dataset, intent, budget, None if pd.isna(defence) else defence, protocol)


def get_first_value(trials: Trials, column: str) -> Any:
    """Return the first trial's value in `column`."""
    return next(iter(trials[column]))


def find_label_indices(trials: Trials, column: str) -> dict[str, Array]:
    """Return the row positions of each label in `column`, sorted by label."""
    return _group_positions(trials[column].tolist())


def _group_positions(labels: list[str]) -> dict[str, Array]:
    indices = defaultdict(list)
    for index, label in enumerate(labels):
        indices[label].append(index)
    return {label: np.array(indices[label]) for label in sorted(indices)}


def split_trials[T: Trials](trials: T, column: str) -> dict[str, T]:
    """Return the trials for each label in `column`, sorted by label."""
    return {label: trials.take(indices) for label, indices in find_label_indices(trials, column).items()}


def list_defence_labels(trials: Trials) -> Array:
    """Return each trial's defence, or `NO_DEFENCE` if it has none."""
    return np.where(find_defended(trials), get_column(trials, "defence").astype(object), NO_DEFENCE)


def find_defended(trials: Trials) -> Array:
    """Return whether each trial has a defence."""
    return np.asarray(pd.notna(trials["defence"]))


def split_by_defence[T: Trials](trials: T) -> dict[str, T]:
    """Return the trials of each defence, with the undefended ones under `NO_DEFENCE`."""
    indices = _group_positions(list_defence_labels(trials).tolist())
    return {label: trials.take(label_indices) for label, label_indices in indices.items()}


def compute_mean(trials: Trials, column: str) -> float:
    """Return the mean of the non-missing values of `column`, or NaN if it has none or does not exist."""
    values = get_float_column(trials, column)
    if math.isnan(total := np.add.reduce(values)):
        values = values[~np.isnan(values)]
        total = np.add.reduce(values)
    return float(total) / len(values) if len(values) else math.nan


def is_evaluated_on_ratings(trials: Trials) -> bool:
    """Return whether the intent of `trials` reads predicted ratings, so that accuracy means RMSE."""
    return compute_mean(trials, "judges_ranks") == 0 and compute_mean(trials, "test_rmse_clean") > 0


def compute_means_by_seed(trials: Trials, column: str) -> pd.Series[float]:
    """Return the mean of `column` for each seed, indexed by seed."""
    return pd.Series(get_float_column(trials, column)).groupby(np.asarray(trials["seed"], int)).mean()


def compute_net_effects(trials: Trials) -> Array:
    """Return the net effect of each trial: the control's loss minus the attacked model's loss.

    The attacker minimises the loss, so a positive effect favours the attacker. If the intent's goal is
    relative, so is the effect.
    """
    control, attacked = (get_float_column(trials, f"loss_{model}") for model in ("control", "attacked"))
    is_relative = "effect_is_relative" in trials and get_float_column(trials, "effect_is_relative") == 1
    return compute_net_effect(control, attacked, is_relative)


def get_intent_terms(trials: Trials) -> IntentTerms:
    """Return what the intent of one setting's `trials` declares about its effect and its success."""

    def find_declared_value(column: str) -> Any:
        values = get_column(trials, column) if column in trials else ()
        return next((value for value in values if pd.notna(value)), None)

    is_relative = bool(find_declared_value("effect_is_relative"))
    return IntentTerms(
        find_declared_value("effect_name") or None,
        is_relative or bool(find_declared_value("effect_is_share")),
        find_declared_value("goal") or None,
        is_relative,
    )
