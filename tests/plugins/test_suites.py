"""The built-in suites."""

import itertools
from collections import defaultdict

import pytest

import recbench
from recbench.planning.suite import Suite, load_suite
from recbench.registry.discovery import discover_plugins
from support import SMALL_DATASET


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite",
    ["quick", "basic", "oblivious", "ancf-paper", "standard", "extended", "audit", "ratings", "arlib"],
)
def test_built_in_suite_has_valid_selectors(suite):
    assert recbench.plan(suite, datasets=SMALL_DATASET, targets=1, seeds=1).to_run.sum()


@pytest.mark.slow
def test_default_suite_is_quick_and_axis_override_selects_basic():
    assert recbench.plan(seeds=1).equals(recbench.plan("quick", seeds=1))
    dataset_plan = recbench.plan(datasets=SMALL_DATASET)
    assert dataset_plan.equals(recbench.plan("basic", datasets=SMALL_DATASET))
    assert not dataset_plan.equals(recbench.plan("quick", datasets=SMALL_DATASET))


@pytest.mark.slow
def test_ancf_paper_suite_runs_with_reduced_epochs():
    (suite,) = load_suite(Suite, discover_plugins(()), "ancf-paper", {})
    shortened_selectors = []
    for selector in suite.recommenders[1:]:
        shortened = (
            selector.replace("history_epochs=1500", "history_epochs=2")
            .replace("epochs=1500", "epochs=3,mf_epochs=4")
            .replace("epochs=500", "epochs=4")
        )
        shortened_selectors.append(
            shortened.replace("adv_epochs=1000", "adv_epochs=3")
            + ",dim=8"
            + ",adv_epochs=2" * (shortened.startswith("ancf"))
        )
    table = recbench.evaluate(
        SMALL_DATASET, shortened_selectors, suite="ancf-paper", device="cpu", negatives=20
    )
    assert list(table.status) == ["ok"] * 13
    assert list(table.epochs_averaged) == [4] + [3] * 12


def load_standard_parts(**overrides):
    return load_suite(Suite, discover_plugins(()), "standard", overrides)


def test_standard_suite_has_one_ranking_model_of_each_name_for_a_dataset():
    selectors = defaultdict(set)
    for part in load_standard_parts(intents=["promote-item", "remove-top-item", "degrade-accuracy"]):
        for dataset, selector in itertools.product(part.datasets, part.recommenders):
            selectors[dataset, selector.partition(":")[0]].add(selector)
    assert {len(variants) for variants in selectors.values()} == {1}


def test_dataset_or_intent_that_parts_name_selects_those_parts():
    parts = load_standard_parts()
    expected = [part.recommenders for part in parts if part.datasets == ["lastfm-seq"]]
    assert [part.recommenders for part in load_standard_parts(datasets="lastfm-seq")] == expected
    (part,) = load_standard_parts(datasets="lastfm-seq", intents="demote-item")
    assert (part.recommenders, part.intents) == (expected[0], ["demote-item"])
    mixed = load_standard_parts(datasets=["lastfm-seq", "filmtrust"])
    assert [len(part.datasets) for part in mixed] == [1 + (part.datasets == ["lastfm-seq"]) for part in parts]
    assert len(load_standard_parts(intents="demote-item:k=10")) == len(
        load_standard_parts(intents="demote-item")
    )
    with pytest.raises(recbench.InputError, match="No part of the suite combines amazon-beauty"):
        load_standard_parts(datasets=["amazon-beauty", "ml-100k"], intents="demote-item")
