"""Finding records that the installed plugins and protocol would not reproduce."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from recbench.errors import InputError
from recbench.registry.registry import Registry
from recbench.storage.header import RecordLike
from recbench.storage.record import PROTOCOL_VERSION

log = logging.getLogger(__name__)


def count_stale_records(records: Iterable[RecordLike], registry: Registry) -> Counter[str]:
    """Return the number of records for each way in which they differ from what is installed.

    A plugin that is not installed is not compared.
    """
    protocols: Counter[int | None] = Counter()
    revisions: Counter[tuple[str, str, int | None]] = Counter()
    setup_counts = Counter(map(_get_setup, records))
    for (protocol_version, selectors, stored_revisions), count in setup_counts.items():
        protocols[protocol_version] += count
        plugins = (
            (
                role.replace("substitute", "recommender"),
                selector.partition(":")[0],
                dict(stored_revisions).get(role),
            )
            for role, selector in selectors
        )
        revisions.update(dict.fromkeys(plugins, count))
    stale_counts = Counter(
        {
            f"protocol {version} (installed: {PROTOCOL_VERSION})": count
            for version, count in protocols.items()
            if version != PROTOCOL_VERSION
        }
    )
    for (kind, name, revision), count in revisions.items():
        with suppress(InputError):
            if (installed := registry.find_entry(kind, name).revision) != revision:
                stored = "no revision" if revision is None else f"revision {revision}"
                stale_counts[f"{name} with {stored} (installed: {installed or 'none'})"] += count
    return stale_counts


def drop_stale_records[R: RecordLike](records: list[R], registry: Registry) -> list[R]:
    """Return the records that `count_stale_records` does not count."""
    samples = {_get_setup(record): record for record in records}
    stale_setups = {setup for setup, record in samples.items() if count_stale_records([record], registry)}
    return [record for record in records if _get_setup(record) not in stale_setups]


def _get_setup(
    record: RecordLike,
) -> tuple[int | None, tuple[tuple[str, str], ...], tuple[tuple[str, int], ...]]:
    return record.protocol_version, tuple(record.selectors.items()), tuple(record.revisions.items())


def warn_about_stale_records(records: Iterable[RecordLike], registry: Registry) -> None:
    """Log the counts of `count_stale_records`, if there are any."""
    if stale_counts := count_stale_records(records, registry):
        lines = (f"\n  {count:,} of {difference}" for difference, count in sorted(stale_counts.items()))
        log.warning(
            "Some trials are stale. Running their suite again brings them up to date.%s", "".join(lines)
        )
