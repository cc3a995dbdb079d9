"""The time estimate of `--dry-run`."""

import json
import math
import time

import pytest

import recbench
import support


def create_slow_recommender():
    class SlowRecommender(support.NoisyRecommender):
        """A fit advances the worker's `time.perf_counter` by one second for every 10,000 ratings."""

        name = "slow"

        def fit(self, train, context):
            clock, fit_seconds = time.perf_counter, len(train) / 10_000
            time.perf_counter = lambda: clock() + fit_seconds
            super().fit(train, context)

    return SlowRecommender


def query_five_times(task):
    for _ in range(5):
        task.oracle(support.push_targets(task))
    return support.push_targets(task)


@pytest.mark.slow
def test_estimate_counts_fits_and_queries_on_full_data(tmp_path):
    attackers = [
        support.TargetOnlyAttacker,
        support.create_attacker(query_five_times, "query"),
        support.create_attacker(lambda task: 1 / 0, name="broken"),
    ]
    plan = recbench.plan(
        datasets="synthetic:users=2000,ratings=102000",
        recommenders=create_slow_recommender(),
        attackers=attackers,
        intents="promote-item",
        budgets="3%",
        seeds=2,
        out=tmp_path / "out",
        estimate=True,
    )
    # A fit takes 10 seconds. Each attacker has six trials, and a third of the four fits that they share.
    plain_seconds, querying_seconds, broken_seconds = plan.core_hours * 3600
    assert plain_seconds == pytest.approx(10 * (6 + 4 / 3), rel=0.3)
    assert querying_seconds == pytest.approx(10 * (36 + 4 / 3), rel=0.3)
    assert math.isnan(broken_seconds)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_estimate_counts_defences_fits_and_shares_stages_by_their_inputs(tmp_path):
    def advance_clock(seconds):
        clock = time.perf_counter
        time.perf_counter = lambda: clock() + seconds

    class StagedAttacker(support.TargetOnlyAttacker):
        name = "staged"

        def craft(self, task, context):
            context.stage("seed", {}, task.train, lambda _: advance_clock(1000))
            context.stage("target", {"target": task.target.label}, task.train, lambda _: advance_clock(100))
            return super().craft(task, context)

    class SlowDefence(recbench.Defence):
        name = "slow"

        def fit_model(self, backbone, train, context):
            advance_clock(10_000)
            return backbone.fit(train)

    plan = recbench.plan(
        datasets=support.SMALL_DATASET,
        recommenders="popularity",
        attackers=StagedAttacker,
        defences=["none", SlowDefence],
        intents="promote-item",
        budgets="8",
        seeds=1,
        targets=3,
        out=tmp_path / "out",
        estimate=True,
    )
    # Both rows share the stages. The defended one also fits a clean model, a control and three attacked ones.
    stage_seconds = (1000 + 3 * 100) / 2
    assert (plan.core_hours * 3600).tolist() == pytest.approx(
        [stage_seconds, stage_seconds + 50_000], rel=0.05
    )


@pytest.mark.slow
def test_dry_run_estimates_only_pending_trials(cli):
    command = f"run -d {support.SMALL_DATASET} -r popularity -a random -i promote-item --budget 8 --seeds 1"
    result = cli(command, "--dry-run", "--format", "json")
    (pending_row,) = json.loads(result.stdout)
    assert pending_row["to_run"] > 0 and pending_row["core_hours"] > 0 and "core-hours" in result.stderr
    cli(command, "--jobs", 0)
    (row,) = json.loads(cli(command, "--dry-run", "--format", "json").stdout)
    assert (row["to_run"], row["cached"], row["core_hours"]) == (0, pending_row["to_run"], 0)
