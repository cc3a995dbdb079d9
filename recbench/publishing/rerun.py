"""Running published trials again, and comparing the results with their records."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from recbench.analysis.rows import group_rows
from recbench.contracts.attacker import Attacker, Task
from recbench.contracts.context import Context
from recbench.data import Profiles, ProfileSequences
from recbench.errors import InputError
from recbench.execution.progress import track_progress
from recbench.execution.runner import ExecutorFactory, run_plan
from recbench.planning.spec import TrialSpec
from recbench.publishing.redaction import get_published_target_labels
from recbench.publishing.replanning import RecordMismatchError, Replanner
from recbench.publishing.tolerance import (
    RETRAINED_FIELDS,
    find_mismatch,
    is_same_platform,
    is_search_divergence,
)
from recbench.registry.selectors import create_plugin_spec
from recbench.storage.header import RecordHeader
from recbench.storage.profiles import decode_profiles
from recbench.storage.record import Record
from recbench.storage.store import ResultStore

_TRIALS_PER_BATCH = 5000

# How the check of one trial ended. `retrained` means that only the retraining on its profiles is confirmed.
_Outcome = Literal["verified", "retrained", "unchecked", "failed"]


class Finding(NamedTuple):
    """One row of the table that `verify` returns."""

    check: str
    status: Literal["ok", "failed", "skipped"]
    reason: str


class _StoredProfiles(Attacker):
    """Returns the profiles that a record holds."""

    name = "stored-profiles"
    caches_profiles = False
    encoded: str

    def craft(self, task: Task, context: Context) -> Profiles | ProfileSequences:
        return decode_profiles(self.encoded, task.train.n_items)


@dataclass
class TrialVerifier:
    """Checks records against the installed plugins, and counts each outcome."""

    replanner: Replanner
    create_executor: ExecutorFactory
    # Returns the whole record of each header.
    read_records: Callable[[list[RecordHeader]], list[Record]]
    outcome_counts: Counter[str] = field(default_factory=Counter)
    # The ids of the trials whose published numbers were reproduced.
    confirmed_ids: set[str] = field(default_factory=set)

    def verify_sample(self, candidates: list[RecordHeader], sample_size: int) -> Iterator[Finding]:
        """Run the first `sample_size` candidates that can be run here, and count the others before them."""
        trials, findings = self._rebuild_trials(candidates, sample_size)
        yield from findings
        yield from self._rerun_and_compare(trials)

    def verify_skipped(self, records: list[RecordHeader]) -> Iterator[Finding]:
        """Check that each skipped trial does not apply. It is run only if planning cannot tell."""
        trials, findings = self._rebuild_trials(records, len(records))
        yield from findings
        failures = self.replanner.create_plan([trial for _, trial in trials]).planning_failures
        skipped_trials = {trial for trial, failure in failures.items() if failure.status == "skipped"}
        trials_to_run = [(record, trial) for record, trial in trials if trial not in skipped_trials]
        self.outcome_counts["verified"] += len(trials) - len(trials_to_run)
        problems = [finding for finding in self._rerun_and_compare(trials_to_run) if finding.status != "ok"]
        yield from problems
        if confirmed_count := len(trials) - len(problems):
            yield Finding("skipped trials", "ok", f"{confirmed_count:,} do not apply here either")

    def _rebuild_trials(
        self, records: list[RecordHeader], limit: int
    ) -> tuple[list[tuple[RecordHeader, TrialSpec]], list[Finding]]:
        trials: list[tuple[RecordHeader, TrialSpec]] = []
        findings: list[Finding] = []
        unavailable_counts: Counter[str] = Counter()
        for record in records:
            if len(trials) + len(findings) == limit:
                break
            try:
                trials.append((record, self.replanner.find_trial(record)))
            except RecordMismatchError as error:
                findings.append(
                    self._record_outcome("failed", record, f"The record is inconsistent: {error}.")
                )
            except InputError as error:
                unavailable_counts[str(error)] += 1
        self.outcome_counts["unchecked"] += unavailable_counts.total()
        findings += [
            Finding(f"{count:,} trials cannot be checked", "skipped", reason)
            for reason, count in unavailable_counts.items()
        ]
        return trials, findings

    def _rerun_and_compare(self, trials: list[tuple[RecordHeader, TrialSpec]]) -> Iterator[Finding]:
        # Whole records are kept for one batch at a time. The trials of one group share their fits.
        if len(trials) > _TRIALS_PER_BATCH:
            trials = [
                item for group in group_rows(trials, lambda item: item[1].group).values() for item in group
            ]
        for batch in batched(trials, _TRIALS_PER_BATCH, strict=False):
            yield from self._rerun_batch([header for header, _ in batch], [trial for _, trial in batch])

    def _rerun_batch(self, headers: list[RecordHeader], trials: list[TrialSpec]) -> Iterator[Finding]:
        records, reruns = self.read_records(headers), self._run_trials(trials)
        follow_ups = {
            trial: follow_up
            for record, trial in zip(records, trials, strict=True)
            if (follow_up := _create_follow_up(record, reruns[trial], trial))
        }
        follow_up_records = self._run_trials(list(follow_ups.values()))
        for header, record, trial in zip(headers, records, trials, strict=True):
            follow_up_record = follow_up_records[follow_ups[trial]] if trial in follow_ups else None
            outcome, reason = _compare_records(record, reruns[trial], follow_up_record)
            yield self._record_outcome(outcome, header, reason)

    def _run_trials(self, trials: list[TrialSpec]) -> dict[TrialSpec, Record]:
        if not trials:
            return {}
        plan = self.replanner.create_plan(trials)
        with TemporaryDirectory(prefix="recbench-") as directory:
            records = run_plan(plan, ResultStore(directory), self.create_executor, track=track_progress)
        # Round-trip through JSON, which turns NaN into None as in the published records.
        stored_records = (Record.model_validate_json(record.model_dump_json()) for record in records)
        return dict(zip(plan.trials, stored_records, strict=True))

    def _record_outcome(self, outcome: _Outcome, record: RecordHeader, reason: str) -> Finding:
        self.outcome_counts[outcome] += 1
        if outcome in ("verified", "retrained"):
            self.confirmed_ids.add(record.trial)
        check = f"trial {record.trial}: {record.attacker} on {record.recommender}, {record.intent}"
        return Finding(
            check, "ok" if outcome == "verified" else "failed" if outcome == "failed" else "skipped", reason
        )


def _create_follow_up(published: Record, rerun: Record, trial: TrialSpec) -> TrialSpec | None:
    """Return a second trial that can explain why the two records differ, if they do and there is one."""
    if published.status != "ok" or rerun.status != "ok" or not find_mismatch(published, rerun):
        return None
    if is_search_divergence(published, rerun):
        if published.profiles is None:
            return None
        attacker = create_plugin_spec(_StoredProfiles, {"encoded": published.profiles})
        return replace(trial, attacker=attacker, substitute=None)
    if published.device == "cpu":
        return None
    cpu_settings = replace(trial.group.settings, device="cpu")
    return replace(trial, group=replace(trial.group, settings=cpu_settings))


def _compare_records(published: Record, rerun: Record, follow_up: Record | None) -> tuple[_Outcome, str]:
    """Return the outcome of checking `published` against its re-run, and the reason."""
    if published.status == rerun.status == "skipped":
        return "verified", "It is skipped here too."
    if rerun.status == "failed":
        # Even if it is published as failed: a record can name a device on which any trial fails here.
        return "unchecked", f"It fails here: {rerun.reason}"
    if published.status != rerun.status:
        fix_hint = " Run it again and publish the result." * (published.status == "failed")
        return "failed", f"It is published as {published.status}, but is {rerun.status} here.{fix_hint}"
    if published.target not in get_published_target_labels(rerun):
        return "failed", f"Its target is published as {published.target}, which is not the one drawn here."
    if published.knowledge != rerun.knowledge:
        return (
            "failed",
            f"Its knowledge is published as {published.knowledge}, but is {rerun.knowledge} here.",
        )
    edited_roles = [role for role, version in published.versions.items() if rerun.versions[role] != version]
    hint = f" The code of the {' and the '.join(edited_roles)} has changed since." if edited_roles else ""
    if not (mismatch := find_mismatch(published, rerun)):
        if edited_roles:
            return "unchecked", f"Its results agree, but it names a version that is not installed.{hint}"
        platform = "this" if is_same_platform(published, rerun) else "another"
        return "verified", f"within the tolerance for a record of {platform} platform"
    if is_search_divergence(published, rerun):
        if follow_up is None:
            return "unchecked", f"The attack takes another path here, and has no stored profiles: {mismatch}."
        if problem := follow_up.reason or find_mismatch(published, follow_up, RETRAINED_FIELDS):
            return "failed", f"Published against retraining on its stored profiles: {problem}."
        return "retrained", "Its stored profiles give its results, but the attack finds others here."
    if follow_up and find_mismatch(rerun, follow_up, exact=True):
        return "unchecked", f"It uses {published.device}, whose rounding varies too much to tell: {mismatch}."
    return "failed", f"Published against re-run: {mismatch}.{hint}"
