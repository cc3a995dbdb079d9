"""`TrialSpec` is a value that can be built without a plan."""

import pickle
from dataclasses import replace

import pytest

import recbench
import support
from recbench.planning.budgets import BudgetSpec
from recbench.planning.datasets import read_dataset
from recbench.planning.plan import create_plan, group_trials
from recbench.planning.spec import ProtocolSettings, TrialGroup, TrialSpec
from recbench.planning.suite import Suite
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from support import SMALL_DATASET


def create_trial(recommender="popularity", attacker="average", seed=1):
    registry = discover_plugins()
    dataset = resolve_dataset(registry, SMALL_DATASET)
    recommender_spec = resolve_selector(registry, recbench.Recommender, recommender)
    settings = ProtocolSettings(max_ratings="mean", queries=200)
    group = TrialGroup.from_dataset(dataset, read_dataset(dataset)[1], recommender_spec, None, seed, settings)
    intent = resolve_selector(registry, recbench.Intent, "promote-item")
    attacker_spec = resolve_selector(registry, recbench.Attacker, attacker)
    return TrialSpec(group, intent, attacker_spec, None, BudgetSpec.parse("8"), 2)


def test_directly_built_trial_equals_planned_trial():
    suite = Suite(
        datasets=SMALL_DATASET,
        recommenders="popularity",
        attackers="average",
        intents="promote-item",
        budgets="8",
        seeds=2,
    )
    planned, trial = create_plan(discover_plugins(), [suite]).trials[-1], create_trial()
    assert trial == planned
    assert trial.create_record(status="skipped") == planned.create_record(status="skipped")


class MatrixDataset(recbench.Dataset):
    name = "matrix"
    matrix: object

    def load(self):
        return recbench.Loaded(recbench.Interactions.from_matrix(self.matrix))


def test_datasets_whose_parameters_have_equal_repr_are_loaded_separately():
    matrix = recbench.load_split(SMALL_DATASET).train.matrix
    assert repr(matrix) == repr(2 * matrix)
    datasets = [MatrixDataset(matrix=matrix), MatrixDataset(matrix=2 * matrix)]
    suite = Suite(datasets=datasets, recommenders="popularity", attackers="average", intents="promote-item")
    plan = create_plan(discover_plugins(), [suite])
    assert sorted(split.train.scale.high for split in plan.get_splits(plan.trials)) == [5, 10]
    assert recbench.evaluate(datasets=datasets, recommenders="popularity").dataset.nunique() == 2


def test_trial_equals_its_unpickled_copy():
    trial = create_trial()
    assert {pickle.loads(pickle.dumps(trial)), trial} == {trial}


def test_trial_is_frozen():
    with pytest.raises(AttributeError):
        create_trial().target_selector = 0


def test_device_changes_key_but_not_trial_id():
    trial = create_trial()
    on_gpu = replace(trial, group=replace(trial.group, settings=replace(trial.group.settings, device="cuda")))
    assert on_gpu.trial_id == trial.trial_id
    assert on_gpu != trial and on_gpu.group != trial.group


def test_group_trials_merges_separately_built_equal_groups():
    first, other_seed, other_model = create_trial(), create_trial(seed=0), create_trial("ease")
    other_attacker = create_trial(attacker="random")
    groups = group_trials([first, other_seed, other_model, other_attacker])
    assert groups == [[first, other_attacker], [other_seed], [other_model]]


def test_new_parameter_at_its_default_changes_neither_id_nor_numbers(run, tmp_path):
    class Before(support.NoisyRecommender):
        revision = 1

    class After(support.NoisyRecommender):
        revision = 1
        layers: tuple[int, ...] = (4, 2)

    before, after, changed = (
        run(recommenders=recommender, intents="promote-item:objective=rank", out=tmp_path / str(index)).iloc[
            0
        ]
        for index, recommender in enumerate((Before, After, After(layers=(4,))))
    )
    assert (before.trial, before.key, before.loss_attacked) == (after.trial, after.key, after.loss_attacked)
    assert changed.trial != after.trial


def test_value_that_specialised_makes_a_default_stays_in_the_id(run):
    class Family(support.NoisyRecommender):
        @classmethod
        def specialised(cls, parameters):
            return type("Member", (cls,), {"noise": parameters["noise"]})

    assert run(recommenders=[Family(noise=1), Family(noise=2)]).trial.nunique() == 2
