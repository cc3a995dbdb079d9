"""Verifying published leaderboards."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from recbench.analysis.results import ResultsBuilder
from recbench.api.running import validate_jobs, validate_timeout
from recbench.data import compute_hash
from recbench.errors import InputError
from recbench.execution.machine import count_available_cores
from recbench.execution.runner import create_local_factory
from recbench.publishing.directory import find_file_differences
from recbench.publishing.manifest import RECBENCH_VERSION, read_manifest, validate_record_count
from recbench.publishing.records import find_checksum_mismatches, find_inconsistencies, sort_records
from recbench.publishing.replanning import Replanner
from recbench.publishing.repository import render_repository_files
from recbench.publishing.rerun import Finding, TrialVerifier
from recbench.publishing.site import MATPLOTLIB_VERSION, SiteInfo, render_site_files
from recbench.registry.discovery import PluginFiles, discover_plugins, read_plugin_files
from recbench.storage.header import RecordHeader
from recbench.storage.record import Record
from recbench.storage.record_files import iterate_archive_lines, parse_record
from recbench.storage.staleness import warn_about_stale_records
from recbench.storage.store import ResultStore

log = logging.getLogger(__name__)

DEFAULT_SAMPLE_SIZE = 5


class _PreviousRecord(NamedTuple):
    """A record of the directory `since`."""

    trial_id: str
    content_hash: str


def verify(
    directory: str | Path,
    *,
    sample: int | str | None = None,
    since: str | Path | None = None,
    strict: bool = False,
    seed: int | None = None,
    jobs: int | None = None,
    timeout: float = 3600,
    allow_programs: bool = False,
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Check that a published directory's boards follow from its records, and run a sample of them again.

    Args:
        directory: The published directory.
        sample: How many trials to run again, or `all`. The default is 5, and with `since` it is `all`.
        since: An earlier copy of the directory. Only trials that are new or changed are run.
        strict: Fail if a trial that was drawn cannot be verified in full.
        seed: Makes the sample repeatable.
        jobs: The number of worker processes; 0 runs in this process, with no timeout.
        timeout: The seconds after which a trial counts as not checked.
        allow_programs: Run the programs that records name.
        plugins: Plugin files that the trials need.

    Returns:
        A row for each finding, whose `status` is ok, failed or skipped. The last row counts the trials by
        outcome, and so does `attrs["trial_counts"]`. Charts that another version of matplotlib drew are
        skipped.

    Raises:
        InputError: `directory` or `since` is not a published directory, or an argument is out of range.
    """
    jobs = count_available_cores() if jobs is None else jobs
    sample = ("all" if since else DEFAULT_SAMPLE_SIZE) if sample is None else sample
    if sample != "all" and not (str(sample).isdecimal() and len(str(sample)) < 20):
        raise InputError(f"sample must be a number of trials, or all; got {str(sample)[:40]}.")
    validate_jobs(jobs)
    validate_timeout(timeout, jobs=None)  # jobs=0 ignores the timeout, which has a default here
    if seed is not None and seed < 0:
        raise InputError(f"seed must be 0 or more; got {seed}.")
    store = ResultStore(directory)
    read_manifest(store.directory)
    previous_by_key = {} if since is None else _read_previous_records(Path(since))
    builder, unchanged_positions = ResultsBuilder(), set()

    def add_record(content: bytes, location: str) -> RecordHeader | None:
        header = builder.add_json(content, location)
        previous = header and previous_by_key.get(header.key)
        if header and previous and previous.content_hash == _hash_record(Record.model_validate_json(content)):
            unchanged_positions.add(header.position)
        return header

    records_by_line = dict(store.iterate_archived_records(add_record, skip_damaged=True))
    line_numbers, records = list(records_by_line), list(records_by_line.values())
    if not records:
        raise InputError(f"{directory} has no records. Fetch it again.")
    modified_lines = dict(find_checksum_mismatches(iterate_archive_lines(store.directory)))
    findings = _check_records(store, records, modified_lines)
    findings += _check_pages(store.directory, sort_records(records), builder, strict)
    candidates = [record for record in records if record.position not in unchanged_positions]
    keys = {record.key for record in records}
    dropped_ids = {previous.trial_id for key, previous in previous_by_key.items() if key not in keys}

    def read_records(headers: list[RecordHeader]) -> list[Record]:
        requested = [line_numbers[header.position] for header in headers]
        whole_records = dict(store.iterate_archived_records(parse_record, line_numbers=set(requested)))
        if len(whole_records) < len(requested):
            raise InputError(f"The records in {directory} changed while they were verified. Verify again.")
        return [whole_records[line_number] for line_number in requested]

    plugin_files = read_plugin_files(plugins)
    registry = discover_plugins(plugin_files)
    warn_about_stale_records(records, registry)
    replanner = Replanner(records, registry, allow_programs=allow_programs)
    verifier = TrialVerifier(replanner, create_local_factory(plugin_files, jobs, timeout), read_records)
    runnable = [record for record in candidates if record.status != "skipped"]
    shuffled = (runnable[index] for index in np.random.default_rng(seed).permutation(len(runnable)))
    modified_ids = {*modified_lines.values(), *dropped_ids}
    findings += verifier.verify_sample(
        sorted(shuffled, key=lambda record: record.trial not in modified_ids),
        len(runnable) if sample == "all" else int(sample),
    )
    findings += verifier.verify_skipped([record for record in candidates if record.status == "skipped"])
    if since is not None:
        findings.append(_check_dropped_trials(since, dropped_ids - verifier.confirmed_ids, len(candidates)))

    counts = verifier.outcome_counts
    counts["not_drawn"] = len(candidates) - counts.total()
    table = pd.DataFrame([*findings, _summarize_outcomes(counts, strict)], columns=list(Finding._fields))
    table.attrs["trial_counts"] = {
        outcome: counts[outcome] for outcome in ("verified", "retrained", "failed", "unchecked", "not_drawn")
    }
    return table


def _check_records(
    store: ResultStore, records: list[RecordHeader], modified_lines: dict[int, str]
) -> list[Finding]:
    findings = [
        Finding(f"trial {trial}", "failed", f"Line {line} of the records was changed after publishing.")
        for line, trial in modified_lines.items()
    ]
    try:
        validate_record_count(store)
    except InputError as error:
        findings.append(Finding("records", "failed", str(error)))
    findings = findings or [Finding("records", "ok", f"{len(records):,} are as they were published")]
    findings += [
        Finding(f"trial {trial}", "failed", problem) for trial, problem in find_inconsistencies(records)
    ]
    if (store.directory / "trials").exists():
        findings.append(
            Finding("trials", "failed", "This directory overrides the records. Publish it, then remove it.")
        )
    return findings


def _check_pages(
    directory: Path, records: list[RecordHeader], builder: ResultsBuilder, strict: bool
) -> list[Finding]:
    """Compare the files with those that `records` produce. Charts need the same version of matplotlib."""
    manifest = read_manifest(directory)
    if manifest.published_by != RECBENCH_VERSION:
        log.warning(
            "recbench %s published this. Verify with that version, or publish again.", manifest.published_by
        )
    site, published_version = SiteInfo.from_manifest(manifest), manifest.matplotlib
    results = builder.build_table(records)
    if manifest.layout == "repository":
        files = render_repository_files(records, results, site, published_version, manifest.published_by)
    else:
        files = render_site_files(records, results, site, published_version)
    unchecked_names = {
        name for name in files if name.endswith(".svg") and published_version != MATPLOTLIB_VERSION
    }
    findings = [
        Finding(name, "failed", problem)
        for name, problem in find_file_differences(directory, files, unchecked_names)
    ] or [Finding("boards", "ok", f"{len(files) - len(unchecked_names)} files follow from the records")]
    if unchecked_names:
        reason = (
            f"{len(unchecked_names)} charts were not checked: matplotlib {published_version[:40]} drew "
            f"them, and {MATPLOTLIB_VERSION} is installed. Verify with that version, or publish again."
        )
        findings.append(Finding("charts", "failed" if strict else "skipped", reason))
    return findings


def _read_previous_records(directory: Path) -> dict[str, _PreviousRecord]:
    """Return what `verify` needs of the records in the published `directory`, by key."""
    read_manifest(directory)
    return {
        record.key: _PreviousRecord(record.trial, _hash_record(record))
        for _, record in ResultStore(directory).iterate_archived_records(parse_record)
    }


def _hash_record(record: Record) -> str:
    return compute_hash(record.model_dump())


def _check_dropped_trials(since: str | Path, dropped_ids: set[str], new_count: int) -> Finding:
    if dropped_ids:
        problem = f"{len(dropped_ids):,} of its trials are gone, such as {min(dropped_ids)}"
        return Finding(f"since {since}", "failed", f"{problem}, and no verified record replaces them.")
    return Finding(f"since {since}", "ok", f"{new_count:,} trials are new or changed, and none is gone")


def _summarize_outcomes(counts: Counter[str], strict: bool) -> Finding:
    phrases = {
        "retrained": "only retrained on their stored profiles",
        "failed": "failed",
        "unchecked": "could not be checked",
        "not_drawn": "were not drawn",
    }
    parts = [f"{counts['verified']:,} of {counts.total():,} verified"]
    parts += [f"{counts[outcome]:,} {phrase}" for outcome, phrase in phrases.items() if counts[outcome]]
    is_incomplete = counts["retrained"] + counts["unchecked"] > 0
    if counts["failed"] or (strict and is_incomplete):
        return Finding("trials", "failed", "; ".join(parts))
    is_unverified = is_incomplete or (counts["not_drawn"] and not counts["verified"])
    return Finding("trials", "skipped" if is_unverified else "ok", "; ".join(parts))
