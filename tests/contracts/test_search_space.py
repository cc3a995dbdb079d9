"""Declared search spaces, and their validation."""

import math
import re
from typing import Annotated

import pytest
from pydantic import Field

from recbench import InputError, Range, Recommender
from recbench.contracts.recommender import validate_search_space
from recbench.registry.discovery import discover_plugins


class Tunable(Recommender):
    name = "tunable"

    dim: Annotated[int, Field(gt=0)] = 4
    reg: Annotated[float, Field(gt=0)] = 1.0
    loss: str | None = None


def create_model(search_space):
    return type("Variant", (Tunable,), {"search_space": search_space})()


def test_valid_search_space_is_accepted_and_is_not_a_parameter():
    model = create_model({"dim": Range(1, 8), "reg": Range(0.1, 10, log=True), "loss": ["hinge", None]})
    validate_search_space(model)
    assert model.get_parameters().keys() == {"dim", "reg", "loss"}


@pytest.mark.parametrize(
    ("search_space", "message"),
    [
        ({"dims": [1, 2]}, "Did you mean 'dim'"),
        ({"dim": Range(0, 8)}, "dim=0"),
        ({"dim": Range(1.0, 8.0)}, "fractional part"),
        ({"reg": [1.0, -1.0]}, "reg=-1"),
        ({"reg": (0.1, 10.0)}, "Use a recbench.Range"),
        ({"reg": [[1.0]]}, "Use a recbench.Range"),
        ({"reg": []}, "at least one choice"),
        ({"reg": [1.0, 1.0]}, "only once"),
        (["reg"], "must be a dict"),
    ],
)
def test_invalid_search_space_raises(search_space, message):
    with pytest.raises(InputError, match=message):
        validate_search_space(create_model(search_space))


@pytest.mark.parametrize(
    ("low", "high", "log"), [(2, 1, False), (1, 1, False), (1, math.inf, False), (0, 1, True)]
)
def test_invalid_range_raises(low, high, log):
    with pytest.raises(InputError, match="needs"):
        Range(low, high, log=log)


@pytest.mark.slow
def test_builtin_search_spaces_hold_valid_values():
    plugins = [entry.load() for entry in discover_plugins().list_entries("recommender")]
    models = [
        plugin() for plugin in plugins if re.match(r"recbench_builtin(?!.*adapters)", plugin.__module__)
    ]
    assert [model.name for model in models if not model.search_space] == ["popularity"]
    for model in models:
        validate_search_space(model)
