import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import recbench
import support
from recbench_builtin.recommenders.adapters.command import Command, split_arguments
from support.polling import wait_until

pytestmark = [pytest.mark.posix]

TRAIN = support.create_interactions(
    [[4.5, None, 0], [None, 2, None]], timestamps=np.array([1700000000123.0, 2, 3])
)
POPULARITY_SCRIPT = """awk -F, -v n=$RECBENCH_USERS 'NR > 1 { c[$2]++ }
END { for (u = 0; u < n; u++) for (i in c) print u "," i "," c[i] }' "$1" > "$2/scores.csv"\n"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(script, **parameters):
    """Fit `command` with the shell `script` as its program, and return the scores of both users."""
    Path("my model.sh").write_text(script)
    model = Command.specialised(parameters)(program="my model.sh", runner="sh", **parameters)
    model.fit(TRAIN, recbench.Context(TRAIN))
    return model.scores(np.arange(2))


def create_output_script(**files):
    """Return a script that writes each keyword's value to the CSV file of that name in OUT."""
    return "".join(f"printf '{text}' > \"$2/{name}.csv\"\n" for name, text in files.items())


def test_program_receives_training_data_sizes_and_unexpanded_arguments():
    script = (
        'cp "$1" received.csv; echo $RECBENCH_USERS $RECBENCH_ITEMS "$3" > sizes\n'
        + create_output_script(scores="0,0,1")
    )
    run_script(script, reads="ratings", args="'$(touch injected); x'")
    expected_columns = {
        "user": [0, 0, 1],
        "item": [0, 2, 1],
        "rating": [4.5, 0, 2],
        "timestamp": [1700000000123, 2, 3],
    }
    assert pd.read_csv("received.csv").to_dict("list") == expected_columns
    assert Path("sizes").read_text() == "2 3 $(touch injected); x\n"
    assert not Path("injected").exists()
    run_script(script)
    assert pd.read_csv("received.csv").rating.tolist() == [1, 1, 1]


def test_weights_reach_the_program_as_implicit_feedback():
    run_script('cp "$1" received.csv\n' + create_output_script(scores="0,0,1"), reads="weights")
    assert pd.read_csv("received.csv").rating.tolist() == [4.5, 0, 2]
    model = Command.specialised({"reads": "weights"})(program="my model.sh", reads="weights")
    assert (model.feedback, model.reads_weights) == ("implicit", True)
    assert model.skip_reason(TRAIN) is None
    assert "weights must be >= 0" in model.skip_reason(support.create_interactions([[-1, 1]]))


@pytest.mark.parametrize(
    ("text", "expected_arguments"),
    [
        (r"venv\Scripts\python.exe -X utf8", [r"venv\Scripts\python.exe", "-X", "utf8"]),
        (r'--config="my models\new.toml" \d+', [r"--config=my models\new.toml", r"\d+"]),
        (r"'a\\b\' " + "out\\", ["a\\\\b\\", "out\\"]),
        (r"my\ file \"a\" b\\c it\'s x\y", ["my file", '"a"', r"b\c", "it's", r"x\y"]),
        (r""""it's" a\b "it's" """, ["it's", r"a\b", "it's"]),
    ],
)
def test_split_arguments_keeps_backslashes_that_escape_nothing(text, expected_arguments):
    assert split_arguments(text) == expected_arguments


def test_program_runs_without_a_shell_on_path(monkeypatch, tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("sh") is None
    model = Command(program=Command.example(tmp_path)["program"], runner="python")
    model.fit(TRAIN, recbench.Context(TRAIN))
    assert model.scores(np.arange(2)).tolist() == [[1, 1, 1]] * 2


def test_factor_files_may_be_unordered_and_have_a_header():
    script = create_output_script(users=",0,1\n1,0,2\n0,1,1\n", items="2,5,0\r\n0,1,2\r\n1,3,4\r\n")
    assert run_script(script).tolist() == [[3, 7, 5], [4, 8, 0]]


def test_missing_pairs_rank_below_zero_and_negative_scores():
    first, second = run_script(create_output_script(scores='"u","i","s"\n0,1,-3\n0,2,0\n'))
    assert first[0] < first[1] < first[2] == 0
    assert len(set(second)) == 1


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no licence >&2; exit 3", "status 3: no licence"),
        ("true", "must write scores.csv"),
        (create_output_script(scores=""), "rows of numbers"),
        (create_output_script(scores="0,1,high"), "rows of numbers"),
        (create_output_script(scores="0 1 2\n0 2 3"), "rows of numbers"),
        (create_output_script(scores="0,1"), "needs user,item"),
        (create_output_script(scores="0,1,2,3"), "three columns"),
        (create_output_script(scores="0,1,2\n0,2,NA"), "Row 2 .* missing"),
        (create_output_script(scores="2,3,1"), "count from 0"),
        (create_output_script(scores="0,1,2\n0,1,3"), "Row 2 .* repeats"),
        (create_output_script(users="0,1\n", items="0,1\n1,1\n2,1"), "no row for user 1"),
        (create_output_script(users="0,1\n1,1", items="0,1,1\n1,1,1\n2,1,1"), "equally many"),
    ],
)
def test_invalid_output_raises_with_its_cause(script, message):
    with pytest.raises(recbench.InputError, match=message):
        run_script(script)


def test_predicted_ratings_must_cover_unrated_pairs():
    parameters = {"reads": "ratings", "gives": "ratings"}
    assert run_script(create_output_script(scores="0,1,3\n1,0,2\n1,2,1"), **parameters)[1, 2] == 1
    with pytest.raises(recbench.InputError, match="every unrated pair"):
        run_script(create_output_script(scores="0,1,3\n1,0,2\n0,0,1"), **parameters)


@pytest.mark.slow
def test_program_matches_equivalent_python_model(run, tmp_path):
    Path("popular.sh").write_text(POPULARITY_SCRIPT)
    table = run(recommenders=["popularity", f"command:program={tmp_path}/popular.sh,runner=sh"], jobs=1)
    assert table.recommender.tolist() == ["command:program=popular.sh,runner=sh", "popularity"]
    assert table.loss_attacked[0] == table.loss_attacked[1] < table.loss_control[1]
    assert str(tmp_path) not in str(support.read_stored_records(tmp_path / "out"))


@pytest.mark.slow
@pytest.mark.parametrize("subcommand", ["run", "run --dry-run", "evaluate"])
def test_suite_file_requires_allow_programs(cli, subcommand):
    Path("model.sh").write_text("touch ran\n" + POPULARITY_SCRIPT)
    Path("suite.toml").write_text(
        f'datasets = "{support.SMALL_DATASET}"\nrecommenders = "command:program=model.sh,runner=sh"\n'
        'attackers = "random"\nintents = "promote-item"\nseeds = 1\n'
    )
    assert "--allow-programs" in cli(f"{subcommand} suite.toml", status=2).stderr
    assert not Path("ran").exists()
    cli(f"{subcommand} suite.toml --allow-programs")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        'attackers = "zero-order:surrogate=command:program=model.sh"',
        '[[parts]]\nrecommenders = "command:program=model.sh"',
        'allow-programs = true\nrecommenders = "command:program=model.sh"',
        '_foreign = []\nrecommenders = "command:program=model.sh"',
    ],
)
def test_suite_file_cannot_bypass_allow_programs(cli, line):
    Path("model.sh").write_text("#!/bin/sh\ntouch ran\n")
    Path("model.sh").chmod(0o755)
    defaults = {"recommenders": "als", "attackers": "random"}
    other_lines = [
        f'{key} = "{value}"' for key, value in defaults.items() if "parts" in line or key not in line
    ]
    Path("suite.toml").write_text(
        "\n".join(['datasets = "synthetic"', 'intents = "promote-item"', *other_lines, line])
    )
    error = cli("run suite.toml", status=2).stderr
    assert "--allow-programs" in error or "Unknown suite setting" in error
    assert not Path("ran").exists()


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["wait", "sleep 1; kill -9 $PPID; wait", "exit 1"])
def test_program_leaves_no_process_or_directory(run, ending):
    # The trial ends by its timeout, by the death of its worker, or by the program's exit.
    Path("hang.sh").write_text(f'sleep 600 &\necho $! "$1" > state\n{ending}\n')
    table = run(
        recommenders="command:program=hang.sh,runner=sh", jobs=1, timeout=6 if ending == "wait" else 120
    )
    assert table.status[0] == "failed"
    pid, train_path = Path("state").read_text().split()
    wait_until(lambda: has_exited(int(pid)) and not Path(train_path).parent.exists())
