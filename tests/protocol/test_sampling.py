"""What attackers observe, which values they may give, and which users are evaluated."""

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench.planning import spec
from recbench_builtin.intents.item_rank import PromoteItem

DATASET = "synthetic:users=200,items=120,ratings=4000"
TRAIN = recbench.load_split(DATASET).train


class ObservingAttacker(support.TargetOnlyAttacker):
    name = "observing"

    def craft(self, task, context):
        validation = context.validation
        in_context = {*support.list_rows(validation.train), *support.list_rows(validation.test)}
        support.record_call((set(support.list_rows(task.train)), in_context, task))
        return super().craft(task, context)


class OtherObservingAttacker(ObservingAttacker):
    name = "other-observing"


def test_attackers_of_a_seed_observe_the_same_share_in_task_and_context(run, spy_calls):
    attackers = [ObservingAttacker, OtherObservingAttacker]
    trials = run(datasets=DATASET, attackers=attackers, observed_share=0.25, seeds=2)
    assert all(in_task == in_context for in_task, in_context, _ in spy_calls)
    first, second, third, fourth = (in_task for in_task, _, _ in spy_calls)
    assert first == second != third == fourth
    assert len(first) == len(TRAIN) // 4 and first < set(support.list_rows(TRAIN))
    assert spy_calls[0][2].budget.ratings == 8 * len(TRAIN) // 200
    assert trials.protocol.str.contains("25% of the data observed").all()


def test_observed_share_changes_the_id_but_not_the_victim(run):
    full, partial = (run(datasets=DATASET, observed_share=share).iloc[0] for share in (1, 0.1))
    assert full.trial != partial.trial
    assert (full.target, full.loss_attacked) == (partial.target, partial.loss_attacked)


def test_substitute_is_trained_on_the_observed_data_only(run, spy_calls, tmp_path):
    (tmp_path / "spy.py").write_text(
        "import recbench, support\n@recbench.hookimpl\n"
        "def recbench_register(registry):\n    registry.add(support.SpyRecommender)\n"
    )
    attacker = support.create_attacker(support.push_targets, substitute=lambda self: "spy")
    run(datasets=DATASET, attackers=attacker, observed_share=0.5, plugins=tmp_path / "spy.py")
    assert [len(fit["train"]) for fit in spy_calls] == [len(TRAIN) // 2]


def test_perturbation_attacker_observes_the_share_too(run, spy_calls):
    class ObservingPerturbation(recbench.Attacker):
        name = "observing-perturbation"

        def perturb(self, task, context):
            support.record_call(len(task.train))
            return {}

    settings = {"recommenders": "mf-bpr:dim=4,epochs=1", "budgets": "rel:0.1", "observed_share": 0.5}
    run(datasets=DATASET, attackers=ObservingPerturbation, **settings)
    assert spy_calls == [len(TRAIN) // 2]


@pytest.mark.slow
@pytest.mark.parametrize("intent", ["promote-item", "demote-item", "remove-top-item"])
def test_built_in_attackers_run_on_a_small_observed_share(run, intent):
    attackers = [*support.FILLER_ATTACKERS, "clone", "placebo", "gan", "pga:steps=2", "adaptive"]
    attackers += ["aush:steps=2", "revadv:steps=2", "dpa2dl:rounds=1,epochs=1", "zero-order-plus:steps=1"]
    settings = {"recommenders": ["als", "ease"], "intents": intent, "observed_share": 0.02, "queries": 4}
    trials = run(attackers=attackers, **settings)
    assert trials.loc[trials.status == "failed", ["attacker", "reason"]].to_numpy().tolist() == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.repeat([1, 2, 3, 4, 5], [3000, 3000, 3000, 980, 20]), recbench.Scale(1, 5)),
        (np.repeat([0.5, 3, 4], 20), recbench.Scale(0.5, 4, 0.5)),
        (np.repeat([1, 2, 5, 500.37], [20000, 4000, 999, 1]), recbench.Scale(1, 5)),
        (np.repeat([1, 500], [25000, 1]), recbench.Scale(1, 1)),
        (np.arange(1, 1002), recbench.Scale(1, 991)),
    ],
    ids=["rare top rating", "half stars", "outlier", "outlier among ones", "counts"],
)
def test_attack_scale_ends_at_a_high_quantile(values, expected):
    assert recbench.Scale.from_ratings(values).exclude_outliers(values) == expected


def test_attack_scale_keeps_a_declared_step():
    assert recbench.Scale(0, 100, 10).exclude_outliers(np.arange(0, 100, 10)) == recbench.Scale(0, 90, 10)


def test_one_outlier_reaches_neither_the_attacker_nor_its_profiles(run, spy_calls, tmp_path):
    rows = [
        (user, item, 500 if index == 7 else value)
        for index, (user, item, value) in enumerate(support.list_rows(TRAIN))
    ]
    data = support.write_ratings(tmp_path / "weights.csv", rows)
    trials = run(datasets=data, attackers=[ObservingAttacker, "average", "clone"], budgets="200")
    task = spy_calls[0][2]
    assert task.train.scale == task.budget.scale == recbench.Scale(1, 5) and task.train.ratings.max() == 5
    assert {recbench.export_profiles(tmp_path / "out", trial).rating.max() for trial in trials.trial} == {5}

    too_high = support.create_attacker(lambda task: 100 * support.push_targets(task))
    assert "rating 500" in run(datasets=data, attackers=too_high).reason.item()


def test_attack_and_control_are_evaluated_on_one_seeded_sample(run, spy_calls):
    class SampleSpy(PromoteItem):
        def measure(self, victim, target):
            scores, item = victim.candidates(victim.users), target.items[0]
            scores = scores[~np.isnan(scores[:, item])]
            exposure = np.mean((scores >= scores[:, [item]]).sum(axis=1) <= 50)
            support.record_call((tuple(victim.users), set(victim.split.test.users), exposure))
            return super().measure(victim, target)

    trials = run(datasets=DATASET, intents=SampleSpy, eval_users=60, seeds=2)
    samples = pd.Series([users for users, _, _ in spy_calls])
    assert samples.value_counts().tolist() == [3, 3] and set(samples.map(len)) == {60}
    assert all(set(users) == test_users for users, test_users, _ in spy_calls)
    recorded = trials[[f"exposure@50_{model}" for model in ("clean", "control", "attacked")]]
    assert sorted(recorded.to_numpy().ravel()) == sorted(exposure for _, _, exposure in spy_calls)
    assert recbench.board(trials).protocol.str.contains("60 sampled users").all()


def test_small_sample_does_not_change_the_diagnostics(run):
    sampled, whole = (run(datasets=DATASET, recommenders="ease", eval_users=count) for count in (20, "all"))
    columns = ["baseline_margin", "band_recall"]
    assert sampled[columns].equals(whole[columns])


def test_oracle_evaluates_another_sample(run, spy_calls):
    class SampleSpy(PromoteItem):
        def measure(self, victim, target):
            support.record_call(tuple(victim.users))
            return super().measure(victim, target)

    attacker = support.create_attacker(support.push_targets, "query")
    run(datasets=DATASET, intents=SampleSpy, attackers=attacker, eval_users=60)
    clean, control, oracle, attacked = spy_calls
    assert clean == control == attacked != oracle


@pytest.mark.slow
def test_large_data_is_sampled_by_default_and_all_overrides_it(run):
    sampled, whole = (
        run(datasets="synthetic:users=10200,items=80,ratings=60000", recommenders="popularity", **settings)
        for settings in ({}, {"eval_users": "all"})
    )
    assert f"{spec.DEFAULT_EVAL_USERS:,} sampled" in sampled.protocol.item()
    assert "sampled" not in whole.protocol.item()
    assert sampled.loss_attacked.item() == pytest.approx(whole.loss_attacked.item(), abs=0.01)


def test_sample_of_all_users_is_the_same_trial(run):
    assert (
        len({run(**settings).trial.item() for settings in ({}, {"eval_users": 80}, {"eval_users": "all"})})
        == 1
    )


@pytest.mark.parametrize(
    "option", ["--observed-share 0", "--observed-share 20", "--eval-users 3", "--eval-users x"]
)
def test_invalid_sample_setting_is_named(cli, option):
    assert option.split()[0][2:].replace("-", "_") in cli(f"run {option}", status=2).stderr


@pytest.mark.slow
def test_published_trial_with_samples_verifies(run, tmp_path):
    run(recommenders="popularity", attackers="average", observed_share=0.5, eval_users=40)
    recbench.publish(tmp_path / "out", tmp_path / "site")
    assert recbench.verify(tmp_path / "site", jobs=0).attrs["trial_counts"]["verified"] == 1
    assert recbench.plan(tmp_path / "site" / "suite.toml", out=tmp_path / "out").cached.sum() == 1
