"""Compares every golden case with its record in golden.json."""

from functools import cache, partial

import pytest

from recbench.contracts.plugin import get_revision
from regression.cases import CASES, PROTOCOL
from regression.golden import UPDATE_COMMAND, check_protocol_moved, compare_records, read_records
from regression.runner import create_builtin_registry, run_case

RECORDS = read_records()
BUILTINS = [entry for entry in create_builtin_registry().list_entries() if entry.kind != "suite"]
has_protocol_moved = cache(partial(check_protocol_moved, CASES, RECORDS))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_case_matches_golden_record(case):
    comparison = compare_records(case, RECORDS.get(case.id), run_case(case), has_protocol_moved)
    if comparison.status != "equal":
        pytest.fail(comparison.message, pytrace=False)


@pytest.mark.parametrize("entry", BUILTINS, ids=lambda entry: f"{entry.kind} {entry.name}")
def test_builtin_has_revision_and_case(entry):
    plugin, subject = entry.load(), f"The {entry.kind} {entry.name}"
    cases = [case for case in CASES if (case.kind, case.name) == (entry.kind, entry.name)]
    assert get_revision(plugin) is not None, f"{subject} must declare `revision = 1` in its own class."
    assert cases, f"{subject} needs a case in tests/regression/cases.py. Then run `{UPDATE_COMMAND}`."
    if entry.kind == "recommender" and "warm-start" in plugin.capabilities():
        retraining_modes = {case.settings.get("retrain") for case in cases}
        assert "warm" in retraining_modes, f'{subject} implements refit and needs a case with retrain="warm".'


def test_only_plugin_under_test_is_builtin():
    builtin_names = {entry.name for entry in BUILTINS}
    for case in CASES:
        names = [value.partition(":")[0] for value in case.settings.values() if isinstance(value, str)]
        expected = [] if case.kind == PROTOCOL else [case.name]
        assert [name for name in names if name in builtin_names] == expected, case.id


def test_case_ids_are_unique():
    assert len({case.id for case in CASES}) == len(CASES)


def test_every_record_has_case():
    obsolete = RECORDS.keys() - {case.id for case in CASES}
    assert not obsolete, f"golden.json has records without a case. Run `{UPDATE_COMMAND}`."
