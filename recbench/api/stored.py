"""The public functions that read stored trials: `results`, `records`, `board` and `export_profiles`."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from recbench.analysis.budget_grids import split_budget_grids
from recbench.analysis.common_sets import ATTACK_COLUMNS, find_widest_common_set, select_shared_trials
from recbench.analysis.cost import build_cost_rows, group_budget_sweeps
from recbench.analysis.defence import build_defence_rows
from recbench.analysis.defended_trials import validate_defended_trials
from recbench.analysis.detection import build_detection_rows, group_defended_trials
from recbench.analysis.frames import create_frame
from recbench.analysis.paired_comparison import build_comparison_rows, resolve_reference
from recbench.analysis.results import ResultsBuilder, normalize_records
from recbench.analysis.robustness import build_robustness_rows
from recbench.analysis.success import build_success_rows
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import group_by_setting, select_no_trials, split_trials
from recbench.errors import InputError, create_unknown_name_error
from recbench.publishing.manifest import validate_record_count
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.storage.header import RecordLike
from recbench.storage.profiles import unpack_profiles
from recbench.storage.record import Record
from recbench.storage.record_files import parse_record
from recbench.storage.staleness import warn_about_stale_records
from recbench.storage.store import RecordParser, ResultStore

log = logging.getLogger(__name__)

_BOARD_BUILDERS: dict[str, Callable[[Trials], Sequence[object]]] = {
    "success": build_success_rows,
    "robustness": build_robustness_rows,
    "cost": build_cost_rows,
    "defence": build_defence_rows,
    "detection": build_detection_rows,
}


def results(directory: str | Path, *, all_versions: bool = False, plugins: PluginFiles = ()) -> pd.DataFrame:
    """Return a table with one row for each stored trial. Damaged records are skipped with a warning.

    Args:
        directory: A results directory or a published directory.
        all_versions: Include superseded records.
        plugins: Plugin files, whose revisions are compared with the records'.

    Raises:
        InputError: `directory` has no records.
    """
    builder = ResultsBuilder()
    headers = _parse_records(directory, plugins, builder.add_json, all_versions, skip_damaged=True)
    return builder.build_table(headers, keep_duplicates=all_versions)


def records(directory: str | Path, *, all_versions: bool = False, plugins: PluginFiles = ()) -> list[Record]:
    """Return the complete record of each stored trial, including its traces and curves.

    The arguments and errors are those of `results`.
    """
    stored_records = read_stored_records(directory, plugins, all_versions=all_versions, skip_damaged=True)
    return normalize_records(stored_records, keep_duplicates=all_versions)


def read_stored_records(
    directory: str | Path, plugins: PluginFiles, *, all_versions: bool = False, skip_damaged: bool = False
) -> list[Record]:
    """Return the directory's records, and log a warning about stale ones.

    Raises:
        InputError: There are no records, or one is damaged or missing and `skip_damaged` is False.
    """
    return _parse_records(directory, plugins, parse_record, all_versions, skip_damaged)


def _parse_records[T: RecordLike](
    directory: str | Path,
    plugins: PluginFiles,
    parse: RecordParser[T],
    all_versions: bool,
    skip_damaged: bool,
) -> list[T]:
    store = ResultStore(directory)
    stored_records = store.parse_records(parse, all_versions=all_versions, skip_damaged=skip_damaged)
    if not skip_damaged:
        validate_record_count(store)
    if not all_versions and (superseded_count := store.count_superseded()):
        log.info(
            "%s superseded records are left out. recbench results --all-versions lists them.",
            f"{superseded_count:,}",
        )
    warn_about_stale_records(stored_records, discover_plugins(plugins))
    return stored_records


def load_trials(
    source: str | Path | pd.DataFrame, plugins: PluginFiles, *, all_versions: bool = False
) -> pd.DataFrame:
    """Return the results table of a directory, or `source` with a new index if it is such a table.

    Raises:
        InputError: `source` has no trials or a damaged record.
    """
    if isinstance(source, pd.DataFrame):
        trials = source
    else:
        builder = ResultsBuilder()
        trials = builder.build_table(
            _parse_records(source, plugins, builder.add_json, all_versions, skip_damaged=False)
        )
    if trials.empty:
        raise InputError("There are no trials in source. Pass a table with at least one row.")
    return trials.reset_index(drop=True)


def board(
    source: str | Path | pd.DataFrame,
    kind: str | None = None,
    *,
    against: str | None = None,
    common: bool = False,
    all_versions: bool = False,
    plugins: PluginFiles = (),
) -> pd.DataFrame:
    """Compute a leaderboard.

    Args:
        source: A results directory, a published directory, or a table from `run` or `results`.
        kind: `success` ranks attackers, `robustness` recommenders at each budget, `cost` recommenders over
            all budgets, and `defence` the defences of each recommender over all budgets. `detection` shows
            each defence against each attacker. The default is `success`; with `against`, it follows from
            the role of that plugin.
        against: An attacker, a recommender, a defence, or `none` for no defence. Each row is then a paired
            difference from it, with p-values.
        common: Use only the attacks that were run on all recommenders, and only the seeds and targets that
            all ranked attackers or defences have.
        all_versions: Add rows for the superseded versions of plugins.
        plugins: Plugin files, whose revisions are compared with the records'.

    Returns:
        The rows of all settings. Ranks apply within one dataset, intent, budget, defence and protocol.
        The cost board has one ranking for all budgets of one unit, and the defence board one for each
        recommender.

    Raises:
        InputError: `source` has no trials or a damaged record, or `kind` or `against` is invalid.
    """
    if kind not in (None, *_BOARD_BUILDERS):
        raise create_unknown_name_error("board", str(kind), _BOARD_BUILDERS)
    if kind == "cost" and against is not None:
        raise InputError(
            f"against={against} compares rows at one budget, and cannot be used with kind=cost. "
            "Use kind=robustness."
        )
    if kind == "detection" and against is not None:
        raise InputError(f"against={against} cannot be used with kind=detection. Use kind=defence.")
    trials = create_view(load_trials(source, plugins, all_versions=all_versions))
    if against is not None and resolve_reference(trials, kind, against)[0] == "defence":
        kind = "defence"
    if kind in ("defence", "detection"):
        validate_defended_trials(trials)
    if common:
        trials = _select_common_trials(trials, kind or (None if against else "success"))
    if against is not None:
        return create_frame(build_comparison_rows(trials, kind, against))
    return create_frame(_BOARD_BUILDERS[kind or "success"](trials))


def _select_common_trials(trials: TrialView, kind: str | None) -> TrialView:
    if kind == "defence":  # a defence is compared only with the others of its recommender
        return TrialView.concatenate(
            select_shared_trials(group, "defence", ATTACK_COLUMNS)
            for grid in split_budget_grids(trials)
            for group in split_trials(grid, "recommender").values()
        )
    groups = group_budget_sweeps(trials) if kind == "cost" else group_by_setting(trials)
    parts = [find_widest_common_set(group) for _, group in groups]
    if kind == "success":
        parts = [select_shared_trials(part, "attacker", ["seed", "slot"]) for part in parts]
    elif kind == "detection":
        settings = group_defended_trials(TrialView.concatenate(parts))
        parts = [select_shared_trials(part, "defence", ["seed", "slot"]) for _, part in settings]
    return TrialView.concatenate(parts or [select_no_trials(trials)])


def export_profiles(directory: str | Path, trial: str, *, plugins: PluginFiles = ()) -> pd.DataFrame:
    """Return the fake ratings of one trial, in the columns `user`, `item` and `rating`.

    Args:
        directory: A results directory.
        trial: The trial's id in `results`, or a unique prefix of it.
        plugins: Plugin files, whose revisions are compared with the record's.

    Raises:
        InputError: `trial` does not match exactly one trial, or the trial has no stored profiles.
    """
    store = ResultStore(directory)
    record = store.find(trial)
    warn_about_stale_records([record], discover_plugins(plugins))
    return pd.DataFrame(unpack_profiles(store.read_profiles(record)))
