"""A finished trial is never overwritten, and readers show the record that a run last computed or reused."""

import shutil
import stat
import subprocess
import sys

import pytest

import recbench
import support

PLUGIN = """
import numpy as np
import recbench

class EditedRecommender(recbench.Recommender):
    name = "edited"
    {declaration}
    def fit(self, train, context):
        self.counts = {expression}
    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))

@recbench.hookimpl
def recbench_register(registry):
    registry.add(EditedRecommender)
"""
ORIGINAL, EDITED, TYPO = "train.item_counts", "-train.item_counts", "train.item_cuonts"


@pytest.fixture
def run_version(run, tmp_path, monkeypatch):
    """Write the plugin with `expression` for its scores, run two trials, and return them."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_version(expression, declaration="", **settings):
        (tmp_path / "edited.py").write_text(PLUGIN.format(expression=expression, declaration=declaration))
        return run(recommenders="edited", plugins=tmp_path / "edited.py", targets=2, **settings)

    return run_version


def get_losses(trials):
    return sorted(trials.loss_attacked.dropna())


@pytest.mark.parametrize("declaration", ["", "revision = 1"])
def test_failure_is_stored_without_replacing_finished_trials(run_version, tmp_path, declaration):
    finished = run_version(ORIGINAL, declaration)
    assert list(run_version(TYPO, declaration).status) == ["failed"] * 2
    assert recbench.results(tmp_path / "out").equals(finished)
    all_versions = recbench.results(tmp_path / "out", all_versions=True)
    assert sorted(all_versions.status) == ["failed", "failed", "ok", "ok"]
    assert all_versions.traceback.dropna().str.contains("item_cuonts").all()


def test_missing_gpu_does_not_replace_finished_trials(run, tmp_path):
    finished = run(recommenders="gmf:dim=2,epochs=1,mf_epochs=1")
    assert run(recommenders="gmf:dim=2,epochs=1,mf_epochs=1", device="cuda:99").status.item() == "failed"
    assert recbench.results(tmp_path / "out").equals(finished)


@pytest.mark.slow
def test_store_keeps_record_per_device_and_publish_prefers_cpu(run, spy_calls, tmp_path):
    on_cpu = run(recommenders=support.SpyRecommender)
    run(recommenders=support.SpyRecommender, device="cuda")
    assert list(recbench.results(tmp_path / "out").device) == ["cuda"]
    assert sorted(recbench.results(tmp_path / "out", all_versions=True).device) == ["cpu", "cuda"]
    assert recbench.board(tmp_path / "out", all_versions=True).trials.item() == 1
    shutil.copytree(tmp_path / "out", tmp_path / "gpu")
    spy_calls.clear()
    assert run(recommenders=support.SpyRecommender).equals(on_cpu) and not spy_calls
    assert recbench.results(tmp_path / "out").equals(on_cpu)
    site = recbench.publish([tmp_path / "gpu", tmp_path / "out"], tmp_path / "site").parent
    assert list(recbench.results(site).device) == ["cpu"]


@pytest.mark.slow
def test_reverting_edit_restores_superseded_records(run_version, tmp_path, caplog):
    baseline = run_version(ORIGINAL)
    profiles = recbench.export_profiles(tmp_path / "out", baseline.trial[0])
    edited = run_version(EDITED)
    assert get_losses(recbench.results(tmp_path / "out")) == get_losses(edited) != get_losses(baseline)
    board = recbench.board(tmp_path / "out", all_versions=True)
    assert board.recommender.str.fullmatch(r"edited@\w{6}").all() and list(board.trials) == [2, 2]
    caplog.set_level("INFO")
    assert run_version(ORIGINAL).equals(baseline) and "0 trials to run" in caplog.text
    assert recbench.results(tmp_path / "out").equals(baseline)
    assert recbench.export_profiles(tmp_path / "out", baseline.trial[0]).equals(profiles)
    assert len(recbench.results(tmp_path / "out", all_versions=True)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("reverted_expression", [EDITED, TYPO])
def test_reverted_edit_leaves_published_records_unchanged(run_version, tmp_path, reverted_expression):
    baseline = run_version(ORIGINAL)
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    published = (site / "records.jsonl").read_bytes()
    run_version(reverted_expression, out=site)
    assert get_losses(run_version(ORIGINAL, out=site)) == get_losses(baseline)
    assert get_losses(recbench.results(site)) == get_losses(baseline)
    recbench.publish(site, site, replace=True)
    assert (site / "records.jsonl").read_bytes() == published


@pytest.mark.slow
def test_edit_under_same_revision_reruns_and_warns(run_version, caplog):
    baseline = run_version(ORIGINAL, "revision = 1")
    assert run_version(f"{ORIGINAL}  # a comment", "revision = 1").key.equals(baseline.key)
    assert "no revision or protocol was raised" not in caplog.text
    assert get_losses(run_version(EDITED, "revision = 1")) != get_losses(baseline)
    assert "changed the results of 2 trials, but no revision" in caplog.text


@pytest.mark.parametrize("command", ["results out", "board out", "publish out --to site", "plot out"])
@pytest.mark.slow
def test_readers_report_revision_that_is_not_installed(run_version, cli, tmp_path, command):
    run_version(ORIGINAL, "revision = 1")
    assert "stale" not in cli(f"{command} --plugin edited.py").stderr
    (tmp_path / "edited.py").write_text(PLUGIN.format(expression=ORIGINAL, declaration="revision = 2"))
    assert "2 of edited with revision 1 (installed: 2)" in cli(f"{command} --plugin edited.py").stderr


@pytest.mark.parametrize("command", ["publish out --to site", "board out", "plot out"])
def test_aggregating_commands_reject_truncated_record(run, cli, tmp_path, command):
    path = tmp_path / "out" / "trials" / f"{run(targets=2).trial[0]}.json"
    path.write_bytes(path.read_bytes()[:100])
    assert f"{path.name} is damaged" in cli(command, status=2).stderr
    assert not (tmp_path / "site").exists()


def test_export_reports_truncated_record_as_damaged(run, tmp_path):
    path = tmp_path / "out" / "trials" / f"{run().trial.item()}.json"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(recbench.InputError, match=f"{path.name} is damaged"):
        recbench.export_profiles(tmp_path / "out", path.stem)


def test_board_requires_every_published_record(run, cli, tmp_path):
    run(targets=2)
    archive = recbench.publish(tmp_path / "out", tmp_path / "site").with_name("records.jsonl")
    archive.write_text(archive.read_text().splitlines(keepends=True)[0])
    assert "there are 1 of 2" in cli("board site", status=2).stderr


@pytest.mark.posix
@pytest.mark.parametrize("exists_already", [False, True])
def test_trials_directory_is_private_and_ignored_by_git(run_version, tmp_path, exists_already):
    if exists_already:
        (tmp_path / "out" / "trials").mkdir(parents=True)
    for expression in (ORIGINAL, EDITED):
        run_version(expression)
    paths = [tmp_path / "out" / "trials", *(tmp_path / "out").glob("trials/**/[!.]*")]
    assert len(paths) == 10 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain", "out"], cwd=tmp_path) == b""


@pytest.mark.parametrize(
    ("command", "path"),
    [
        (f"audit -d {support.SMALL_DATASET} -r popularity --out unused", "audit.html"),
        ("plot out --to .", "realism.png"),
    ],
)
def test_commands_do_not_overwrite_user_files(run, cli, tmp_path, command, path):
    run()
    (tmp_path / path).write_text("user content")
    assert "this command did not write it" in cli(command, status=2).stderr
    assert (tmp_path / path).read_text() == "user content" and not (tmp_path / "unused").exists()


@pytest.mark.slow
@pytest.mark.parametrize("file_type", ["png", "svg", "pdf"])
def test_plot_overwrites_figures_that_it_wrote(run, tmp_path, file_type):
    run()
    first, second = (recbench.plot(tmp_path / "out", tmp_path, file_type=file_type) for _ in range(2))
    assert first == second == [tmp_path / f"realism.{file_type}"]
