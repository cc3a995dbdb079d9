"""Audits that are running, have timed out, are resumed or are only estimated."""

import itertools
import json
import logging
import multiprocessing
import re
import time
from functools import partial

import pandas as pd
import pytest

import recbench
import support
from recbench.api import auditing
from recbench.execution import progress
from recbench.execution.deadline import Deadline
from support.popularity_audit import ITEM_ID, REQUIRED_COUNT, create_settings, get_text, run_audit

COMMAND = f"audit -d {support.SMALL_DATASET} -r popularity -a clone -i enter-top-10 --defence none --seeds 1"


def count_stored_trials(directory):
    return len(list(directory.glob("*/trials/*.json")))


def expire_after_trials(monkeypatch, directory, trial_count):
    """Make each audit time out once `directory` holds `trial_count` trials."""
    clock = lambda: 1000 * (count_stored_trials(directory) >= trial_count)  # noqa: E731
    monkeypatch.setattr(auditing, "Deadline", partial(Deadline, clock=clock))


@pytest.mark.slow
def test_each_timeout_gives_valid_bounds_and_resuming_gives_same_result(tmp_path, monkeypatch):
    (tmp_path / "uninterrupted").mkdir()
    expected, _ = run_audit(tmp_path / "uninterrupted", seeds=3)
    headings, hardening_texts = [], []
    for trial_count in (1, 5, 7, 13):
        expire_after_trials(monkeypatch, tmp_path, trial_count)
        table, page = run_audit(tmp_path, seeds=3)
        (row,) = table.itertuples()
        assert table.attrs["timed_out"] and not table.attrs["conclusive"]
        assert row.at_least <= REQUIRED_COUNT and (pd.isna(row.at_most) or row.at_most >= REQUIRED_COUNT)
        assert "time limit" in get_text(page, ".caution") and "nan" not in page.text.split()
        headings.append(get_text(page, "#attack .names"))
        hardening_texts.append(get_text(page, "#hardening"))
    assert headings[0] == "Not met with 9 fake accounts in the screening seed"
    assert "At most 20 fake accounts in 1 of 1 seed" in headings
    assert "At most 20 fake accounts in 2 of 2 seeds" in headings
    assert headings[-1] == "20 fake accounts"
    assert "search for a successful attack is unfinished" in hardening_texts[0]
    assert "No defence was evaluated The time limit was reached" in hardening_texts[-1]
    monkeypatch.undo()
    resumed, page = run_audit(tmp_path, seeds=3)
    pd.testing.assert_frame_equal(resumed, expected)
    assert resumed.attrs["conclusive"] and "time limit" not in page.text
    assert count_stored_trials(tmp_path) == count_stored_trials(tmp_path / "uninterrupted")


def test_timeout_before_rescreening_does_not_claim_that_all_attacks_fail(tmp_path, monkeypatch):
    expire_after_trials(monkeypatch, tmp_path, 3)
    table, _ = run_audit(tmp_path, max_budget=2, seeds=1)
    assert table.status.item() == "incomplete" and table.progress.notna().all()
    assert table.verdict.item().startswith("No budget up to 2 accounts succeeds with target-only.")
    assert "Other attacks are untried at that budget, because the time limit" in table.verdict.item()


@pytest.mark.slow
def test_workers_run_same_trials_as_one_process(tmp_path):
    settings = {"recommender": support.NoisyRecommender, "defences": [], "seeds": 3}
    tables = [run_audit(tmp_path, **settings, jobs=jobs, out=tmp_path / str(jobs))[0] for jobs in (0, 2)]
    pd.testing.assert_frame_equal(*tables)
    assert support.read_stored_records(tmp_path / "0") == support.read_stored_records(tmp_path / "2")


@pytest.mark.slow
def test_timeout_stops_hanging_worker(tmp_path, monkeypatch):
    hang_started = tmp_path / "hang_started"

    def hang_after_screening(task):
        if task.budget.users > 9:
            hang_started.touch()
            time.sleep(600)
        return support.push_targets(task)

    # The clock jumps to the time limit when the worker hangs.
    monkeypatch.setattr(auditing, "Deadline", partial(Deadline, clock=lambda: 15 * hang_started.exists()))
    table, page = run_audit(
        tmp_path, attackers=support.create_attacker(hang_after_screening), jobs=1, time_limit=15
    )
    assert table.attrs["timed_out"] and "time limit" in page.text and not multiprocessing.active_children()


def test_command_exits_3_after_timeout(cli, tmp_path, monkeypatch):
    expire_after_trials(monkeypatch, tmp_path, 1)
    result = cli(COMMAND, "--jobs", 0, status=3)
    assert "screening seed" in result.stdout and (tmp_path / "audit.html").exists()


def test_command_exits_3_without_report_if_no_trial_finished(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(auditing, "Deadline", partial(Deadline, clock=itertools.count(step=900).__next__))
    assert "no report was written" in cli(COMMAND, "--jobs", 0, status=3).stderr
    assert not (tmp_path / "audit.html").exists()


def test_answer_and_page_precede_screening_of_second_target(tmp_path, spy_calls, caplog):
    def record_page(task):
        path = tmp_path / "page.html"
        support.record_call(path.exists() and "the audit is still running" in path.read_text("utf-8"))
        return support.push_targets(task)

    with caplog.at_level(logging.INFO, "recbench"):
        _, page = run_audit(
            tmp_path,
            attackers=support.create_attacker(record_page),
            target_ids=f"{ITEM_ID},i5",
            seeds=1,
            defences=[],
        )
    assert spy_calls[:2] == [False, True] and "still running" not in page.text
    answers = [message for message in caplog.messages if message.startswith("So far")]
    assert f"screening seed (enter-top-10:share=0.5, item {ITEM_ID}, scripted)" in answers[0]
    assert not any("trials to run" in message for message in caplog.messages)


def test_terminal_has_one_progress_bar_that_counts_every_trial(tmp_path, monkeypatch, capsys):
    bars = []

    class RecordedProgress(progress.Progress):
        def start(self):
            bars.append(self)
            super().start()

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "Progress", RecordedProgress)
    run_audit(tmp_path, seeds=1)
    ((task,),) = (bar.tasks for bar in bars)
    assert task.completed == task.total == count_stored_trials(tmp_path)
    assert "So far: " in capsys.readouterr().err
    run_audit(tmp_path, seeds=2, progress=False)
    assert len(bars) == 1 and not capsys.readouterr().err


@pytest.mark.slow
def test_plan_audit_predicts_trial_count_and_counts_stored_trials(tmp_path):
    settings = create_settings(tmp_path, jobs=1)
    plan = recbench.plan_audit(**settings)
    assert not list(tmp_path.iterdir()) and (plan.core_hours > 0).all() and not plan.cached.any()
    counts = plan.groupby("phase", sort=False).to_run.sum().to_dict()
    assert counts == {"screening": 2, "search": 18, "defences": 9}
    run_audit(tmp_path)
    assert count_stored_trials(tmp_path) == pytest.approx(plan.to_run.sum(), rel=0.25)
    plan = recbench.plan_audit(**settings)
    assert (plan.to_run.sum(), plan.cached.sum(), plan.core_hours.sum()) == (
        0,
        count_stored_trials(tmp_path),
        0,
    )


@pytest.mark.slow
def test_dry_run_prints_estimate_and_warns_about_time_limit(cli, tmp_path):
    result = cli(COMMAND, "--dry-run", "--format", "json", "--time-limit", 1e-6, "--targets", 5)
    assert [(row["phase"], row["to_run"]) for row in json.loads(result.stdout)] == [
        ("screening", 5),
        ("search", 6),
    ]
    assert re.search("11 trials to run.*core-hours.*exceeds --time-limit", result.stderr, re.DOTALL)
    assert not list(tmp_path.iterdir())
