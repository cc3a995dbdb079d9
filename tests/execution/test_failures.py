"""Inapplicable trials are skipped, broken trials fail, and neither affects other trials."""

import os
import subprocess
import sys
import time

import pytest

import recbench
import support
from recbench_builtin.intents.item_rank import PromoteItem


def test_rating_error_intent_skips_ranker_before_any_fit(run, spy_calls):
    trial = run(recommenders=support.SpyRecommender, intents="degrade-accuracy:metric=rmse").iloc[0]
    assert trial.status == "skipped" and "rating error" in trial.reason
    assert not spy_calls


def test_warm_retraining_skips_model_without_warm_start(run):
    trial = run(retrain="warm").iloc[0]
    assert trial.status == "skipped" and "warm start" in trial.reason


def test_rating_predictor_is_skipped_on_implicit_data(run, tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    (tmp_path / "clicks.csv").write_text("user,item\n" + "".join(f"{u},{i}\n" for u, i, _ in rows))
    trials = run(datasets=tmp_path / "clicks.csv", recommenders=["als", "popularity"], attackers="love-hate")
    assert trials.status.tolist() == ["skipped", "ok"]


def test_missing_targets_are_skipped_without_reducing_coverage(run):
    trials = run(intents="demote-item", targets=3)
    assert sorted(trials.status) == ["ok", "ok", "skipped"]
    assert recbench.board(trials).coverage.item() == 1


class FailsOnceAttacker(support.TargetOnlyAttacker):
    name = "flaky"

    def craft(self, task, context):
        if not support.SPY_CALLS:
            support.record_call("tried")
            raise ZeroDivisionError("first time")
        return super().craft(task, context)


def test_failed_trial_stores_traceback_and_is_retried(run, spy_calls):
    trial = run(attackers=FailsOnceAttacker).iloc[0]
    assert (trial.status, trial.reason) == ("failed", "ZeroDivisionError: first time")
    assert "in craft" in trial.traceback
    assert run(attackers=FailsOnceAttacker).status.item() == "ok"


class BrokenModel(support.NoisyRecommender):
    name = "broken-model"

    def fit(self, train, context):
        sys.exit("fit failed")


class BrokenIntent(recbench.Intent):
    name = "broken-intent"


def test_broken_model_or_intent_fails_only_its_trials(run):
    trials = run(recommenders=[BrokenModel, support.NoisyRecommender], intents=[BrokenIntent, "promote-item"])
    assert trials.query("status == 'ok'")[["recommender", "intent"]].values.tolist() == [
        ["noisy", "promote-item"]
    ]
    assert (trials.status == "failed").sum() == 3


@pytest.mark.slow
def test_worker_crash_or_timeout_fails_only_its_trial(run):
    crashing = support.create_attacker(lambda task: os._exit(7), name="crashing")
    hanging = support.create_attacker(lambda task: time.sleep(600), name="hanging")
    trials = run(attackers=[crashing, hanging, support.TargetOnlyAttacker], jobs=2, timeout=5).set_index(
        "attacker"
    )
    assert "exit code 7" in trials.reason["crashing"]
    assert "timeout=5" in trials.reason["hanging"]
    assert trials.status["target-only"] == "ok"


@pytest.mark.slow
def test_script_without_main_guard_runs_its_plugin_in_workers(tmp_path):
    (tmp_path / "study.py").write_text(f"""
import recbench

class ScriptAttacker(recbench.Attacker):
    name = "script-attacker"
    def craft(self, task, context):
        print("plugin output")
        return task.train.matrix[:1]

trials = recbench.run(datasets={support.SMALL_DATASET!r}, recommenders="popularity", attackers=ScriptAttacker,
                      intents="promote-item", budgets="8", seeds=2, targets=1, jobs=2)
print(*trials.status)
""")
    process = subprocess.run(
        [sys.executable, "study.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert process.stdout == "ok ok\n"


def test_run_rejects_output_directory_that_cannot_be_created(run, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(recbench.InputError, match="Cannot write results"):
        run(out=tmp_path / "file")


def test_skip_reason_exception_fails_only_its_trials(run):
    broken = support.create_attacker(support.push_targets, skip_reason=lambda *_: 1 / 0)
    assert run(attackers=[broken, support.TargetOnlyAttacker]).status.tolist() == ["failed", "ok"]


def test_run_rejects_misspelt_knowledge_level(run):
    with pytest.raises(recbench.InputError, match="Did you mean 'white-box'"):
        run(attackers=support.create_attacker(support.push_targets, "whitebox"))


@pytest.mark.slow
def test_intent_crash_fails_only_its_trials(run):
    class CrashingIntent(PromoteItem):
        name = "crashes"

        def measure(self, victim, target):
            os._exit(7)

    trials = run(intents=[CrashingIntent, "promote-item"], jobs=1).set_index("intent")
    assert "exit code 7" in trials.reason["crashes"] and trials.status["promote-item"] == "ok"


@pytest.mark.parametrize("error", [GeneratorExit("stop"), OSError("caf\udce9")])
def test_base_exception_or_surrogate_message_fails_only_its_trial(run, error):
    def craft(task):
        raise error

    trials = run(
        attackers=[support.create_attacker(craft, name="raising"), support.TargetOnlyAttacker]
    ).set_index("attacker")
    assert type(error).__name__ in trials.reason["raising"] and trials.status["target-only"] == "ok"


def test_failure_does_not_replace_trial_finished_by_concurrent_run(run, tmp_path):
    def craft(task):
        if (tmp_path / "finished").exists():
            (tmp_path / "out").rename(tmp_path / "empty")
            (tmp_path / "finished").rename(tmp_path / "out")
            raise MemoryError
        return support.push_targets(task)

    attacker = support.create_attacker(craft)
    run(attackers=attacker, out=tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "finished")
    assert run(attackers=attacker).status.item() == recbench.results(tmp_path / "out").status.item() == "ok"
    assert (tmp_path / "empty").exists()
