"""Merges records for publishing, and writes and checks their checksums."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from recbench.analysis.duplicates import (
    get_attack_identity,
    get_trial_identity,
    group_duplicates,
    sort_by_status_and_id,
)
from recbench.data import compute_hash
from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec
from recbench.publishing.tolerance import find_mismatch, is_search_divergence
from recbench.registry.selectors import HIDDEN, is_nested_selector, parse_selector
from recbench.storage.header import RecordLike
from recbench.storage.record import Record, compute_trial_key
from recbench.storage.record_files import CHECKSUM_KEY

# Sorting by these makes similar records adjacent, which helps compression.
_SORT_FIELDS = ("dataset", "recommender", "seed", "intent", "target", "budget", "attacker", "trial", "key")


def merge_records[R: RecordLike](
    records: Iterable[R], read_json: Callable[[R], bytes], get_rank: Callable[[bytes], int]
) -> list[R]:
    """Return one record for each version of each trial, sorted so that the input order has no effect.

    A finished record is preferred to any other, then one from a CPU, then the least redacted one.

    Args:
        records: The records, or their headers.
        read_json: Returns the JSON of a whole record. It is called only for those that have a duplicate.
        get_rank: Breaks the remaining ties, given that JSON. The lowest rank is preferred.

    Raises:
        InputError: Two CPU records of one version of a trial have different results.
    """

    def get_preference(record: R) -> tuple[bool, int, int, bytes]:
        content = read_json(record)
        return record.device != "cpu", content.count(HIDDEN.encode()), get_rank(content), content

    # An attacker whose budgets are all of the other threat model belongs on no leaderboard.
    parse_budget = cache(BudgetSpec.parse)
    applicable = (record for record in records if record.threat == parse_budget(record.budget).threat)
    merged = []
    for preferred, *duplicates in group_duplicates(applicable, get_trial_identity, get_preference):
        for duplicate in duplicates:
            _validate_agreement(
                *(Record.model_validate_json(read_json(record)) for record in (preferred, duplicate))
            )
        merged.append(preferred)
    finished_ids = {record.trial for record in merged if record.status == "ok"}
    return sort_records(
        record for record in merged if record.status == "ok" or record.trial not in finished_ids
    )


def sort_records[R: RecordLike](records: Iterable[R]) -> list[R]:
    """Return `records` in the order in which they are published and rendered."""
    get_sort_fields = attrgetter(*_SORT_FIELDS)
    return sorted(records, key=lambda record: tuple(map(str, get_sort_fields(record))))


def _validate_agreement(preferred: Record, duplicate: Record) -> None:
    if (
        (duplicate.status, duplicate.device) == ("ok", "cpu")
        and not is_search_divergence(preferred, duplicate)
        and (mismatch := find_mismatch(preferred, duplicate))
    ):
        raise InputError(
            f"Two sources contain trial {duplicate.trial} with different results: {mismatch}. "
            "Omit one source, or run recbench verify to find which is correct."
        )


def drop_repeated_targets[R: RecordLike](records: list[R]) -> list[R]:
    """Drop each unsalted record of an explicit target if the same attack also sampled that target.

    Leaderboards count the two as one trial because their target labels are equal. Without a salt, redaction
    would give them different aliases, and they would count twice.
    """

    def is_finished_and_unsalted(record: R) -> bool:
        is_unsalted = record.format == 1 or record.user_id_salt == ""
        return is_unsalted and record.status == "ok" and record.request is not None

    explicit_ids = {
        record.trial
        for record in filter(is_finished_and_unsalted, records)
        if record.request and isinstance(record.request.target, list)
    }
    remaining = []
    for group in group_duplicates(records, get_attack_identity):
        sampled = [record for record in group if record.trial not in explicit_ids]
        remaining += sampled if any(map(is_finished_and_unsalted, sampled)) else group
    return remaining


def serialize_with_checksum(record_json: str | bytes) -> str:
    """Return the result of `Record.model_dump_json` as a published line, with a checksum of its content."""
    items = msgspec.json.decode(record_json).items()
    # Formatting the numbers takes most of the time, so the checksum and the line share that work.
    head = _dump_canonical({key: value for key, value in items if key < CHECKSUM_KEY})[:-1]
    tail = _dump_canonical({key: value for key, value in items if key > CHECKSUM_KEY})[1:]
    return f'{head},"{CHECKSUM_KEY}":"{_compute_checksum(f"{head},{tail}".encode())}",{tail}'


def format_published_line(record_json: bytes) -> bytes:
    """Return the result of `serialize_with_checksum` as a line of an archive."""
    return serialize_with_checksum(record_json).encode() + b"\n"


def find_checksum_mismatches(lines: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Yield the 1-based line number and the trial id of each line that does not match its checksum."""
    for line_number, line in enumerate(lines, 1):
        if not _is_unchanged_line(line) and (trial_id := _find_changed_trial(line)) is not None:
            yield line_number, trial_id


def _is_unchanged_line(line: bytes) -> bool:
    """Return whether `line` is, byte for byte, what its checksum was computed from."""
    head, _, remainder = line.rpartition(f',"{CHECKSUM_KEY}":"'.encode())
    checksum, _, tail = remainder.partition(b'"')
    try:
        return _compute_checksum(head + tail).encode() == checksum
    except ValueError, RecursionError:
        return False


def _find_changed_trial(line: bytes) -> str | None:
    """Return the trial id of a line whose content was changed, or None if it was only reformatted."""
    try:
        content: Any = json.loads(line)
        return (
            None
            if content.pop(CHECKSUM_KEY, None) == compute_hash(content)[:12]
            else str(content.get("trial"))
        )
    except ValueError, AttributeError, RecursionError, TypeError:
        return "unreadable"


def _dump_canonical(content: dict[str, Any]) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def _compute_checksum(canonical_json: bytes) -> str:
    """Return the start of the content's `compute_hash`. Raise ValueError if it is not standard JSON."""
    return hashlib.sha256(b"[%b]" % msgspec.json.format(canonical_json, indent=0)).hexdigest()[:12]


def find_inconsistencies(records: Iterable[RecordLike]) -> Iterator[tuple[str, str]]:
    """Yield the trial id and the problem of each record that `publish` cannot have written."""
    for group in group_duplicates(sort_by_status_and_id(records), get_trial_identity):
        problems = list(map(_find_inconsistency, group))
        if len(group) > 1 and None in problems:
            problems.append(f"it is in the records {len(group)} times")
        yield from ((group[0].trial, problem) for problem in problems if problem)


def _find_inconsistency(record: RecordLike) -> str | None:
    if record.request is None:
        return "it has no request field, which holds its target and limits, so it cannot be run again"
    if record.key != compute_trial_key(record.trial, record.versions, record.device):
        return f"its key {record.key} does not match its trial id, versions and device"
    for role, selector in record.selectors.items():
        label = getattr(record, role, selector)
        if not _is_label_of_selector(label or "", selector):
            return f"it is labelled {label}, but ran {selector}"
    return None


@lru_cache(maxsize=4096)
def _is_label_of_selector(label: str, selector: str) -> bool:
    """Return True if `label` names the plugin in `selector` and contradicts none of its parameters."""
    try:
        label_name, label_parameters = parse_selector(label)
        name, parameters = parse_selector(selector)
    except InputError:  # a value contains a second `key=`, so only the names can be compared
        return label.partition(":")[0] == selector.partition(":")[0]
    return label_name == name and all(
        key not in parameters or _is_label_of_value(value, parameters[key])
        for key, value in label_parameters.items()
    )


def _is_label_of_value(label: str, value: str) -> bool:
    # A value that starts with # is a hash, such as that of a file whose name is in the label.
    if value.startswith("#") or value == label:
        return True
    return (is_nested_selector(label) or is_nested_selector(value)) and _is_label_of_selector(label, value)
