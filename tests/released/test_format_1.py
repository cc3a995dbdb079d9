"""Compatibility with record format 1. `format-1` has the output of release 0.1.0 on synthetic data."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

import recbench

SAMPLES = Path(__file__).with_name("format-1")
EXPECTED_ROWS = json.loads((SAMPLES / "expected-results.json").read_text("utf-8"))


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "samples")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".json", ".npz")}


def test_results_command_matches_output_of_release(cli):
    assert json.loads(cli("results --format json", SAMPLES / "results").stdout) == EXPECTED_ROWS


def test_records_keep_every_stored_field():
    for record in recbench.records(SAMPLES / "results"):
        stored = json.loads((SAMPLES / "results" / "trials" / f"{record.trial}.json").read_text("utf-8"))
        assert json.loads(record.model_dump_json(exclude_unset=True)) == stored


def test_export_profiles_reads_format_1_profiles():
    rows = [row for row in EXPECTED_ROWS if row["fake_ratings"]]
    exported_counts = [len(recbench.export_profiles(SAMPLES / "results", row["trial"])) for row in rows]
    assert rows and exported_counts == [row["fake_ratings"] for row in rows]


@pytest.mark.parametrize("kind", ["success", "robustness", "defence", "detection"])
def test_published_and_results_directories_give_equal_boards(kind):
    assert recbench.board(SAMPLES / "published", kind).equals(recbench.board(SAMPLES / "results", kind))


@pytest.mark.parametrize("kind", ["robustness", "cost", "defence"])
def test_defended_row_has_accuracy_of_defended_control(kind):
    trials = [row for row in EXPECTED_ROWS if row["defence"] and row["status"] == "ok"]
    by_seed = {row["seed"]: row for row in trials if row["recommender"] == trials[0]["recommender"]}
    control, clean = (
        fmean(row[f"test_rmse_{model}"] for row in by_seed.values()) for model in ("control", "clean")
    )
    board = recbench.board(SAMPLES / "results", kind).set_index(["defence", "recommender"]).sort_index()
    assert control != pytest.approx(clean)
    assert board.rmse.loc[[(trials[0]["defence"], trials[0]["recommender"])]].item() == pytest.approx(control)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["results", "published"])
def test_publish_keeps_every_format_1_trial(cli, samples, source):
    site = recbench.publish(samples / source, samples / "published").parent
    assert json.loads(cli("results --format json", site).stdout) == EXPECTED_ROWS
    assert "failed" not in set(recbench.verify(site, sample=0).status)


def test_board_warns_that_records_have_no_revision(cli):
    assert "als with no revision (installed: " in cli("board", SAMPLES / "results").stderr


@pytest.mark.slow
def test_run_preserves_finished_format_1_records(samples):
    trials_directory = samples / "results" / "trials"
    released_files = read_files(trials_directory)
    recbench.run(samples / "published" / "suite.toml", out=samples / "results", jobs=0, progress=False)
    assert released_files.items() < read_files(trials_directory).items()
    board = recbench.board(samples / "results")
    assert set(board["protocol"].str[:2]) == {"v1", "v2"}
    assert not board["attacker"].str.contains("@").any()
