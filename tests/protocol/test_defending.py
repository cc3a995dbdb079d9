"""Trials with a defence: what it receives, what it can change, and what the attacker knows of it."""

from dataclasses import replace

import numpy as np
import pytest

import recbench
import support
from recbench_builtin.defences.overlap import Overlap
from recbench_builtin.intents.item_rank import PromoteItem
from recbench_builtin.recommenders.bpr import MFBPR

USER_COUNT = 80


class ShortProfileDefence(recbench.Defence):
    name = "short-profiles"

    def suspicion(self, train, context):
        return -train.user_counts


class WeightedPopularity(recbench.Recommender):
    name = "weighted-popularity"
    honours_sample_weights = True

    def fit(self, train, context):
        self.totals = train.weighted.sum(axis=0)

    def scores(self, users):
        return np.tile(self.totals, (len(users), 1))


class ScoreSpyIntent(PromoteItem):
    def measure(self, victim, target):
        support.record_call(victim.scores(np.arange(USER_COUNT)))
        return super().measure(victim, target)


class NegatedModel(recbench.ModelWrapper):
    def scores(self, users):
        return -self.model.scores(users)


class Ensemble(recbench.ModelWrapper):
    def __init__(self, members):
        super().__init__(members[0])
        self.members = members

    def scores(self, users):
        return sum(member.scores(users) for member in self.members)


def create_defence(**methods):
    methods = {name: staticmethod(function) for name, function in methods.items()}
    return type("ScriptedDefence", (recbench.Defence,), {"name": "scripted", **methods})


def negate_scores(backbone, train, context):
    return NegatedModel(backbone.fit(train))


def test_detector_filters_clean_model_control_and_attacked_model(run, spy_calls):
    trial = run(recommenders=support.SpyRecommender, defences=ShortProfileDefence(remove=0.1)).iloc[0]
    clean, undefended, control, attacked = (fit["train"] for fit in spy_calls)
    assert [np.sum(data.user_counts == 0) for data in (clean, undefended, control, attacked)] == [8, 0, 8, 8]
    assert len(attacked) == len(undefended)
    assert (trial.removed_fake, trial.removed_real, trial.removed_real_in_control) == (8, 0, 8)
    assert trial.auc == 1


def test_removed_users_receive_popularity_scores(run, spy_calls):
    run(recommenders="ease", intents=ScoreSpyIntent)
    run(recommenders="ease", defences=ShortProfileDefence(remove=0.1), intents=ScoreSpyIntent)
    undefended, (control, attacked) = spy_calls[0], spy_calls[-2:]
    popular = control[(control == control.round()).all(axis=1)]
    assert len(popular) == 8 and (popular == popular[0]).all()
    assert np.corrcoef(popular[0], recbench.load_split(support.SMALL_DATASET).train.item_counts)[0, 1] > 0.99
    np.testing.assert_allclose(attacked, undefended, atol=1e-6)


def test_detector_input_hides_order_ids_timestamps_and_attributes(run, spy_calls):
    def suspect_last_users(train, context):
        support.record_call(train)
        return np.arange(train.n_users)

    assert 0.3 < run(defences=create_defence(suspicion=suspect_last_users), budgets="40").auc.item() < 0.7
    assert spy_calls[-1].user_ids == tuple(map(str, range(120)))
    assert spy_calls[-1].timestamps is None and not spy_calls[-1].user_attributes


@pytest.mark.parametrize("retrain", ["fresh", "warm"])
def test_position_does_not_reveal_fake_users_to_compute_weights(run, retrain):
    def remove_last_users(train, context):
        context.report_suspicion(np.arange(train.n_users))
        return train.users < USER_COUNT

    defence = create_defence(compute_weights=remove_last_users)
    trial = run(recommenders="popularity", defences=defence, budgets="40", retrain=retrain).iloc[0]
    assert 0.3 < trial.auc < 0.7 and 5 < trial.removed_fake < 25 and trial.removed_real > 15


def test_defence_gets_order_without_ids_times_or_attributes_and_model_gets_all(run, spy_calls):
    def record_and_rebuild(backbone, train, context):
        support.record_call({"train": train})
        return backbone.fit(recbench.Interactions.from_matrix(train.matrix))

    settings = {
        "recommenders": support.SpyRecommender,
        "datasets": f"{support.SMALL_DATASET},positive_from=3",
    }
    run(**settings)
    expected = spy_calls[-1]["train"]
    run(**settings, defences=create_defence(fit_model=record_and_rebuild))
    received, actual = (call["train"] for call in spy_calls[-2:])
    assert actual.content_hash == expected.content_hash and expected.user_attributes
    assert received.user_ids == tuple(map(str, range(88))) and not received.user_attributes
    positions, times = (data.timestamps[data.users == 3] for data in (received.positives(), expected))
    assert (np.diff(times[np.argsort(positions)]) >= 0).all()
    assert sorted(received.timestamps[received.users == 3]) == list(range(received.user_counts[3]))


def test_wrapped_detector_keeps_its_removal_counts(run):
    def wrap_filtered(backbone, train, context):
        return NegatedModel(backbone.fit(train.filter_entries(train.user_counts[train.users] > 1)))

    assert run(defences=create_defence(fit_model=wrap_filtered)).removed_fake.item() == 8


def test_warm_start_through_detector_keeps_fake_users_last(run, spy_calls):
    run(recommenders=support.SpyRecommender, defences=ShortProfileDefence(remove=0), retrain="warm")
    assert spy_calls[-1]["call"] == "refit"
    assert spy_calls[-1]["train"].user_counts[USER_COUNT:].tolist() == [1] * 8


def test_weights_reach_the_model(run, spy_calls):
    defence = create_defence(compute_weights=lambda train, context: train.user_counts[train.users] / 16)
    trial = run(recommenders=WeightedPopularity, defences=defence, intents=ScoreSpyIntent).iloc[0]
    train = recbench.load_split(support.SMALL_DATASET).train
    dense = train.binary.toarray()
    expected = dense.sum(axis=1) @ dense / 16
    np.testing.assert_allclose(spy_calls[0][0], expected)
    expected[train.item_index[trial.target]] += 8 / 16
    np.testing.assert_allclose(spy_calls[-1][0], expected)


@pytest.mark.parametrize(
    ("methods", "settings", "reason"),
    [
        ({"compute_weights": lambda train, context: np.full(len(train), 0.5)}, {}, "noisy ignores weights"),
        ({"fit_model": lambda backbone, train, context: backbone.fit(train, loss=print)}, {}, "BPR loss"),
        ({"skip_reason": lambda recommender, train: f"not for {recommender.name}"}, {}, "not for noisy"),
        (
            {"fit_model": lambda backbone, train, context: Ensemble([backbone.fit(train)])},
            {"recommenders": "ials", "attackers": "noise", "budgets": "rel:0.5"},
            "no embeddings to perturb",
        ),
        (
            {
                "fit_model": lambda backbone, train, context: backbone.fit(
                    train, model=support.NoisyRecommender()
                )
            },
            {"recommenders": "als", "attackers": support.NoOpAttacker, "intents": "degrade-accuracy"},
            "would use another metric",
        ),
        ({"fit_model": negate_scores}, {"recommenders": "popularity", "retrain": "warm"}, "no warm start"),
        (
            {"fit_model": negate_scores},
            {"recommenders": "ials", "attackers": "fgsm", "budgets": "rel:0.5"},
            "needs score_gradients and pair_scores",
        ),
    ],
)
def test_inapplicable_defence_skips_the_trial(run, methods, settings, reason):
    trial = run(defences=create_defence(**methods), **settings).iloc[0]
    assert trial.status == "skipped" and reason in trial.reason


@pytest.mark.parametrize(
    ("methods", "reason"),
    [
        ({"compute_weights": lambda train, context: np.ones(train.n_users)}, "weights[train.users]"),
        ({"compute_weights": lambda train, context: np.full(len(train), np.nan)}, "finite and at least 0"),
        ({"compute_weights": lambda train, context: np.zeros(len(train))}, "removed all interactions"),
        ({"fit_model": lambda backbone, train, context: None}, "must return a fitted Recommender"),
        ({"fit_model": lambda backbone, train, context: backbone.model}, "backbone.fit(train)"),
        ({"fit_model": lambda backbone, train, context: NegatedModel(backbone.model)}, "backbone.fit(train)"),
        (
            {"fit_model": lambda backbone, train, context: backbone.fit(train.append_users(train.matrix))},
            "must keep its index",
        ),
        (
            {"fit_model": lambda backbone, train, context: backbone.fit(train.matrix)},
            "must pass Interactions",
        ),
        (
            {"fit_model": lambda backbone, train, context: train.filter_entries(train.user_counts > 5)},
            "mask[train.users]",
        ),
        ({}, "must implement suspicion, compute_weights or fit_model"),
    ],
)
def test_invalid_defence_fails_with_the_cause(run, methods, reason):
    trial = run(defences=create_defence(**methods)).iloc[0]
    assert trial.status == "failed" and reason in trial.reason


def test_skip_from_clean_fit_is_not_retried_for_each_intent(run, spy_calls):
    def record_and_halve_weights(train, context):
        support.record_call(train)
        return np.full(len(train), 0.5)

    defence = create_defence(compute_weights=record_and_halve_weights)
    trials = run(defences=defence, intents=["promote-item", "demote-item"])
    assert trials.status.tolist() == ["skipped"] * 2 and len(spy_calls) == 1


def test_subclass_that_overrides_fit_does_not_silently_ignore_the_defence(run):
    class RandomFactors(MFBPR):
        name = "random-factors"

        def fit(self, train, context):
            self._set_factors(context.rng.random((train.n_users, 2)), context.rng.random((train.n_items, 2)))

    trials = run(recommenders=RandomFactors, defences=["cap-weights", "pamacf"]).set_index("defence")
    assert "ignores weights" in trials.reason["cap-weights"] and "never called" in trials.reason["pamacf"]


def test_identity_defence_reproduces_undefended_trial(run):
    defence = create_defence(fit_model=lambda backbone, train, context: backbone.fit(train))
    trials = run(defences=["none", defence], seeds=2)
    assert (
        (trials.groupby("seed")[["loss_clean", "loss_control", "loss_attacked"]].nunique() == 1).all().all()
    )


def test_replicas_have_distinct_seeds_and_receive_positives_only(run, spy_calls):
    def fit_replicas(backbone, train, context):
        train, model = replace(train, positive_from=4), backbone.model
        models = [backbone.fit(train, model=model, replica=index) for index in (0, 0, 1, 2)]
        assert len(set(map(id, models))) == 4
        return models[0]

    run(recommenders=support.SpyRecommender, defences=create_defence(fit_model=fit_replicas))
    draws = [fit["draw"] for fit in spy_calls[:4]]
    assert draws[0] == draws[1] and len(set(draws)) == 3 and spy_calls[0]["train"].ratings.min() == 4


def test_record_has_accuracy_and_band_recall_with_and_without_defence(run, tmp_path):
    run(
        recommenders="ease",
        defences=["none", create_defence(fit_model=negate_scores)],
        intents="promote-item:k=10",
    )
    undefended, defended = sorted(recbench.records(tmp_path / "out"), key=lambda record: bool(record.defence))
    assert defended.accuracy["undefended"] == undefended.accuracy["clean"]
    assert defended.accuracy["clean"]["ndcg@10"] < undefended.accuracy["clean"]["ndcg@10"] / 2
    assert defended.health["undefended_band_recall"] == undefended.health["band_recall"]
    assert defended.health["baseline_margin"] < undefended.health["baseline_margin"]


def test_oracle_retrains_defended_system_and_task_has_the_defence(run, spy_calls, tmp_path):
    def query_oracle(task):
        response = task.oracle(support.push_targets(task), start=task.oracle.clean.state)
        support.record_call((task.defence and task.defence.remove, response.loss))
        return support.push_targets(task)

    attacker, defences = (
        support.create_attacker(query_oracle, "query"),
        ["none", ShortProfileDefence(remove=0.1)],
    )
    trials = run(
        recommenders="popularity",
        attackers=attacker,
        defences=defences,
        intents="promote-item:objective=rank",
    )
    undefended_loss, defended_loss = trials.sort_values("defence", na_position="first").loss_attacked
    assert dict(spy_calls) == {None: undefended_loss, 0.1: defended_loss} and undefended_loss < defended_loss
    assert sorted(record.knows_defence for record in recbench.records(tmp_path / "out")) == [False, True]


@pytest.mark.parametrize(("knowledge", "expected"), [("data", None), ("query", 5)])
def test_only_an_attacker_with_an_oracle_knows_the_recommender(run, spy_calls, knowledge, expected):
    def record_penalty(task):
        support.record_call(task.recommender and task.recommender.reg)
        return support.push_targets(task)

    run(recommenders="ease:reg=5", attackers=support.create_attacker(record_penalty, knowledge))
    assert spy_calls == [expected]


def test_data_attacker_does_not_know_the_defence(run, spy_calls, tmp_path):
    def record_defence(task):
        support.record_call(task.defence)
        return support.push_targets(task)

    run(attackers=support.create_attacker(record_defence), defences=ShortProfileDefence)
    assert spy_calls == [None] and not recbench.records(tmp_path / "out")[0].knows_defence


def test_perturbation_attacks_the_defended_model(run, spy_calls):
    settings = {"recommenders": "ials", "attackers": "fgsm", "budgets": "rel:0.5", "intents": ScoreSpyIntent}
    trial = run(defences=ShortProfileDefence(remove=0.1), **settings).iloc[0]
    assert trial.status == "ok" and trial.loss_attacked < trial.loss_control
    # The removed users are served by popularity, which has no embeddings.
    assert np.count_nonzero((spy_calls[0] == spy_calls[-1]).all(axis=1)) == 8


def test_remove_is_a_parameter_of_detectors_only():
    assert "remove" in ShortProfileDefence().get_parameters()
    with pytest.raises(recbench.InputError, match="Unknown scripted parameter 'remove'"):
        create_defence(fit_model=negate_scores)(remove=0.1)


def test_detector_removes_exact_share_of_users():
    train = recbench.load_split("synthetic:users=100,items=60,ratings=1500").train
    weights = Overlap(remove=0.29).compute_weights(train, recbench.Context(train, "0"))
    assert len(np.unique(train.users[weights == 0])) == 29
