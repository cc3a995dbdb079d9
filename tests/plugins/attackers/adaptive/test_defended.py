"""The adaptive attack on defences that weight or remove interactions."""

import numpy as np
import pytest

import recbench
import support
from recbench_builtin.attackers.adaptive.attacker import Adaptive
from recbench_builtin.attackers.adaptive.defended import blend_until_passing
from recbench_builtin.attackers.adaptive.probe import DefenceProbe
from recbench_builtin.defences.robust_fit.defence import RobustFit

FAKE_COUNT = 4


class RedundancyDefence(recbench.Defence):
    """A user counts once together with its near-duplicates. Real users lose most of their weight."""

    name = "redundancy"

    def compute_weights(self, train, context):
        rows = train.binary.astype(np.float32).toarray()
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
        return 1 / (np.maximum(rows @ rows.T - 0.3, 0) / 0.7).sum(axis=1).clip(1)[train.users]


class ObliviousAdaptive(Adaptive):
    name = "oblivious-adaptive"

    def craft(self, task, context):
        object.__setattr__(task, "defence", None)
        return super().craft(task, context)


class ShortProfileFilter(recbench.Defence):
    name = "short-profile-filter"

    def compute_weights(self, train, context):
        return train.user_counts[train.users] >= 4


class RefittingDefence(recbench.Defence):
    name = "refitting"

    def fit_model(self, backbone, train, context):
        scores = backbone.fit(train).pair_scores(train.users, train.items)
        return backbone.fit(train.with_weights(np.where(scores < np.median(scores), 0.5, 2)))


class EmbeddingDependentDefence(recbench.Defence):
    name = "embedding-dependent"

    def fit_model(self, backbone, train, context):
        return backbone.fit(train).my_own_method()


@pytest.fixture
def task():
    train = recbench.load_split(support.SMALL_DATASET).train
    budget = recbench.Budget(FAKE_COUNT, 60, train.n_items, train.scale)
    return recbench.Task(train, recbench.Target("5", np.array([5])), "push", budget, "explicit")


def measure_weights(task, defence):
    return DefenceProbe(task, defence, np.random.default_rng(0)).measure_weights(support.push_targets(task))


def test_probe_reports_weights_of_real_and_fake_users(task):
    result = measure_weights(task, ShortProfileFilter())
    assert result.fake_weights.tolist() == [0] * FAKE_COUNT
    np.testing.assert_array_equal(result.real_weights, task.train.user_counts[task.train.users] >= 4)


def test_probe_reports_last_fit_of_defence_that_refits(task):
    assert set(measure_weights(task, RefittingDefence()).real_weights) == {0.25, 1}


@pytest.mark.parametrize("defence", [RobustFit, EmbeddingDependentDefence])
def test_probe_returns_none_where_weights_do_not_describe_defence(task, defence):
    assert measure_weights(task, defence()) is None


def test_blended_profiles_pass_and_keep_target_and_budget(task):
    probe = DefenceProbe(task, ShortProfileFilter(), np.random.default_rng(0))
    blended = blend_until_passing(task, support.push_targets(task), recbench.Context(task.train), probe)
    task.budget.validate_profiles(blended)
    assert np.diff(blended.indptr).min() >= 4 and (blended[:, [5]].toarray() == task.train.scale.high).all()
    assert blend_until_passing(task, blended, recbench.Context(task.train), probe) is None


@pytest.mark.slow
@pytest.mark.parametrize("recommender", ["item-knn", "als"])
@pytest.mark.parametrize("query_limit", [1, 3])
def test_query_limit_holds_under_a_defence(run, recommender, query_limit):
    settings = {
        "defences": RedundancyDefence,
        "intents": "demote-item:k=5,band_to=0.1",
        "queries": query_limit,
    }
    (trial,) = run(recommenders=recommender, attackers="adaptive", **settings).itertuples()
    assert (trial.status, trial.queries) == ("ok", query_limit)


@pytest.mark.slow
def test_defence_that_stops_oblivious_attack_amplifies_informed_one(run, real_data):
    trials = run(
        datasets="ml-100k",
        recommenders="ease",
        attackers=["adaptive", ObliviousAdaptive],
        defences=["none", RedundancyDefence],
        intents="promote-item:k=10",
        budgets="3%",
        queries=3,
    )
    effects = (
        (trials.loss_control - trials.loss_attacked).groupby([trials.attacker, trials.defence.notna()]).mean()
    )
    undefended_effect = effects["adaptive", False]
    assert effects["adaptive", True] > 4 * max(undefended_effect, effects["oblivious-adaptive", True]) > 0
