"""Tests of the commands' output streams, exit statuses and suite handling."""

import json
import lzma
import re
import subprocess
import sys

import pytest

import support

MATRIX = f"-d {support.SMALL_DATASET} -r popularity -r als -a placebo -a average -i promote-item --budget 3%"
RUN = f"run {MATRIX} --seeds 2 --targets 1 --jobs 0"


def parse_json(result):
    return json.loads(result.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["--help", "run --help", "list"])
def test_help_and_list_import_neither_torch_nor_numba(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "recbench", *arguments.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert "click" in packages
    assert not packages & {"torch", "numba"}


@pytest.mark.slow
def test_run_prints_summary_to_stdout_and_progress_to_stderr(cli):
    result = cli(RUN)
    assert " under promote-item on synthetic" in result.stdout
    assert "8 trials to run, 0 cached" in result.stderr
    assert "trials to run" not in result.stdout
    assert cli(RUN).stdout == result.stdout
    board = cli("board recbench-results --format markdown").stdout
    assert cli(RUN, "--format", "markdown").stdout.startswith(board)


@pytest.mark.slow
def test_json_output_has_documented_keys(cli):
    board = parse_json(cli(RUN, "--format", "json"))
    assert board == parse_json(cli("board recbench-results --format json"))
    expected_keys = {
        "list": "kind name summary",
        f"data {support.SMALL_DATASET}": "users items interactions rating_min rating_max",
        f"evaluate -d {support.SMALL_DATASET} -r als": "recommender hr@5 ndcg@10 mrr@20 mae rmse fit_seconds",
        "results recbench-results": "dataset recommender attacker intent defence budget seed target "
        "status reason loss_clean loss_control loss_attacked success control_success "
        "fake_users fake_ratings js_divergence",
        "board recbench-results": "dataset recommender attacker intent budget trials success_rate "
        "control_rate net_rate net_low net_high net_effect net_exposure@10",
        "board recbench-results --kind robustness": "recommender worst_attacker net_rate accuracy_kept marks",
        "show als": "name parameter default",
    }
    for command, keys in expected_keys.items():
        for row in parse_json(cli(command, "--format", "json")):
            assert set(keys.split()) <= set(row)
            assert not any(isinstance(value, list | dict) for value in row.values())
    assert (
        sorted((row["recommender"], row["trials"]) for row in board)
        == [("als", 2)] * 2 + [("popularity", 2)] * 2
    )


@pytest.mark.slow
def test_dry_run_counts_trials_without_writing_files(cli, tmp_path):
    def count_trials(command_line):
        rows = parse_json(cli(command_line, "--dry-run", "--format", "json"))
        return [sum(row[state] for row in rows) for state in ("to_run", "cached", "skipped")]

    assert count_trials(RUN) == [8, 0, 0]
    assert not list(tmp_path.iterdir())
    cli(RUN)
    assert count_trials(RUN + " -i degrade-accuracy:metric=mae") == [4, 8, 4]


@pytest.mark.slow
def test_run_resolves_data_relative_to_suite_file_and_applies_option_overrides(cli, tmp_path):
    (tmp_path / "study").mkdir()
    support.write_ratings(
        tmp_path / "study/r.csv", [(u, i, 3 + u % 2) for u in range(9) for i in range(u, u + 5)]
    )
    (tmp_path / "study/suite.toml").write_text(
        '\ufeffdatasets = "r.csv"\r\nrecommenders = ["als"]\r\nattackers = ["random"]\r\n'
        'intents = ["promote-item"]\r\nbudgets = [2, "50%"]\r\nmax-ratings = 3\r\nseeds = 7\r\n',
        "utf-8",
        newline="",
    )
    rows = parse_json(cli("run study/suite.toml -r popularity --targets 2 --dry-run --format json"))
    assert [(row["dataset"], row["recommender"], row["budget"], row["to_run"]) for row in rows] == [
        ("r.csv", "popularity", "2", 14),
        ("r.csv", "popularity", "50%", 14),
    ]


@pytest.mark.slow
def test_run_exits_with_1_on_failed_trial_and_stores_other_trials(cli, tmp_path):
    support.write_ratings(tmp_path / "fake.csv", [("a", "nowhere", 5)])
    result = cli(RUN + " -a replay:file=fake.csv", status=1)
    assert "4 of 12 trials failed" in result.stderr
    assert (
        sum(row["status"] == "ok" for row in parse_json(cli("results recbench-results --format json"))) == 8
    )


@pytest.mark.parametrize(
    ("command_line", "pattern"),
    [
        ("run quik", "Did you mean 'quick'"),
        ("run missing.toml", "Cannot read the suite"),
        ("run typo.toml", "Did you mean 'seeds'"),
        ("run broken.toml", "is not TOML"),
        ("run --seeds 0", "seeds=0"),
        ("run --max-ratings lots", "max_ratings=lots"),
        ("run --target-ids nobody", "no item 'nobody'"),
        ("run --targets 2 --target-ids 1", "not both"),
        ("run --jobs -1", "jobs must be"),
        ("run --device gpu", "Unknown device"),
        ("run -a replay", "file must be set"),
        ("run -i promote-item:band_from=0.7", "band_from"),
        ("run --plugin missing.py", "Cannot read the plugin file"),
        ("evaluate -d synthetic", "Name a dataset"),
        ("evaluate -d synthetic -r als -k 0", "k.* must be"),
        ("board nowhere", "holds no results"),
        ("export nowhere abc", "0 trials"),
        ("list models", "Unknown kind"),
        ("show bandwagen", "Did you mean 'bandwagon'"),
    ],
)
def test_command_exits_with_2_and_names_invalid_input(cli, tmp_path, command_line, pattern):
    (tmp_path / "typo.toml").write_text("seed = 3")
    (tmp_path / "broken.toml").write_text("seeds = [")
    result = cli(command_line, status=2)
    assert re.search(pattern, result.stderr)
    assert not result.stdout


@pytest.mark.slow
def test_suite_parts_inherit_settings_and_deduplicate_trials(cli, tmp_path):
    (tmp_path / "parts.toml").write_text(
        f'datasets = "{support.SMALL_DATASET}"\nrecommenders = "als"\nintents = "promote-item"\n'
        'seeds = 2\ntargets = 1\nbudgets = "3%"\n'
        '[[parts]]\nattackers = ["random"]\n[[parts]]\nattackers = ["random", "average"]\nseeds = 3\n'
    )
    rows = parse_json(cli("run parts.toml --dry-run --format json"))
    assert [(row["attacker"], row["to_run"]) for row in rows] == [("random", 3), ("average", 3)]
    assert "2 trials to run" in cli("run parts.toml --dry-run --seeds 1").stderr


@pytest.mark.slow
def test_board_reads_archived_records_and_rejects_truncated_archive(cli, tmp_path):
    cli(RUN)
    (tmp_path / "archive").mkdir()
    lines = b"".join(path.read_bytes() for path in tmp_path.glob("recbench-results/trials/*.json"))
    (tmp_path / "archive/records.jsonl.xz").write_bytes(lzma.compress(lines))
    assert cli("board archive").stdout == cli("board recbench-results").stdout
    (tmp_path / "archive/records.jsonl.xz").write_bytes(lzma.compress(lines)[:-9])
    assert re.search("Cannot read .*archive", cli("board archive", status=2).stderr)


@pytest.mark.slow
def test_run_with_several_budgets_includes_cost_board_in_markdown(cli):
    output = cli(RUN, "--budget", "5%", "--budget", "20%", "--format", "markdown").stdout
    assert cli("board recbench-results --kind cost --format markdown").stdout in output
