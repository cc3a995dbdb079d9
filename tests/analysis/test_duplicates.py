"""De-duplication of records, for leaderboards and for publishing."""

import pytest

import recbench
from recbench.analysis.results import normalize_records
from recbench.publishing.records import drop_repeated_targets, merge_records


def create_record(trial, requested_target=0, **overrides):
    fields = {
        "trial": trial,
        "key": trial,
        **dict.fromkeys(["dataset", "recommender", "attacker", "intent", "protocol", "knowledge"], "x"),
        "defence": None,
        "budget": "5%",
        "seed": 0,
        "target": "u1",
        "threat": "poisoning",
        "device": "cpu",
        "selectors": {},
        "versions": {"attacker": "version-1"},
        "request": {"target": requested_target, "max_ratings": "mean", "retrain": "fresh", "queries": None},
        "status": "ok",
        **dict.fromkeys(["loss_clean", "loss_control", "loss_attacked"], 1.0),
        **dict.fromkeys(["success", "control_success"], False),
    }
    return recbench.Record(**fields | overrides)


def dump_json(record):
    return record.model_dump_json().encode()


def get_trial_ids(records):
    return sorted(record.trial for record in records)


def test_normalize_records_keeps_one_finished_record_of_each_attack():
    records = [
        create_record("c", ["u1"]),
        create_record("a", status="failed"),
        create_record("b", 1),
        create_record("d", seed=1),
        create_record("e", versions={"attacker": "version-2"}),
    ]
    assert get_trial_ids(normalize_records(records)) == ["b", "d", "e"]
    assert get_trial_ids(normalize_records(records, keep_duplicates=True)) == list("abcde")


def test_normalize_records_adds_version_suffix_only_within_a_protocol():
    records = [
        create_record(version, protocol=protocol, versions={"attacker": version})
        for version, protocol in (("aaa", "v1, p"), ("bbb", "v2, p"), ("ccc", "v2, p"))
    ]
    assert [record.attacker for record in normalize_records(records[:2])] == ["x", "x"]
    assert [record.attacker for record in normalize_records(records)] == ["x", "x@bbb", "x@ccc"]


def test_normalize_records_keeps_all_trials_without_a_target():
    records = [create_record(trial, status="skipped", target=None) for trial in "ab"]
    assert get_trial_ids(normalize_records(records)) == ["a", "b"]


def test_merge_records_prefers_finished_then_cpu_then_least_redacted():
    by_preference = [
        create_record("a"),
        create_record("a", target="(hidden) 0"),
        create_record("a", device="cuda"),
        create_record("a", status="failed"),
    ]
    for index, expected in enumerate(by_preference):
        assert merge_records(by_preference[index:], dump_json, lambda _: 0) == [expected]
        assert merge_records(reversed(by_preference[index:]), dump_json, lambda _: 0) == [expected]


def test_merge_records_keeps_each_finished_version_and_drops_failed_versions():
    finished = [create_record("a", key=version, versions={"attacker": version}) for version in "12"]
    failed = create_record("a", status="failed", versions={"attacker": "3"})
    assert merge_records([failed, *finished], dump_json, lambda _: 0) == finished


@pytest.mark.parametrize(
    ("salt", "sampled_status", "expected_ids"),
    [
        ("", "ok", ["sampled"]),
        ("", "failed", ["explicit", "sampled"]),
        ("secret", "ok", ["explicit", "sampled"]),
        (None, "ok", ["explicit", "sampled"]),
    ],
)
def test_drop_repeated_targets_drops_only_unsalted_explicit_duplicates(salt, sampled_status, expected_ids):
    records = [
        create_record("explicit", ["u1"], user_id_salt=salt),
        create_record("sampled", user_id_salt=salt, status=sampled_status),
    ]
    assert get_trial_ids(drop_repeated_targets(records)) == expected_ids
