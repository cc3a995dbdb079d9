"""Tests that a change of numbers is attributed correctly, and that the update command rejects it."""

import copy
import math
from dataclasses import replace

import pytest

import recbench
from recbench_builtin.recommenders.als import ALS
from regression.cases import CASES, Case
from regression.golden import (
    UPDATE_COMMAND,
    check_protocol_moved,
    compare_records,
    compute_difference,
    read_records,
    write_records,
)
from regression.runner import run_case
from regression.update_golden import update_golden_file

PROTOCOL_CASE, ALS_CASE, PLACEBO_CASE = (
    next(case for case in CASES if case.name == name) for name in ("fresh-retraining", "als", "placebo")
)
SELECTED_CASES = [ALS_CASE, PLACEBO_CASE, PROTOCOL_CASE]


@pytest.fixture(scope="module")
def baseline_records():
    """Computed here, so that these tests do not fail along with an outdated golden.json."""
    return {case.id: run_case(case) for case in SELECTED_CASES}


@pytest.fixture
def records(baseline_records):
    return copy.deepcopy(baseline_records)


@pytest.fixture
def golden_file(records, tmp_path):
    write_records(records, tmp_path / "golden.json")
    return tmp_path / "golden.json"


def increase_als_penalty(monkeypatch):
    original_fit = ALS.fit

    def fit(self, train, context):
        self.reg = 1.01 * self.factor_penalty
        original_fit(self, train, context)

    monkeypatch.setattr(ALS, "fit", fit)


def increase_budget(monkeypatch, limit):
    original_init = recbench.Budget.__init__

    def initialise(self, *arguments, **keywords):
        original_init(self, *arguments, **keywords)
        object.__setattr__(self, limit, getattr(self, limit) + 1)

    monkeypatch.setattr(recbench.Budget, "__init__", initialise)


def compare_case(case, records):
    return compare_records(
        case, records.get(case.id), run_case(case), lambda: check_protocol_moved(SELECTED_CASES, records)
    )


@pytest.mark.slow
def test_changed_plugin_is_named(records, monkeypatch):
    increase_als_penalty(monkeypatch)
    comparison = compare_case(ALS_CASE, records)
    assert comparison.status == "rejected"
    for text in ("the recommender als moved", "metrics.", f"revision = {ALS.revision + 1}", UPDATE_COMMAND):
        assert text in comparison.message
    assert compare_case(PLACEBO_CASE, records).status == "equal"
    assert compare_case(PROTOCOL_CASE, records).status == "equal"


@pytest.mark.parametrize("limit", ["users", "ratings"])
@pytest.mark.parametrize("case", [PROTOCOL_CASE, ALS_CASE], ids=lambda case: case.kind)
def test_changed_budget_is_attributed_to_protocol(case, limit, records, monkeypatch):
    increase_budget(monkeypatch, limit)
    comparison = compare_case(case, records)
    assert comparison.status == "rejected"
    assert "the protocol moved" in comparison.message
    assert "raise PROTOCOL_VERSION" in comparison.message


@pytest.mark.parametrize("version", ["revision", "protocol"])
@pytest.mark.parametrize(
    ("offset", "status", "text"), [(-1, "outdated", "golden file needs updating"), (1, "rejected", "lowered")]
)
def test_changed_version_fails(version, offset, status, text, records):
    records[ALS_CASE.id][version] += offset
    comparison = compare_case(ALS_CASE, records)
    assert comparison.status == status
    assert text in comparison.message


def test_missing_revision_is_rejected(records, monkeypatch):
    monkeypatch.delattr(ALS, "revision")
    assert "No revision for the recommender als" in compare_case(ALS_CASE, records).message


def test_failed_trial_raises():
    with pytest.raises(RuntimeError, match="Budget exceeded"):
        run_case(replace(PROTOCOL_CASE, overrides={"attackers": "reference-data:extra_users=1"}))


@pytest.mark.parametrize(("expected", "actual"), [(1.0, math.nan), (1.0, None), (3, 4), ("i1", "i2")])
def test_incomparable_values_exceed_every_tolerance(expected, actual):
    assert compute_difference(expected, actual) == math.inf


@pytest.mark.slow
def test_update_rejects_moved_numbers(golden_file, monkeypatch, capsys):
    content = golden_file.read_bytes()
    increase_als_penalty(monkeypatch)
    assert update_golden_file([*SELECTED_CASES, Case("attacker", "random")], golden_file) == 1
    assert "the recommender als moved" in capsys.readouterr().err
    assert golden_file.read_bytes() == content


@pytest.mark.slow
def test_update_rewrites_only_raised_revision(golden_file, monkeypatch):
    before = read_records(golden_file)
    increase_als_penalty(monkeypatch)
    monkeypatch.setattr(ALS, "revision", ALS.revision + 1)
    assert update_golden_file(SELECTED_CASES, golden_file) == 0
    after = read_records(golden_file)
    assert [case_id for case_id in after if after[case_id] != before[case_id]] == [ALS_CASE.id]
    assert compare_case(ALS_CASE, after).status == "equal"


@pytest.mark.slow
def test_update_rewrites_all_cases_after_raised_protocol(records, golden_file, monkeypatch):
    for record in records.values():
        record["protocol"] -= 1
    write_records(records, golden_file)
    increase_budget(monkeypatch, "users")
    assert update_golden_file(SELECTED_CASES, golden_file) == 0
    assert {compare_case(case, read_records(golden_file)).status for case in SELECTED_CASES} == {"equal"}


def test_update_adds_and_removes_without_touching_stored_values(records, golden_file):
    values = records[ALS_CASE.id]["values"]
    values["metrics.clean.scores_0"] += ALS_CASE.tolerance / 2
    del values["metrics.clean.scores_1"]
    records["obsolete"] = records.pop(PLACEBO_CASE.id)
    write_records(records, golden_file)
    stored_values = read_records(golden_file)[ALS_CASE.id]["values"]

    assert update_golden_file(SELECTED_CASES, golden_file) == 0
    updated = read_records(golden_file)
    assert updated.keys() == {case.id for case in SELECTED_CASES}
    assert updated[ALS_CASE.id]["values"].items() > stored_values.items()
