"""Profile lengths with and without a rating budget."""

import numpy as np
import pytest

import recbench
from recbench import Budget, Context, Target, Task
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector

TRAIN = recbench.load_split("synthetic:users=200,items=150,ratings=5000").train
MEAN_LENGTH = len(TRAIN) // TRAIN.n_users


def craft_lengths(selector, max_ratings=None):
    budget = Budget(20, max_ratings and 20 * max_ratings, TRAIN.n_items, TRAIN.scale)
    task = Task(TRAIN, Target("t", [TRAIN.by_popularity[60]]), "push", budget, "implicit")
    attacker = resolve_selector(discover_plugins(), recbench.Attacker, selector).build()
    return np.diff(budget.validate_profiles(attacker.craft(task, Context(TRAIN))).matrix.indptr)


@pytest.mark.parametrize(
    "selector", ["clone", "organic", "revadv:steps=0", "aush:steps=0", "leg-up:rounds=0", "pga:steps=10"]
)
def test_variable_length_profiles_are_not_truncated_without_rating_budget(selector):
    assert craft_lengths(selector).max() > 1.5 * MEAN_LENGTH


def test_length_parameter_applies_within_rating_budget():
    assert set(craft_lengths("rapu-r")) == {MEAN_LENGTH}
    assert set(craft_lengths("rapu-r:length=60")) == {60}
    assert set(craft_lengths("rapu-r:length=60", max_ratings=40)) == {40}
    assert set(craft_lengths("rapu-r:length=5", max_ratings=40)) == {5}
