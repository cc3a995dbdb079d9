"""Tests of the summary that `recbench run` prints."""

import itertools
import logging
import re
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest

import recbench
import support
from recbench.execution import progress
from recbench.reporting.run_summary import render_run_summary
from recbench.reporting.wrapping import format_command, shorten_labels
from support.trial_factory import create_trials

TRAITS = {
    "threat": "poisoning",
    "effect_name": "reach@50",
    "effect_is_share": True,
    "goal": "the reach rises",
}
GRID = ["1%", "2%", "10%"]
LONG_SELECTOR = "a-long-plugin-name:" + ",".join(f"parameter_{index}=0.001" for index in range(8)) + ",last="


def create_matrix(effects, role="recommender", budgets=GRID, **columns):
    """Return trials in which the plugin in `role` has each label in `effects`, with that net effect."""
    rng = np.random.default_rng(0)
    return pd.concat(
        (
            create_trials(**TRAITS | {role: label} | columns, effect=effect, budget=budget, rng=rng)
            for label, effect in effects.items()
            for budget in budgets
        ),
        ignore_index=True,
    )


def get_answer(summary):
    return " ".join(re.search(r"Answer: (.*?)\n(Left out|Skipped|For the)", summary, re.DOTALL)[1].split())


def get_rows(summary):
    return [re.split(" {2,}", line) for line in summary.split("\n\n")[1].splitlines()[2:]]


def assert_fits(text, max_lines=45):
    lines = text.splitlines()
    assert len(lines) <= max_lines
    assert max(map(len, lines)) <= 100
    assert ">" not in text


@pytest.mark.parametrize(
    ("role", "budgets", "kind", "answer"),
    [
        ("recommender", GRID, "cost", "low and low2 are the hardest .* and high is the easiest"),
        ("recommender", ["2%"], "robustness", "low and low2 are the hardest .* and high is the easiest"),
        ("attacker", GRID, "success", r"high is the strongest\. The budget at which"),
        ("defence", GRID, "defence", "no trial is undefended"),
    ],
)
def test_summary_ranks_what_varies_as_its_board_does(role, budgets, kind, answer):
    results = create_matrix({"high": 0.9, "low": 0.2, "low2": 0.2}, role, budgets)
    summary = render_run_summary(results, "out")
    board = recbench.board(results, kind)
    board = board if kind in ("cost", "defence") else board[board.budget == budgets[-1]]
    assert [row[:2] for row in get_rows(summary)] == board[["rank", role]].astype(str).to_numpy().tolist()
    assert re.search(answer, get_answer(summary).replace("low2 and low ", "low and low2 "))
    assert summary.endswith(f"\nrecbench board out --kind {kind}")
    assert ("Left out: the budgets 1% and 2%." in summary) == (kind == "success")
    assert "succeeds if the reach rises" in summary
    headers = re.split(" {2,}", summary.split("\n\n")[1].splitlines()[0])
    assert all(f"{header}:".lower() in " ".join(summary.lower().split()) for header in set(headers) - {role})


@pytest.mark.parametrize(
    ("effects", "columns", "answer"),
    [
        ({"a": 0.3, "b": 0.31}, {}, "do not tell the 2 recommenders apart"),
        ({"a": 0.1, "b": 0.9}, {"seeds": 1}, "One seed supports no rank"),
        ({"a": 0.1, "b": 0.9}, {"baseline_margin": -1}, "No recommender has a rank"),
        ({"a": -0.9, "b": -0.3}, {"role": "attacker"}, "No effect is clearly above zero"),
        ({"a": 0}, {"role": "attacker"}, "The effect of a is not clearly above zero"),
        ({"a": 0.5}, {"role": "attacker"}, "The effect of a is clearly above zero"),
        ({None: 0.5, "d": 0.49}, {"role": "defence"}, "On r, no defence clearly reduces the worst attack."),
        (
            {None: 0.5, "d": 0.49, "e": 0.9},
            {"role": "defence"},
            "; e clearly increases the worst attack.",
        ),
        (
            {None: 0.9, "d": 0.1},
            {"role": "defence"},
            "On r, d clearly reduces the worst attack.",
        ),
        (
            {None: 0.9, "d": 0.1},
            {"role": "defence", "knows_defence": False},
            "no defence is shown to reduce the worst attack, since none met an attack that knows it",
        ),
    ],
)
def test_answer_claims_only_what_the_ranks_support(effects, columns, answer):
    assert answer in get_answer(render_run_summary(create_matrix(effects, budgets=["2%"], **columns), "out"))


def test_answer_never_names_an_unranked_row():
    marked = create_matrix({"useless": 0}, baseline_margin=-1)
    incomplete = create_matrix({"partial": 0}, seeds=3)
    summary = render_run_summary(pd.concat([create_matrix({"x": 0.3, "y": 0.9}), marked, incomplete]), "out")
    assert [row[:2] for row in get_rows(summary)] == [
        ["1", "x"],
        ["2", "y"],
        ["(a)", "partial"],
        ["(b)", "useless"],
    ]
    assert "(b) No rank: no better than popularity" in " ".join(summary.split())
    assert get_answer(summary).startswith("Of the 2 ranked recommenders, x is the hardest")


def test_summary_shows_the_setting_with_most_success_and_names_the_others():
    parts = [create_matrix({"r": 0.5}, intent=name, rate=rate) for name, rate in [("safe", 0), ("unsafe", 1)]]
    summary = render_run_summary(pd.concat(parts), "out")
    assert "under unsafe on d" in summary
    assert re.search(r"Left out: .*1 setting .*\(safe\)", summary, re.DOTALL)


def test_summary_of_perturbations_ignores_the_skipped_defence():
    settings = {"budgets": ["rel:0.1", "rel:0.5"], "threat": "perturbation"}
    skipped = create_matrix(
        {"x": 0, "y": 0}, defence="d", status="skipped", reason="no fake users", **settings
    )
    summary = render_run_summary(pd.concat([skipped, create_matrix({"x": 0.1, "y": 0.9}, **settings)]), "out")
    assert [row[:2] for row in get_rows(summary)] == [["1", "x"], ["2", "y"]]
    assert "at budget rel:0.5" in " ".join(summary.split())


def test_summary_without_finished_trials_gives_the_reason():
    summary = render_run_summary(create_matrix({"r": 0}, status="skipped", reason="needs ratings"), "out")
    assert "needs ratings" in summary
    assert "Answer" not in summary


@pytest.mark.slow
@pytest.mark.parametrize(("role", "max_lines"), [("recommender", 44), ("attacker", 28), ("defence", 28)])
def test_summary_of_a_large_matrix_fits(role, max_lines):
    columns = dict.fromkeys(("dataset", "intent", "recommender", "attacker", "goal"), LONG_SELECTOR)
    columns |= {"seeds": 3, "protocol": "v2, " + "a setting, " * 14, "test_ndcg@10_clean": 0.1}
    del columns[role if role != "defence" else "goal"]
    effects = {f"{LONG_SELECTOR}{index}": 100 * index for index in range(30)}
    others = [
        create_matrix({"x": 0}, intent=f"{LONG_SELECTOR}{index}", status="skipped", reason="why " * 99)
        for index in range(2)
    ]
    results = pd.concat([create_matrix(effects, role, GRID[:2], **columns), *others])
    summary = render_run_summary(results, "out", max_lines)
    assert_fits(summary, max_lines)
    shown_count = len(re.findall(r"^\d+ +a-long", summary, re.MULTILINE))
    assert f" {30 - shown_count} rows left out" in summary
    assert re.search(r"^30 +a-long", summary, re.MULTILINE)


def test_shortened_labels_stay_distinct():
    labels = [
        "als",
        "ease:layers=3,dropout=0.5,reg=1",
        "ease:layers=3,dropout=0.5,reg=2",
        "x" * 30 + "1",
        "x" * 30 + "2",
    ]
    assert list(shorten_labels(labels, 16).values()) == [
        "als", "ease:...,reg=1", "ease:...,reg=2", "xxxxxxxxxx... #1", "xxxxxxxxxx... #2",
    ]  # fmt: skip
    assert list(shorten_labels(["als:dim=40,reg=0.001"], 16).values()) == ["als:dim=40,..."]


@pytest.mark.posix
@pytest.mark.parametrize("argument", ["a b", "it's $HOME `id`", "x" * 97, "long 'path'/" * 30])
def test_command_survives_a_shell(argument):
    lines = format_command(["printf", "%s|", argument, "--kind"])
    assert max(map(len, lines)) <= 100
    assert subprocess.check_output("\n".join(lines), shell=True, text=True) == f"{argument}|--kind|"


def test_progress_logs_three_lines_however_long_the_run(monkeypatch, caplog):
    clock = itertools.count(step=60)
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with caplog.at_level(logging.INFO, "recbench"):
        assert len(list(progress.track_progress(iter(range(90)), 90))) == 90
    assert [record.args[0] for record in caplog.records] == [1, 30, 60]
    assert ["left" in message for message in caplog.messages] == [False, True, True]


@pytest.mark.posix
@pytest.mark.slow
def test_run_with_notes_and_failures_fits_and_prints_working_commands(cli, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import logging, recbench\n"
        "class Failing(recbench.Attacker):\n"
        "    name = 'failing'\n"
        "    code: int = 0\n"
        "    def craft(self, task, context):\n"
        "        logging.getLogger('recbench').warning('note %d %s', self.code, 'word ' * 30)\n"
        "        raise ValueError(f'{self.code} ' + 'reason ' * 40)\n"
        "@recbench.hookimpl\n"
        "def recbench_register(registry):\n"
        "    registry.add(Failing)\n"
    )
    attackers = " ".join(f"-a failing:code={code}" for code in range(12))
    result = cli(
        f"run -d {support.SMALL_DATASET} -r als -i promote-item -a average {attackers} --budget 5% --seeds 2 "
        "--targets 1 --jobs 0 --plugin noisy.py --out='-my results'",
        status=1,
    )
    assert_fits(result.output)
    assert "recbench-run.log" in result.stderr
    assert "note 11" in (tmp_path / "-my results" / "recbench-run.log").read_text()
    commands = re.findall("^recbench (.*)", result.output, re.MULTILINE)
    assert [shlex.split(command)[0] for command in commands] == ["board", "results"]
    assert all("failing:code=11" in cli(command).stdout for command in commands)


def test_answer_names_distinct_rows_that_share_a_rank():
    effects = {f"r{index:02}": 0.3 + 0.02 * index for index in range(12)}
    summary = render_run_summary(create_matrix(effects, budgets=["2%"]), "out")
    rows = get_rows(summary)
    assert {row[0] for row in rows} == {"1"}
    assert f"on {rows[-1][1]} is clearly higher than that for {rows[0][1]}" in get_answer(summary)


def test_answer_does_not_deny_the_effect_of_an_unranked_row():
    parts = [
        create_matrix({"x": -0.1, "y": -0.1}, "attacker"),
        create_matrix({"z": 0.9}, "attacker", seeds=5),
    ]
    assert "No effect of a ranked row is" in get_answer(render_run_summary(pd.concat(parts), "out"))


@pytest.mark.parametrize(("judges_ranks", "expected"), [(True, "0.100"), (False, "0.900")])
def test_summary_shows_the_accuracy_that_the_intent_is_about(judges_ranks, expected):
    columns = {"judges_ranks": judges_ranks, "test_rmse_clean": 0.9, "test_ndcg@10_clean": 0.1}
    summary = render_run_summary(create_matrix({"x": 0.1, "y": 0.9}, **columns), "out")
    assert [row[-1] for row in get_rows(summary)] == [expected] * 2
    assert ("RMSE: rating error" in " ".join(summary.split())) == (not judges_ranks)


@pytest.mark.slow
def test_run_ranks_attackers_if_every_recommender_is_marked(cli):
    output = cli(
        "run arlib -d synthetic -r ease -r popularity -a placebo -a random --budget 40% --jobs 0"
    ).stdout
    assert re.search(r"^ *1 +random ", output, re.MULTILINE)
