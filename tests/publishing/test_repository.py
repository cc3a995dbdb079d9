"""The `repository` layout: adding, replacing and merging records in a directory under version control."""

import json
import lzma
import shutil
import subprocess

import pytest

import recbench
import support
from recbench.storage.record_files import create_split_file_name, iterate_archive_lines
from support.record_factory import create_records, create_unfinished_records, write_trials

pytestmark = pytest.mark.slow


@pytest.fixture
def boards(tmp_path):
    """A directory in the repository layout, with two seeds of two attackers on two recommenders."""
    effects = {"first": [1, 2], "second": [6, 7]}
    records = [*create_records(effects, "small"), *create_records(effects, "large", ndcg=0.3)]
    add_records(tmp_path / "boards", records, layout="repository", title="Boards", note="Made-up data.")
    return tmp_path / "boards"


@pytest.fixture
def git(boards):
    """Commits `boards` to the branch `base` of a new repository, and returns a function that runs git."""

    def run_git(*arguments, status=0):
        options = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        process = subprocess.run(["git", *options, *arguments], cwd=boards, capture_output=True, text=True)
        assert process.returncode == status, process.stdout + process.stderr
        return process.stdout.splitlines()

    run_git("init", "-q", "-b", "base")
    commit_all(run_git)
    return run_git


def commit_all(git):
    git("add", "-A")
    git("commit", "-q", "-m", "Publish")


def add_records(directory, records, **options):
    """Publish `records` as after `run --out directory`, and remove the `trials` directory."""
    recbench.publish(write_trials(directory, records), directory, **options)
    shutil.rmtree(directory / "trials")


def merge_branches(git, boards, records_by_branch):
    """Add records on two branches and start their merge. Return the paths that conflict."""
    for branch, records in records_by_branch.items():
        git("switch", "-q", "-c", branch, "base")
        add_records(boards, records)
        commit_all(git)
    git("merge", next(iter(records_by_branch)), status=1)
    return git("diff", "--name-only", "--diff-filter=U")


def list_record_files(directory):
    return {path.name for path in directory.glob("records/*")}


def read_overview(directory):
    paths = [directory / "README.md", directory / "manifest.json", *directory.glob("figures/*")]
    return {path.name: path.read_bytes() for path in paths}


def get_failures(directory, **options):
    table = recbench.verify(directory, **{"sample": 0, "jobs": 0} | options)
    return "\n".join(f"{row.check}: {row.reason}" for row in table[table.status == "failed"].itertuples())


def test_routine_runs_only_missing_trials_and_keeps_existing_files(run, cli, tmp_path):
    boards = tmp_path / "boards"
    (boards / "studies").mkdir(parents=True)
    (boards / "studies" / "records.jsonl").write_text("unrelated")
    settings = {"recommenders": "popularity", "attackers": ["random", "noise"], "budgets": ["8", "l2:1"]}
    file_names = []
    for seed_count, options in ((1, "--layout repository"), (2, "")):
        run(**settings, seeds=seed_count, out=boards)
        assert len(list(boards.glob("trials/*.json"))) == 2  # one is finished and one is skipped
        assert cli(f"publish boards --to boards {options}").stdout.strip().endswith("README.md")
        assert get_failures(boards).startswith("trials: This directory overrides")
        shutil.rmtree(boards / "trials")
        file_names.append(list_record_files(boards))
    assert file_names[0] < file_names[1] and len(file_names[1]) == 2
    assert all("_promote-item_popularity_2-trials_" in name for name in file_names[1])
    root_names = {path.name for path in boards.iterdir()} - {"figures"}
    assert root_names == {"README.md", "manifest.json", "records", "studies"}
    plan = recbench.plan(
        **settings, datasets=support.SMALL_DATASET, intents="promote-item", seeds=3, targets=1, out=boards
    )
    assert (plan.cached.sum(), plan.to_run.sum()) == (2, 1)
    assert recbench.verify(boards, sample="all", jobs=0).attrs["trial_counts"]["verified"] == 4


def test_site_built_from_repository_has_its_settings_and_results(boards, cli, tmp_path):
    site = recbench.publish(boards, tmp_path / "site").parent
    manifest = json.loads((site / "manifest.json").read_text())
    assert (manifest["title"], manifest["note"], manifest["trials"]) == ("Boards", "Made-up data.", 8)
    assert sorted((site / "records.jsonl").read_bytes().splitlines(True)) == sorted(
        iterate_archive_lines(boards)
    )
    assert recbench.board(boards).equals(recbench.board(site))
    commands = (f"gate {name} {name} --baseline small --candidate large" for name in ("boards", "site"))
    assert len({cli(command, status=3).stdout for command in commands}) == 1
    with pytest.raises(recbench.InputError, match="has the site layout"):
        recbench.publish(boards, site, layout="repository")


@pytest.mark.parametrize(
    ("left_effects", "right_effects", "right_recommender"),
    [
        ({"third": [3, 4]}, {"first": [0, 1], "second": [2, 3]}, "other"),
        ({"first": [1, 2, 3]}, {"second": [6, 7, 8]}, "small"),
    ],
    ids=["attacker-and-recommender", "more-seeds"],
)
def test_two_additions_conflict_only_in_generated_files(
    boards, git, tmp_path, left_effects, right_effects, right_recommender
):
    left, right = create_records(left_effects, "small"), create_records(right_effects, right_recommender)
    expected = shutil.copytree(boards, tmp_path / "expected", ignore=shutil.ignore_patterns(".git"))
    add_records(expected, left + right)
    conflicts = merge_branches(git, boards, {"left": left, "right": right})
    assert [name for name in conflicts if not name.startswith("figures/")] == ["README.md"]
    assert "<<<<<<<" in (boards / "README.md").read_text("utf-8")
    recbench.publish(boards, boards)
    commit_all(git)
    assert read_overview(boards) == read_overview(expected)
    changes = git("diff", "--name-status", "base", "HEAD", "--", "records", "manifest.json")
    assert [change[0] for change in changes] == ["A", "A"]
    assert not get_failures(boards)


def test_trials_that_both_branches_add_are_published_once(boards, git):
    left = create_records({"third": [3, 4, 5]}, "small", seconds={"attack": 2.0})
    right = create_records({"third": [3, 4]}, "small", seconds={"attack": 1.0})
    conflicts = merge_branches(git, boards, {"left": left, "right": right})
    assert not [name for name in conflicts if name.startswith(("records/", "manifest"))]
    assert "in the records 2 times" in get_failures(boards)
    names = list_record_files(boards)
    recbench.publish(boards, boards)
    (removed_name,) = names ^ list_record_files(boards)
    assert "_third_2-trials_" in removed_name
    assert len(list(iterate_archive_lines(boards))) == 11 and not get_failures(boards)


def test_repeated_trial_keeps_its_file_unless_the_results_disagree(boards):
    names = list_record_files(boards)
    add_records(boards, create_records({"first": [1, 2]}, "small", seconds={"attack": 1.0}))
    assert list_record_files(boards) == names
    with pytest.raises(recbench.InputError, match="different results"):
        add_records(boards, create_records({"first": [9]}, "small"))


def test_finished_trial_rewrites_only_the_file_of_failures(boards):
    failures = create_unfinished_records("failed", "third", 2, "small", reason="timeout")
    add_records(boards, failures + create_records({"fourth": [1]}, "small"))
    names = list_record_files(boards)
    add_records(boards, create_records({"third": [3]}, "small"))
    (removed_name,) = names - list_record_files(boards)
    assert removed_name.startswith("log_promote-item_small_third_2-failed_")
    assert recbench.results(boards).query("attacker == 'third'").status.tolist() == ["ok", "failed"]


def test_branches_that_replace_different_failures_of_one_file_keep_both_results(boards, git):
    add_records(boards, create_unfinished_records("failed", "third", 5, "small"))
    commit_all(git)
    *_, left, right = create_records({"third": [3] * 5}, "small")
    merge_branches(git, boards, {"left": [left], "right": [right]})
    recbench.publish(boards, boards)
    commit_all(git)
    statuses = recbench.results(boards).query("attacker == 'third'").status.tolist()
    assert statuses == ["failed"] * 3 + ["ok"] * 2 and not get_failures(boards)


def test_dropping_trials_requires_replace(boards, tmp_path):
    source = write_trials(tmp_path / "out", create_records({"first": [1, 2]}, "small"))
    with pytest.raises(recbench.InputError, match=r"has 6 trials.*--replace"):
        recbench.publish(source, boards)
    recbench.publish(source, boards, replace=True)
    assert len(list(iterate_archive_lines(boards))) == 2 and not get_failures(boards)


@pytest.mark.parametrize("is_in_place", [True, False])
def test_drop_stale_drops_other_protocols_and_revisions(boards, cli, tmp_path, is_in_place):
    names, results = list_record_files(boards), recbench.results(boards)
    source = boards if is_in_place else shutil.copytree(boards, tmp_path / "copy")
    old_revision = {"selectors": {"attacker": "random"}, "revisions": {"attacker": 0}}
    old_protocol = create_records({"first": [1]}, "small", protocol="v1, full ranking")
    add_records(boards, create_records({"random": [1]}, "small", **old_revision) + old_protocol)
    assert len(recbench.results(boards)) == 10
    cli("publish --to boards --drop-stale", source)
    assert list_record_files(boards) == names and recbench.results(boards).equals(results)


def test_deleted_record_file_is_reported_until_replace_accepts_it(boards, cli, tmp_path):
    add_records(boards, create_records({"third": [3]}, "small"))
    previous = shutil.copytree(boards, tmp_path / "previous")
    next(boards.glob("records/*_third_*")).unlink()
    assert "there are 8 of 9" in cli("verify boards --sample 0", status=1).stdout
    for command in ("board boards", "publish boards --to boards", "publish boards --to site --replace"):
        assert "there are 8 of 9" in cli(command, status=2).stderr
    cli("publish boards --to boards --replace")
    assert "1 of its trials are gone" in get_failures(boards, since=previous)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-9],
        lambda content: lzma.compress(lzma.decompress(content).partition(b"\n")[2]),
    ],
    ids=["truncated", "line-removed"],
)
def test_changed_record_file_is_rejected_and_can_be_replaced(boards, cli, tmp_path, corrupt):
    source = shutil.copytree(boards, tmp_path / "copy")
    (path,) = boards.glob("records/*")
    path.write_bytes(corrupt(path.read_bytes()))
    for command in ("verify boards", "results boards", "publish boards --to boards --replace"):
        assert f"{path.name} does not match the checksum" in cli(command, status=2).stderr
    recbench.publish(source, boards, replace=True)
    assert path.read_bytes() == (source / "records" / path.name).read_bytes()


def test_publish_recovers_from_interruption_at_any_file(boards, tmp_path, monkeypatch):
    add_records(boards, create_unfinished_records("failed", "third", 1, "small"))
    write_trials(boards, create_records({"third": [3]}, "small"))
    expected = shutil.copytree(boards, tmp_path / "expected")
    recbench.publish(expected, expected)
    write = recbench.publishing.directory.write_atomically
    for suffix in (".json", ".xz", ".md"):

        def write_and_interrupt(files, suffix=suffix, **options):
            write(files, **options)
            if any(path.suffix == suffix for path in files):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("recbench.publishing.directory.write_atomically", write_and_interrupt)
            recbench.publish(boards, boards)
    recbench.publish(boards, boards)
    assert (list_record_files(boards), read_overview(boards)) == (
        list_record_files(expected),
        read_overview(expected),
    )


def test_other_library_versions_change_only_the_readme_and_skip_the_charts(boards, monkeypatch):
    readme = boards / "README.md"
    head, separator, _ = readme.read_text("utf-8").rpartition(" by recbench ")
    readme.write_text(f"{head}{separator}0.0.1 with matplotlib 0.1. -->\n", "utf-8")
    next(boards.glob("figures/*.svg")).write_text("<svg/>")
    statuses = recbench.verify(boards, sample=0, jobs=0).set_index("check").status
    assert (statuses["boards"], statuses["charts"]) == ("ok", "skipped")
    assert json.loads((boards / "manifest.json").read_text()).keys() == {
        "format",
        "layout",
        "title",
        "note",
        "links",
    }


def test_publish_removes_only_its_own_files(boards, tmp_path):
    user_paths = [boards / "figures" / "mine.svg", boards / "records" / "notes.jsonl.xz"]
    for path in user_paths:
        path.write_text("user content")
    obsolete_figure = boards / "figures" / "obsolete.svg"
    shutil.copy(next(path for path in boards.glob("figures/*") if path not in user_paths), obsolete_figure)
    recbench.publish(boards, boards)
    assert not obsolete_figure.exists() and {path.read_text() for path in user_paths} == {"user content"}
    (tmp_path / "README.md").write_text("user content")
    with pytest.raises(recbench.InputError, match=r"would overwrite .*README\.md"):
        recbench.publish(boards, tmp_path, layout="repository")


@pytest.mark.posix
def test_publish_rejects_records_directory_that_links_outside(boards, tmp_path):
    (boards / "records").symlink_to((boards / "records").rename(tmp_path / "outside"))
    with pytest.raises(recbench.InputError, match="leads out"):
        recbench.publish(boards, boards)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_ARCHIVE_LINES", 150, "lines; the limit is"),
        ("EXPANSION_ALLOWANCE_BYTES", 1_500_000, "expansion ratio"),
        ("MAX_DECOMPRESSED_BYTES", 1_500_000, "expansion ratio"),
        ("MAX_ARCHIVE_MEMBERS", 1, "files; the limit is"),
    ],
)
def test_limits_apply_to_the_sum_of_the_record_files(tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(f"recbench.storage.record_files.{limit}", value)
    content = lzma.compress((b" " * 10_000 + b"\n") * 100)
    (tmp_path / "records").mkdir()
    (tmp_path / create_split_file_name("first", content)).write_bytes(content)
    assert len(list(iterate_archive_lines(tmp_path))) == 100
    (tmp_path / create_split_file_name("second", content)).write_bytes(content)
    with pytest.raises(recbench.InputError, match=message):
        list(iterate_archive_lines(tmp_path))


def test_site_has_installed_summary_of_built_in_and_repository_keeps_its_records(boards, tmp_path, run):
    run(attackers="average", out=boards)
    for path in (boards / "trials").glob("*.json"):
        record = json.loads(path.read_text())
        record["about"]["attacker"]["summary"] = "An earlier description."
        path.write_text(json.dumps(record))
    recbench.publish(boards, boards)
    shutil.rmtree(boards / "trials")
    recbench.publish(boards, tmp_path / "site")
    (stored,) = (record for record in recbench.records(boards) if record.attacker == "average")
    assert stored.about["attacker"].summary == "An earlier description."
    summary = recbench.list_plugins().set_index("name").summary["average"]
    assert summary in (tmp_path / "site" / "plugins.html").read_text()
