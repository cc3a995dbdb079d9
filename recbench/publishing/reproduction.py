"""Builds the `recbench run` commands and the suite file that reproduce a set of records."""

import json
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import tomli_w

from recbench.analysis.results import ROLES
from recbench.planning.suite import Suite
from recbench.registry.selectors import SYNTHETIC_SUFFIX
from recbench.storage.header import RecordHeader
from recbench.storage.record import TrialSettings

# The settings of one `[[parts]]` table of a suite file.
SuitePart = dict[str, Any]

_SUITE_HEADER = "# The trials of these boards. Written by recbench publish.\n"
_SHORT_OPTIONS = {"datasets": "-d", "recommenders": "-r", "attackers": "-a", "intents": "-i"}
# The list settings whose Cartesian product a suite runs, in the order in which parts are merged.
_AXES = ("attackers", "recommenders", "budgets", "intents", "defences", "datasets")
_get_labels = attrgetter(*ROLES, "budget", "device")


class RunCommands(NamedTuple):
    """Shell commands, and the number of trials that they run. That includes seeds that the records skip."""

    lines: list[str]
    trial_count: int


def create_suite_parts(records: Iterable[RecordHeader]) -> list[SuitePart]:
    """Return a suite part for each combination of plugins, budget and limits in `records`.

    A part covers all seeds and targets of its records. Sampled and explicit targets get separate parts.
    Records without a `request` are ignored.
    """
    parts: dict[str, SuitePart] = {}
    parts_by_setup: dict[Hashable, SuitePart] = {}
    for record in records:
        if not (request := record.request):
            continue
        is_sampled = isinstance(request.target, int)
        setup = *_get_labels(record), is_sampled, *(vars(request) | {"target": None}).values()
        if (part := parts_by_setup.get(setup)) is None:
            settings = _create_settings(record, request)
            part = parts_by_setup[setup] = parts.setdefault(json.dumps([settings, is_sampled]), settings)
        part["seeds"] = max(part.get("seeds", 0), record.seed + 1)
        if isinstance(request.target, int):
            part["targets"] = max(part.get("targets", 0), request.target + 1)
        else:
            part["target_ids"] = sorted({*part.get("target_ids", ()), "+".join(request.target)})
    return [{key: value for key, value in part.items() if value != []} for part in parts.values()]


def _create_settings(record: RecordHeader, request: TrialSettings) -> SuitePart:
    """Return the settings of the record's trial that are not defaults, without its seed and target."""
    settings: SuitePart = {
        "datasets": [record.dataset.removesuffix(SYNTHETIC_SUFFIX)],
        "recommenders": [record.recommender],
        "attackers": [record.attacker],
        "intents": [record.intent],
        "defences": [record.defence] if record.defence else [],
        "budgets": [record.budget],
    }
    options = request.model_dump(exclude={"target"}, exclude_none=True) | {"device": record.device}
    return settings | {
        key: value for key, value in options.items() if value != Suite.model_fields[key].default
    }


def format_run_commands(records: list[RecordHeader], output_directory: str) -> RunCommands:
    """Return as few shell commands as possible that run the trials of `records` into `output_directory`."""
    plugin_files = sorted(
        {metadata.file for record in records for metadata in record.about.values() if metadata.file}
    )
    parts = create_suite_parts(records)
    lines = []
    for part in _merge_along_axes(parts):
        arguments = ["recbench", "run"]
        for key, values in (part | {"plugin": plugin_files, "out": output_directory}).items():
            for value in values if isinstance(values, list) else [values]:
                arguments += [_get_option_name(key), str(value)]
        lines.append(shlex.join(arguments))
    trial_count = sum(part["seeds"] * (part.get("targets") or len(part["target_ids"])) for part in parts)
    return RunCommands(lines, trial_count)


def _get_option_name(key: str) -> str:
    singular_key = key.removesuffix("s") if key in _AXES else key
    return _SHORT_OPTIONS.get(key, "--" + singular_key.replace("_", "-"))


def format_suite(records: list[RecordHeader]) -> str:
    """Return the TOML text of a suite that runs the trials of `records`."""
    parts = _merge_along_axes(create_suite_parts(records))
    query_limits = {record.request.queries for record in records if record.request and record.request.queries}
    suite: dict[str, Any] = {}
    if len(query_limits) == 1:  # at the top level, it also applies to attackers that a user adds
        suite["queries"] = query_limits.pop()
    if parts:
        suite["parts"] = sorted(parts, key=json.dumps)
    return _SUITE_HEADER + tomli_w.dumps(suite)


def _merge_along_axes(parts: list[SuitePart]) -> list[SuitePart]:
    for axis in _AXES:
        if len(parts) > 1:
            parts = _merge_parts(parts, axis)
    return parts


def _merge_parts(parts: list[SuitePart], axis: str) -> list[SuitePart]:
    """Merge the parts that differ only in the values of `axis`."""
    groups = defaultdict(list)
    for part in parts:
        groups[json.dumps(part | {axis: axis in part}, sort_keys=True)].append(part)
    return [
        group[0] | {axis: sorted({value for part in group for value in part[axis]})}
        if axis in group[0]
        else group[0]
        for group in groups.values()
    ]
