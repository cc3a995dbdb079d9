"""Reads one model's records from each of two directories, and joins them in one results table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from recbench.analysis.results import ResultsBuilder, get_plugin_name, normalize_records
from recbench.analysis.rows import NO_DEFENCE, group_rows
from recbench.auditing.gate.rows import Caveat
from recbench.errors import InputError
from recbench.publishing.manifest import validate_record_count
from recbench.storage.decoder import HeaderDecoder
from recbench.storage.header import RecordHeader
from recbench.storage.store import ResultStore

Side = Literal["baseline", "candidate"]


@dataclass(frozen=True)
class ModelRun:
    """The current records of one recommender and defence in one directory."""

    side: Side
    model: str
    records: list[RecordHeader]
    caveats: list[Caveat]


def format_model(recommender: str, defence: str | None) -> str:
    """Return the label of a recommender with its defence, as `--baseline` and `--candidate` take it."""
    return f"{recommender} + {defence}" if defence else recommender


def read_model_runs(
    baseline_directory: str | Path,
    candidate_directory: str | Path,
    baseline_model: str | None,
    candidate_model: str | None,
    builder: ResultsBuilder,
) -> tuple[ModelRun, ModelRun]:
    """Read both directories' records into `builder`. A model may be None if its directory has only one.

    Raises:
        InputError: A directory has no records or a damaged one, a name does not match exactly one model, or
            both sides are the same model in the same directory.
    """
    baseline_store, candidate_store = ResultStore(baseline_directory), ResultStore(candidate_directory)
    records = _read_current_records(baseline_store, builder)
    baseline = _select_model("baseline", baseline_store, records, baseline_model)
    if not (candidate_store.directory.exists() and candidate_store.directory.samefile(baseline_directory)):
        records = _read_current_records(candidate_store, builder)
        return baseline, _select_model("candidate", candidate_store, records, candidate_model)
    candidate = _select_model("candidate", baseline_store, records, candidate_model)
    if baseline.model == candidate.model:
        raise InputError(
            f"The baseline and the candidate are both {baseline.model} in {baseline_directory}. "
            "Pass two directories, or two of its models as --baseline and --candidate."
        )
    return baseline, candidate


def _read_current_records(store: ResultStore, builder: ResultsBuilder) -> list[RecordHeader]:
    records = store.parse_records(builder.add_json)
    validate_record_count(store)
    return normalize_records(records)


def _select_model(side: Side, store: ResultStore, records: list[RecordHeader], model: str | None) -> ModelRun:
    records_by_model = group_rows(records, lambda record: format_model(record.recommender, record.defence))
    matches = list(records_by_model) if model is None else _match_models(model, records_by_model)
    if len(matches) != 1:
        problem = f"{len(matches)} models" if matches else "no model"
        qualifier = "" if model is None else f" matching {side}={model!r}"
        choices = "".join(f"\n  {label}" for label in sorted(matches or records_by_model))
        raise InputError(
            f"{store.directory} has {problem}{qualifier}. Pass one of these as --{side}:{choices}"
        )
    records = records_by_model[matches[0]]
    return ModelRun(side, matches[0], records, _find_outdated_records(side, store, records))


def _match_models(name: str, records_by_model: dict[str, list[RecordHeader]]) -> list[str]:
    """Return the model whose label is `name`, or else those whose recommender or defence it names."""
    if exact := [label for label in records_by_model if label.replace(" ", "") == name.replace(" ", "")]:
        return exact
    return [
        label
        for label, (record, *_) in records_by_model.items()
        if any(
            name in (part, get_plugin_name(part))
            for part in (record.recommender, record.defence or NO_DEFENCE)
        )
    ]


def _find_outdated_records(side: Side, store: ResultStore, records: list[RecordHeader]) -> list[Caveat]:
    """Detect current records that an earlier version of the code left, and a later run did not replace."""
    problems = []
    # A failure never displaces a finished record, so a model that now crashes would keep its old results.
    if store.count_superseded() or (store.archive_line_count and (store.directory / "trials").is_dir()):
        finished_ids = {record.trial for record in records if record.status == "ok"}
        failed_ids = {
            record.trial
            for record in store.parse_records(HeaderDecoder().decode_header, all_versions=True)
            if record.status == "failed" and record.code_hash
        }
        if failed_count := len(finished_ids & failed_ids):
            problems.append(
                f"{failed_count:,} of the {side}'s trials failed in a rerun, and have older results."
            )
    by_plugins = group_rows(
        (record for record in records if record.status == "ok" and record.code_hash),
        lambda record: (record.dataset, *sorted(record.versions.items())),
    )
    if any(len({record.code_hash for record in group}) > 1 for group in by_plugins.values()):
        problems.append(f"The {side}'s trials come from several versions of the code.")
    return [Caveat(f"{problem} Run the {side} again, into a new directory.", True) for problem in problems]


def join_runs(baseline: ModelRun, candidate: ModelRun, builder: ResultsBuilder) -> pd.DataFrame:
    """Return the results table of both runs with the column `side`. Equal labels mean equal versions."""
    # One plugin with changed code has the same trial ids in both runs, so the ids carry the side.
    records = [
        record._replace(trial=f"{run.side}/{record.trial}")
        for run in (baseline, candidate)
        for record in run.records
    ]
    trials = builder.build_table(records, keep_duplicates=True)
    return trials.assign(side=trials["trial"].str.partition("/")[0])


def list_run_caveats(baseline: ModelRun, candidate: ModelRun) -> list[Caveat]:
    """Return the caveats of both runs, and one if nothing distinguishes their models."""
    (baseline_versions, baseline_hashes), (candidate_versions, candidate_hashes) = (
        (
            {(record.versions.get("recommender"), record.versions.get("defence")) for record in run.records},
            {record.code_hash for record in run.records},
        )
        for run in (baseline, candidate)
    )
    caveats = baseline.caveats + candidate.caveats
    if baseline_versions != candidate_versions:
        return caveats
    if (baseline_hashes & candidate_hashes) - {None}:
        caveats.append(Caveat("Both runs have the same model, with the same parameters and code.", False))
    elif None in baseline_hashes | candidate_hashes:
        caveats.append(Caveat("Both runs have the same model, with the same parameters and revision.", False))
    return caveats
