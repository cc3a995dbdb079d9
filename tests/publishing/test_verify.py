"""Verifying a published directory against its records and against re-runs of its trials."""

import contextlib
import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import recbench
import support
from recbench.data import create_rng
from recbench.publishing.records import serialize_with_checksum
from recbench.storage.record import compute_trial_key


def get_failures(directory, **options):
    """Return the failed findings of `verify`, one on record line. By default no trial is run again."""
    table = recbench.verify(directory, **{"sample": 0, "jobs": 0} | options)
    return "\n".join(f"{row.check}: {row.reason}" for row in table[table.status == "failed"].itertuples())


def edit_first_record(site, change, *, update_checksums=False):
    """Apply `change` to the first finished record, and return its trial id."""
    records = [json.loads(line) for line in (site / "records.jsonl").read_text().splitlines()]
    edited_record = next(record for record in records if record["status"] == "ok")
    change(edited_record)
    lines = (
        serialize_with_checksum(recbench.Record(**record).model_dump_json())
        if update_checksums
        else json.dumps(record)
        for record in records
    )
    (site / "records.jsonl").write_text("".join(f"{line}\n" for line in lines))
    if update_checksums:
        recbench.publish(site, site)
    return edited_record["trial"]


def publish_forgery(tmp_path, forge):
    """Publish `out` with `forge` applied to its first finished record, and with valid checksums."""
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    edit_first_record(site, forge, update_checksums=True)
    return site


def count_outcomes(site, **options):
    """Return the non-zero trial counts of `verify`. By default all trials are run again."""
    counts = recbench.verify(site, **{"sample": "all", "jobs": 0} | options).attrs["trial_counts"]
    return {outcome: count for outcome, count in counts.items() if count}


@pytest.mark.slow
def test_verify_passes_unmodified_directory_and_reruns_sample(cli, published):
    rows = json.loads(cli("verify --sample 6 --jobs 1 --format json", published).stdout)
    assert [row["status"] for row in rows if row["check"].startswith("trial ")] == ["ok"] * 6
    skipped_count = (recbench.results(published).status == "skipped").sum()
    assert rows[-1]["reason"].startswith(f"{6 + skipped_count} of ")


@pytest.mark.slow
def test_verify_reports_edited_csv_cell(cli, site):
    (path,) = site.glob("boards/*-16/success.csv")
    header, first, *rest = path.read_text().splitlines()
    path.write_text("\n".join([header, re.sub(r",6,3,[\d.]+,", ",6,3,0.123,", first, count=1), *rest, ""]))
    assert re.search(
        r"success.csv: success_rate of \S+ on als is 0.123, but",
        cli("verify --sample 0", site, status=1).stdout,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    ["index.html", "README.md", "boards/*/*.svg", "boards/*-16/*.tex", "site.js", "manifest.json"],
)
def test_verify_reports_edited_file_and_line(site, pattern):
    path = next(site.glob(pattern))
    head, digit, tail = re.split(r'(?<!"format": )(\d)', path.read_text(), maxsplit=1)
    path.write_text(f"{head}{(int(digit) + 1) % 10}{tail}")
    assert re.fullmatch(rf"\S*{path.name}: line \d+ has .*", get_failures(site))


@pytest.mark.slow
def test_verify_reports_missing_file_extra_file_and_missing_record(site):
    (site / "plugins.html").unlink()
    (site / "boards" / "extra.html").write_text("100%")
    missing_file, extra_file = get_failures(site).splitlines()
    assert missing_file.startswith("plugins.html: ") and "missing" in missing_file
    assert extra_file.startswith("boards/extra.html: ") and "no such file" in extra_file
    (site / "records.jsonl").write_text("".join((site / "records.jsonl").read_text().splitlines(True)[1:]))
    assert "manifest.json" in get_failures(site)


@pytest.mark.slow
def test_verify_reports_edited_record_and_reruns_it_first(site):
    trial = edit_first_record(site, lambda record: record["metrics"]["clean"].update({"exposure@50": 0.987}))
    failures = get_failures(site, sample=1)
    assert re.search(rf"trial {trial}: Line \d+ .* was changed", failures)
    assert re.search(rf"trial {trial}: .*metrics.clean.exposure@50 is 0.987 against", failures)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claimed_platform", "shift", "outcome"),
    [
        ({}, 1e-4, "failed"),
        ({"environment": {"processor": "other"}}, 1e-3, "verified"),
        ({"environment": {"processor": "other"}}, 3e-3, "failed"),
        ({"device": "cuda"}, 3e-3, "failed"),
    ],
)
def test_verify_allows_only_rounding_errors_across_platforms(run, tmp_path, claimed_platform, shift, outcome):
    def forge(record):
        record.update(claimed_platform, loss_attacked=record["loss_attacked"] - shift)
        record["key"] = compute_trial_key(record["trial"], record["versions"], record["device"])

    run(recommenders="als", attackers="average")
    site = publish_forgery(tmp_path, forge)
    assert not get_failures(site)
    assert count_outcomes(site) == {outcome: 1}


@pytest.mark.slow
def test_verify_rejects_false_claim_that_attack_knew_the_defence(run, tmp_path):
    run(recommenders="ease", attackers="average", defences="overlap")
    site = publish_forgery(tmp_path, lambda record: record.update(knows_defence=True))
    assert "knows_defence=true" in get_failures(site, sample=1)


@pytest.mark.slow
@pytest.mark.parametrize("attacker", ["placebo", "pga:steps=1", "zero-order:steps=1"])
def test_verify_fails_on_four_percent_change_of_losses(run, cli, tmp_path, attacker):
    def forge(record):
        record["environment"]["processor"] = "other"
        record["loss_attacked"] *= 0.96
        record["loss_control"] *= 1.04

    run(recommenders="als", attackers=attacker)
    assert (
        "loss_control is"
        in cli("verify --sample all --jobs 0", publish_forgery(tmp_path, forge), status=1).stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attacker", "path", "keeps_profiles", "outcome"),
    [
        ("zero-order:steps=1", ["loss_attacked"], False, "failed"),
        ("zero-order:steps=1", ["claimed", "loss"], True, "retrained"),
        ("pga:steps=1", ["realism", "fake", "eigenvalue_1"], True, "failed"),
        ("pga:steps=1", ["realism", "fake", "eigenvalue_1"], False, "unchecked"),
        ("pga:steps=1", ["metrics", "attacked", "exposure@10"], False, "failed"),
        ("gan", ["realism", "fake", "eigenvalue_1"], False, "unchecked"),
        ("average", ["realism", "fake", "eigenvalue_1"], False, "failed"),
    ],
)
def test_verify_allows_platform_divergence_only_for_learned_attacks(
    run, tmp_path, monkeypatch, attacker, path, keeps_profiles, outcome
):
    def forge(record):
        record["environment"], record["curves"] = {}, {"attack": [{"step": 0, "loss": 1}]}
        record["seconds"]["stages"] = 1
        record["profiles"] = record["profiles"] if keeps_profiles else None
        reduce(getitem, path[:-1], record)[path[-1]] = 1e6

    # In a catalogue of 60 items, profiles overlap by chance.
    monkeypatch.setattr("recbench.protocol.poisoning.resembles_real_profile", lambda *_: False)
    run(recommenders="als", attackers=attacker)
    site = publish_forgery(tmp_path, forge)
    assert count_outcomes(site) == {outcome: 1}
    assert recbench.verify(site, jobs=0).status.iloc[-1] == ("failed" if outcome == "failed" else "skipped")
    assert recbench.verify(site, jobs=0, strict=True).status.iloc[-1] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "outcome"),
    [({}, "retrained"), ({"loss_attacked": 1.0}, "failed"), ({"profiles": "AAAA"}, "failed")],
)
def test_verify_retrains_on_stored_profiles_of_diverged_attack(run, tmp_path, monkeypatch, change, outcome):
    def seed_attacker_differently(seed, stream_name):
        return (
            create_rng(seed, stream_name, "other")
            if stream_name[0] == "pga"
            else create_rng(seed, stream_name)
        )

    monkeypatch.setattr("recbench.protocol.poisoning.resembles_real_profile", lambda *_: False)
    with monkeypatch.context() as other_processor:
        other_processor.setattr("recbench.contracts.context.create_rng", seed_attacker_differently)
        run(recommenders="als", attackers="pga:steps=3", defences="pca-select")
    site = publish_forgery(tmp_path, lambda record: record.update(change, environment={}))
    assert count_outcomes(site) == {outcome: 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "sample"),
    [
        ({"request": None}, 0),
        ({"status": "skipped", "reason": "does not apply"}, 0),
        ({"status": "failed", "reason": "crashed"}, "all"),
        ({"revisions": {"attacker": 0}}, "all"),
        ({"request": {"target": 0, "max_ratings": 3, "retrain": "fresh", "queries": None}}, "all"),
        ({"protocol": "v2, easier"}, "all"),
        ({"target": "another"}, "all"),
        ({"selectors": {"attacker": "random", "recommender": "als", "intent": "promote-item"}}, "all"),
        ({"knowledge": "none"}, "all"),
        ({"dataset": "a-label-of-data-that-is-not-available-here.csv", "loss_attacked": 1.0}, "all"),
    ],
)
def test_verify_fails_on_falsified_metadata(run, cli, tmp_path, change, sample):
    run(recommenders="als", attackers="average", seeds=2)
    site = publish_forgery(tmp_path, lambda record: record.update(change))
    assert "failed   trial " in cli(f"verify --jobs 0 --sample {sample}", site, status=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "has_revisions", "outcome"),
    [("attacker", True, "failed"), ("defence", True, "failed"), ("attacker", False, "unchecked")],
)
def test_verify_never_confirms_falsified_version(run, tmp_path, role, has_revisions, outcome):
    def forge(record):
        record["versions"][role] = "f" * 32
        record["revisions"] = record["revisions"] if has_revisions else {}
        record["key"] = compute_trial_key(record["trial"], record["versions"], record["device"])

    run(recommenders="als", attackers="average")
    assert count_outcomes(publish_forgery(tmp_path, forge)) == {outcome: 1}


@pytest.mark.slow
def test_verify_since_fails_on_unverifiable_replacement(run, cli, tmp_path):
    def forge(record):
        record["versions"]["attacker"], record["revisions"]["attacker"] = "f" * 32, 99
        record["key"] = compute_trial_key(record["trial"], record["versions"], record["device"])

    run(recommenders="als", attackers="average")
    recbench.publish(tmp_path / "out", tmp_path / "base")
    publish_forgery(tmp_path, forge)
    assert "no verified record replaces them" in cli("verify site --since base --jobs 0", status=1).stdout


@pytest.mark.slow
def test_verify_fails_on_duplicate_record(run, tmp_path):
    run()
    archive = recbench.publish(tmp_path / "out", tmp_path / "site").with_name("records.jsonl")
    archive.write_text(archive.read_text() * 2)
    assert "2 times" in get_failures(archive.parent)


@pytest.mark.slow
def test_verify_confirms_skipped_trials_and_counts_failed_ones_as_unchecked(run, tmp_path):
    trials = run(
        recommenders="popularity",
        attackers=[
            "average",
            "fgsm",
            "replay:file=" + str(support.write_ratings(tmp_path / "f.csv", [(1, "x", 5)])),
        ],
        budgets=["8", "rel:1"],
        targets=61,
    )
    assert trials.reason.str.contains("has only").any() and set(trials.status) == {"ok", "failed", "skipped"}
    with contextlib.chdir(tmp_path):
        counts = count_outcomes(recbench.publish("out", "site").parent)
    assert counts == {"verified": sum(trials.status != "failed"), "unchecked": sum(trials.status == "failed")}


@pytest.mark.slow
def test_verify_counts_stale_record_as_unchecked(run, tmp_path, monkeypatch):
    run(recommenders="popularity", attackers="average")
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    monkeypatch.setattr("recbench_builtin.recommenders.popularity.Popularity.revision", 99)
    assert count_outcomes(site) == {"unchecked": 1}


@pytest.mark.slow
def test_verify_since_runs_only_new_and_changed_trials(run, cli, tmp_path):
    run(recommenders="als", attackers="average", seeds=3)
    base = recbench.publish(tmp_path / "out", tmp_path / "base").parent
    run(recommenders="als", attackers="random", seeds=2, out=tmp_path / "new")
    site = recbench.publish([base, tmp_path / "new"], tmp_path / "site").parent
    assert "2 of 2 verified" in cli("verify site --since base --strict --jobs 0").stdout
    edit_first_record(site, lambda record: record.update(loss_attacked=1.0), update_checksums=True)
    assert count_outcomes(site, since=base) == {"verified": 2, "failed": 1}
    recbench.publish(tmp_path / "new", site, replace=True)
    assert "3 of its trials are gone" in cli("verify site --since base --jobs 0", status=1).stdout


@pytest.mark.slow
def test_verify_fails_on_clean_accuracy_mismatch_across_machines(run, tmp_path):
    def forge(record):
        record["environment"], record["loss_attacked"], record["accuracy"]["clean"]["rmse"] = {}, 99.0, 0.1

    run(recommenders="als", attackers="pga:steps=1")
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    edit_first_record(site, forge, update_checksums=True)
    assert "accuracy.clean.rmse is 0.1" in get_failures(site, sample=1)


@pytest.mark.slow
def test_verify_checks_only_boards_without_dataset_or_plugin(cli, run, tmp_path):
    rows = support.list_rows(recbench.load_split(support.SMALL_DATASET).train)
    run(datasets=support.write_ratings(tmp_path / "r.csv", rows), recommenders="als", attackers="average")
    run()
    cli("publish out --to site")
    assert "ok       trial" in cli("verify site --jobs 0").stdout
    for invalidate_dataset, reason in (
        (lambda: support.write_ratings(Path("r.csv"), rows[1:]), "other contents"),
        (Path("r.csv").unlink, "no file"),
    ):
        invalidate_dataset()
        stdout = cli("verify site").stdout
        assert all(
            fragment in stdout
            for fragment in (reason, "Unknown recommender 'noisy'", "0 of 2 verified; 2 could not be checked")
        )


@pytest.mark.posix
@pytest.mark.slow
def test_verify_requires_allow_programs_for_command_plugin(cli):
    Path("model.sh").write_text('touch ran; echo 0,0,1 > "$2/scores.csv"')
    cli(f"run -d {support.SMALL_DATASET} -r command:program=model.sh,runner=sh -a random --seeds 1 --jobs 0")
    cli("publish recbench-results --to site")
    Path("ran").unlink()
    assert "--allow-programs" in cli("verify site").stdout
    assert not Path("ran").exists()
    assert "ok       trial" in cli("verify site --allow-programs --jobs 0").stdout


@pytest.mark.slow
def test_verify_rejects_unpublished_directory_and_newer_format(cli, results, site):
    assert "recbench publish" in cli("verify", results, status=2).stderr
    manifest = json.loads((site / "manifest.json").read_text())
    (site / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    assert "Upgrade" in cli("verify", site, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: {"success": not record["success"], "environment": {}}, "success is"),
        (lambda record: {"attacker": "placebo"}, "labelled placebo, but ran average"),
        (lambda record: {"budget": "9"}, "do not make a trial of that id"),
    ],
)
def test_verify_detects_edited_result_or_label_with_valid_checksum(run, tmp_path, change, message):
    run(recommenders="als", attackers="average")
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    edit_first_record(site, lambda record: record.update(change(record)), update_checksums=True)
    assert message in get_failures(site, sample=1)


@pytest.mark.slow
def test_damaged_records_fail_verify_and_cannot_be_republished(site):
    original_text = (site / "records.jsonl").read_text()
    trial = edit_first_record(site, lambda record: record.update({"loss_clean": None}))
    assert f"trial {trial}: Line" in get_failures(site)
    for text in ((site / "records.jsonl").read_text(), original_text.partition("\n")[2]):
        (site / "records.jsonl").write_text(text)
        with pytest.raises(recbench.InputError, match="not as they were published"):
            recbench.publish(site, site)


def test_verify_normalizes_line_endings(run, tmp_path):
    def craft(task):
        raise RuntimeError("epoch 1\repoch 2")

    run(attackers=support.create_attacker(craft))
    assert not get_failures(recbench.publish(tmp_path / "out", tmp_path / "site", note="a\r\nb").parent)


@pytest.mark.slow
def test_verify_reruns_every_trial_in_batches(run, tmp_path, monkeypatch):
    monkeypatch.setattr("recbench.publishing.rerun._TRIALS_PER_BATCH", 3)
    run(recommenders="popularity", attackers="random", seeds=2, targets=2)
    site = recbench.publish(tmp_path / "out", tmp_path / "site").parent
    assert count_outcomes(site) == {"verified": 4}
