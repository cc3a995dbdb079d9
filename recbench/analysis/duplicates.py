"""Finds duplicate records. Leaderboards and `publish` both de-duplicate through `group_duplicates`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from recbench.storage.header import RecordLike


@lru_cache(maxsize=4096)
def _share[T: Hashable](value: T) -> T:
    """Return one object for equal values, so that the keys of many records take little memory."""
    return value


def get_trial_identity(record: RecordLike) -> Hashable:
    """Return a key that is equal for the records of one trial id with the same plugin versions."""
    return record.trial, *sorted(record.versions.values())


def get_attack_identity(record: RecordLike) -> Hashable:
    """Return a key that is equal for the records of one attack on one target.

    A target that was both sampled and requested by id has two trial ids, but one attack identity.
    """
    versions = _share(frozenset(record.versions.items()))
    return record.target or record.trial, record.budget, record.protocol, record.seed, versions


def group_duplicates[R: RecordLike](
    records: Iterable[R],
    get_identity: Callable[[R], Hashable],
    get_sort_key: Callable[[R], tuple[Any, ...]] = lambda record: (record.trial, record.device),
) -> list[list[R]]:
    """Group the records that have the same identity, with the preferred record first in each group.

    Args:
        records: The records, in any order.
        get_identity: `get_trial_identity` or `get_attack_identity`.
        get_sort_key: The order of preference, lowest first. A finished record precedes any other. It is
            called only for records that have a duplicate.
    """
    groups = defaultdict(list)
    for record in records:
        groups[get_identity(record)].append(record)
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda record: (record.status != "ok", get_sort_key(record)))
    return list(groups.values())


def sort_by_status_and_id[R: RecordLike](records: Iterable[R]) -> list[R]:
    """Return the finished records, then the others, each by trial id and device."""
    return sorted(records, key=lambda record: (record.status != "ok", record.trial, record.device))
