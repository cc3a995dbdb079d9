"""Tests of `recbench new` and of the example package."""

import json
import shutil
from pathlib import Path

import pytest

from support.virtual_environment import create_venv_shell

KINDS = ("recommender", "attacker", "intent", "defence", "dataset")


@pytest.mark.posix
@pytest.mark.slow
def test_new_writes_packages_that_install_pass_their_tests_and_run(cli, tmp_path):
    for kind in KINDS:
        cli(f"new {kind} my-{kind}")
    shell = create_venv_shell(tmp_path)
    shell("pip install " + " ".join(f"./my-{kind}" for kind in KINDS))
    assert "34 passed" in shell("pytest -q " + " ".join(f"my-{kind}/tests" for kind in KINDS))
    options = " ".join(f"--{kind} my-{kind}" for kind in KINDS)
    (row,) = json.loads(shell(f"recbench run {options} --budget 5% --seeds 2 --format json"))
    assert [row[kind].split()[0] for kind in KINDS] == [f"my-{kind}" for kind in KINDS]
    assert row["trials"] == 6
    assert row["net_effect"] > 0


@pytest.mark.posix
@pytest.mark.slow
def test_example_package_installs_passes_checks_and_runs(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "plugins" / "example", tmp_path / "example")
    shell = create_venv_shell(tmp_path)
    shell("pip install ./example; recbench check most-rated; recbench check target-only")
    attack_row, placebo_row = json.loads(shell("recbench run example --budget 8% --format json"))
    assert (attack_row["attacker"], placebo_row["attacker"], attack_row["trials"]) == (
        "target-only",
        "placebo",
        30,
    )
    assert attack_row["effect_low"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("atacker x", "Did you mean 'attacker'"),
        ("attacker ../x", "letters, digits and dashes"),
        ("attacker 1x", "got '1x'"),
        ("attacker bandwagon", "is taken"),
        ("attacker existing", "is not empty"),
        ("attacker other --to existing/notes.txt", "Cannot write"),
    ],
)
def test_new_rejects_invalid_input_without_overwriting_files(cli, tmp_path, arguments, message):
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing" / "notes.txt").write_text("original")
    assert message in cli(f"new {arguments}", status=2).stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["original"]


def test_new_accepts_name_whose_class_would_be_a_keyword(cli):
    cli("new defence none")
    rows = json.loads(cli("check none --plugin none/recbench_none/__init__.py --format json").stdout)
    assert {(row["kind"], row["status"]) for row in rows} == {("defence", "ok")}
