"""Merging results directories into a published directory."""

import json
import re
import shutil
import tomllib

import pandas as pd
import pytest

import recbench
import support


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_board_csv(directory, suffix, kind):
    (path,) = directory.glob(f"boards/*-{suffix}/{kind}*.csv")
    return pd.read_csv(path)


@pytest.mark.slow
def test_publish_output_is_independent_of_source_partitioning(results, published, tmp_path):
    for index, path in enumerate(sorted((results / "trials").glob("*.json"))):
        (tmp_path / str(index % 2) / "trials").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / str(index % 2) / "trials")
    for name, sources in {"halves": [tmp_path / "1", tmp_path / "0"], "again": [published, results]}.items():
        recbench.publish(sources, tmp_path / name, note="Made-up data.")
        assert read_files(tmp_path / name) == read_files(published)


def test_published_board_matches_trial_means(results, published):
    trials = recbench.results(results).query("budget == '16' and recommender != 'als:dim=2'")
    trials["effect"] = trials.loss_control - trials.loss_attacked
    expected = trials.groupby(["attacker", "recommender"])[["success", "effect"]].mean()
    actual = read_board_csv(published, "16", "success").set_index(["attacker", "recommender"]).sort_index()
    assert actual.success_rate.tolist() == pytest.approx(expected.success.tolist(), abs=1e-6)
    assert actual.net_effect.tolist() == pytest.approx(expected.effect.tolist(), abs=1e-6)


def test_common_board_includes_recommender_with_fewer_attacks(results, published):
    common = read_board_csv(published, "16-common", "success")
    assert set(common.attacker) == {"placebo", "average"}
    assert (common.recommender.nunique(), set(common.trials)) == (4, {2})
    assert read_board_csv(published, "16-common", "robustness").coverage.tolist() == [1] * 4
    api_board = recbench.board(results, common=True).query("budget == '16'")
    assert api_board.net_effect.tolist() == pytest.approx(common.net_effect.tolist(), abs=1e-6)


def test_publish_writes_provenance_and_no_local_paths(results, published):
    record = json.loads((published / "records.jsonl").read_text().splitlines()[0])
    assert record["format"] == 2
    assert {"processor", "numpy", "recbench-adversarial"} <= record["environment"].keys()
    assert record["versions"]["dataset"] == recbench.load_split(support.SMALL_DATASET).fingerprint
    files = read_files(published)
    assert {name.rpartition(".")[2] for name in files} == {
        "jsonl",
        "json",
        "toml",
        "html",
        "md",
        "csv",
        "tex",
        "svg",
        "css",
        "js",
    }
    published_text = b"".join(files.values()).decode()
    assert not re.search(
        f"/home|ann lee|secret|weights.pt|site-packages|{re.escape(str(results.parent))}|conftest",
        published_text,
    )


@pytest.mark.slow
def test_publish_separates_boards_by_data_and_protocol(run, tmp_path, caplog):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    for name, ratings in (("a", rows), ("b", rows[1:])):
        (tmp_path / name).mkdir()
        run(datasets=support.write_ratings(tmp_path / name / "r.csv", ratings), out=tmp_path / name)
    run(datasets=tmp_path / "a" / "r.csv", max_ratings=5, out=tmp_path / "c")
    site = recbench.publish([tmp_path / name for name in "abc"], tmp_path / "site").parent
    assert [pd.read_csv(path).trials.tolist() for path in site.glob("boards/*/success.csv")] == [[1]] * 3
    assert (site / "README.md").read_text().count("| Recommender |") == 3
    assert "r.csv names different data" in caplog.text


def test_publish_rejects_sources_with_conflicting_results(run, tmp_path):
    run()
    (path,) = shutil.copytree(tmp_path / "out", tmp_path / "other").glob("trials/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"loss_attacked": -3.0}))
    with pytest.raises(recbench.InputError, match=r"different results: loss_attacked"):
        recbench.publish([tmp_path / "out", tmp_path / "other"], tmp_path / "site")


@pytest.mark.slow
def test_publish_preserves_existing_trials_and_user_files(run, site, tmp_path):
    run()
    (site / "notes.txt").write_text("user content")
    original = read_files(site)
    with pytest.raises(recbench.InputError, match="--replace"):
        recbench.publish(tmp_path / "out", site)
    assert read_files(site) == original
    recbench.publish(tmp_path / "out", site, replace=True)
    assert (len(list(site.glob("boards/*"))), (site / "notes.txt").read_text()) == (1, "user content")
    assert "Made-up data." in (site / "index.html").read_text()
    (tmp_path / "README.md").write_text("user content")
    with pytest.raises(recbench.InputError, match=r"would overwrite .*README\.md"):
        recbench.publish(tmp_path / "out", tmp_path)


@pytest.mark.slow
def test_publish_rejects_manifest_path_outside_directory(site, tmp_path):
    (tmp_path / "unrelated").write_text("kept")
    manifest = json.loads((site / "manifest.json").read_text())
    (site / "manifest.json").write_text(
        json.dumps(manifest | {"files": [*manifest["files"], "boards/../../unrelated"]})
    )
    with pytest.raises(recbench.InputError, match="leads out"):
        recbench.publish(site, site)
    assert (tmp_path / "unrelated").exists()


@pytest.mark.slow
def test_publish_compresses_large_archive_losslessly(site, monkeypatch):
    original = recbench.results(site)
    monkeypatch.setattr("recbench.publishing.directory._MAX_UNCOMPRESSED_BYTES", 1000)
    recbench.publish(site, site)
    assert [path.name for path in site.glob("records*")] == ["records.jsonl.xz"]
    assert recbench.results(site).equals(original)
    assert "failed" not in set(recbench.verify(site, sample=0).status)


@pytest.mark.slow
def test_published_suite_plans_exactly_the_published_trials(run, tmp_path):
    plugins = {"recommenders": ["popularity", "als"], "attackers": ["random", "noise"]}
    run(**plugins, budgets=["2", "5%", "l2:1"], seeds=2, targets=2)
    run(**plugins | {"attackers": "random"}, target_ids=["i3", "i4+i5"], max_ratings=4, retrain="warm")
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    planned = recbench.plan(site / "suite.toml", out=site)
    assert planned.to_run.sum() == 0
    assert planned.cached.sum() + planned.skipped.sum() == len(recbench.results(site)) == 28


def test_published_suite_is_valid_toml_for_special_characters(run, tmp_path):
    class TaggedRecommender(support.NoisyRecommender):
        tag: str = ""

    label = run(recommenders=TaggedRecommender(tag='"é\x7f')).recommender.item()
    site = recbench.publish(tmp_path / "out", tmp_path / "site", include="arguments").parent
    (part,) = tomllib.loads((site / "suite.toml").read_text("utf-8"))["parts"]
    assert part["recommenders"] == [label]


@pytest.mark.slow
def test_publish_escapes_labels_in_markdown_and_csv(run, tmp_path):
    class TaggedRecommender(support.NoisyRecommender):
        tag: str = ""

    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    data = support.write_ratings(tmp_path / "=SUM(1)|<b>.csv", rows)
    run(datasets=data, recommenders=TaggedRecommender(tag="](x) [y](z) |*a*"))
    site = recbench.publish(tmp_path / "out", tmp_path / "site", title="# <i>", include="arguments").parent
    (board_directory,) = (site / "boards").iterdir()
    assert pd.read_csv(board_directory / "success.csv").dataset[0] == "'=SUM(1)|<b>.csv"
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    for directory in (site, board_directory):
        html = markdown.render((directory / "README.md").read_text())
        assert "=SUM(1)|&lt;b&gt;.csv" in html
        assert "noisy<br><sub>tag=](x) [y](z) |*a*</sub>" in html
        assert not re.search('<b>|<i>|<em>|href="[xz]"', html)
