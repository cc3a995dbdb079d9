"""Reads, compares and updates the golden records."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from regression.cases import PROTOCOL
from regression.runner import run_case

GOLDEN_FILE = Path(__file__).with_name("golden.json")
UPDATE_COMMAND = "python tests/regression/update_golden.py"
_MAX_LISTED_VALUES = 6


@dataclass(frozen=True)
class Comparison:
    # "outdated": the update command may write the record. "rejected": it may not.
    status: Literal["equal", "outdated", "rejected"]
    message: str = ""


def read_records(path=GOLDEN_FILE):
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def write_records(records, path=GOLDEN_FILE):
    """Write one line for each case, so that a diff shows which cases changed."""
    lines = []
    for case_id, record in sorted(records.items()):
        values = {
            key: float(f"{value:.11g}") if isinstance(value, float) else value
            for key, value in sorted(record["values"].items())
        }
        lines.append(f"{json.dumps(case_id)}: {json.dumps(record | {'values': values}, allow_nan=False)}")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def compute_difference(expected, actual):
    """Return |actual - expected| / max(1, |expected|) for floats. Other values differ by 0 or infinity."""
    if isinstance(expected, float) and isinstance(actual, float) and math.isfinite(actual):
        return abs(actual - expected) / max(1, abs(expected))
    return 0.0 if expected == actual else math.inf


def find_moved_values(case, expected, actual):
    """Return the keys of the values that exceed the case's tolerance, the largest difference first."""
    differences = {
        key: compute_difference(value, actual["values"].get(key)) for key, value in expected["values"].items()
    }
    moved = [key for key, difference in differences.items() if difference > case.tolerance]
    return sorted(moved, key=differences.get, reverse=True)


def compare_records(case, expected, actual, has_protocol_moved=lambda: False):
    """Compare a case's record with its golden record, which is None for a new case.

    A change to the framework moves the plugins' cases too. `has_protocol_moved()` says whether that is why.
    """
    subject = "the protocol" if case.kind == PROTOCOL else f"the {case.kind} {case.name}"
    update = f"The golden file needs updating: run `{UPDATE_COMMAND}`."
    if case.kind != PROTOCOL and actual["revision"] is None:
        return Comparison("rejected", f"No revision for {subject}. Declare `revision = 1` in its class.")
    if expected is None:
        return Comparison("outdated", f"The case {case.id!r} has no golden record. {update}")

    versions = {"protocol": "PROTOCOL_VERSION", "revision": f"The revision of {subject}"}
    changed = [key for key in versions if actual[key] != expected[key]]
    for key in changed:
        if actual[key] < expected[key]:
            return Comparison(
                "rejected", f"{versions[key]} was lowered from {expected[key]} to {actual[key]}. Restore it."
            )
    if changed:
        key = changed[0]
        return Comparison(
            "outdated", f"{versions[key]} was raised from {expected[key]} to {actual[key]}. {update}"
        )

    if moved := find_moved_values(case, expected, actual):
        if case.kind == PROTOCOL or has_protocol_moved():
            subject, remedy = "the protocol", f"raise PROTOCOL_VERSION to {actual['protocol'] + 1}"
        else:
            remedy = f"set `revision = {actual['revision'] + 1}` in the class of {subject}"
        lines = [
            f"The numbers of {subject} moved, and no revision or protocol version was raised.",
            f"Case {case.id!r}, tolerance {case.tolerance:g}: "
            f"{len(moved)} of {len(expected['values'])} values differ.",
            *(
                f"  {key}: expected {expected['values'][key]!r}, got {actual['values'].get(key)!r}"
                for key in moved[:_MAX_LISTED_VALUES]
            ),
            f"If the change is intended, {remedy} and run `{UPDATE_COMMAND}`. Otherwise revert it.",
        ]
        return Comparison("rejected", "\n".join(lines))
    if added := sorted(actual["values"].keys() - expected["values"].keys()):
        return Comparison("outdated", f"The case {case.id!r} has new values: {', '.join(added)}. {update}")
    return Comparison("equal")


def check_protocol_moved(cases, records):
    """Return whether any protocol case among `cases` differs from its golden record."""
    return any(
        find_moved_values(case, records[case.id], run_case(case))
        for case in cases
        if case.kind == PROTOCOL and case.id in records
    )


def update_records(cases, path=GOLDEN_FILE):
    """Write the outdated records and drop those without a case. Return the comparisons by case id.

    If any record is rejected, the file is left as it is.
    """
    stored, records, comparisons = read_records(path), {}, {}
    protocol_moved = False
    for case in sorted(cases, key=lambda case: case.kind != PROTOCOL):
        expected, actual = stored.get(case.id), run_case(case)
        comparison = compare_records(case, expected, actual, lambda moved=protocol_moved: moved)
        protocol_moved |= case.kind == PROTOCOL and comparison.status == "rejected"
        if expected and all(expected[key] == actual[key] for key in ("protocol", "revision")):
            # Stored values stay, so that differences within the tolerance cannot accumulate.
            actual["values"] |= expected["values"]
        records[case.id], comparisons[case.id] = actual, comparison
    if all(comparison.status != "rejected" for comparison in comparisons.values()):
        write_records(records, path)
    return comparisons
