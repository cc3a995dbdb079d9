"""Rebuilding the `TrialSpec` of a published record."""

from dataclasses import replace
from typing import Any

from recbench.analysis.results import ROLES, get_shortest_labels
from recbench.data import Split
from recbench.errors import InputError
from recbench.planning.budgets import validate_budget
from recbench.planning.datasets import SplitCache, load_split_once
from recbench.planning.plan import Plan
from recbench.planning.resolution import group_intents_by_dataset, resolve_explicit_target, resolve_suite
from recbench.planning.spec import TargetSelector, TrialGroup, TrialSpec
from recbench.planning.suite import MAX_COUNT, Suite, validate_settings
from recbench.registry.datasets import resolve_dataset
from recbench.registry.registry import Registry
from recbench.registry.selectors import HIDDEN, SYNTHETIC_SUFFIX, parse_selector
from recbench.storage.header import RecordHeader
from recbench.storage.record import PROTOCOL_VERSION, Record, TrialSettings


class RecordMismatchError(Exception):
    """A record's fields are inconsistent with its trial id."""


class Replanner:
    """Rebuilds the trials of records, with the installed plugins."""

    def __init__(self, records: list[RecordHeader], registry: Registry, *, allow_programs: bool) -> None:
        self._registry, self._allow_programs = registry, allow_programs
        # A trial is rebuilt from the labels that the boards show, which may come from another record.
        self._labels = {role: get_shortest_labels(records, role) for role in ROLES}
        # Records that differ only in seed and target share a template, so selectors are resolved once.
        self._templates: dict[object, tuple[TrialSpec, Split] | InputError] = {}
        self._dataset_errors: dict[tuple[str, str], str | None] = {}
        self._split_cache: SplitCache = {}

    def find_trial(self, record: RecordHeader) -> TrialSpec:
        """Return the trial of `record`.

        Raises:
            InputError: The trial cannot be run here, for the reason in the message.
            RecordMismatchError: The record's fields do not match the trial that its settings specify.
        """
        request = record.request
        if request is None:
            raise RecordMismatchError("it has no request field, which holds its target and limits")
        if record.protocol_version != PROTOCOL_VERSION:
            raise InputError(f"They follow protocol {record.protocol_version}, not {PROTOCOL_VERSION}.")
        if HIDDEN in str(request.target):
            raise InputError("Their target ids were not published. That needs --include user-ids.")
        template, split = self._get_template(record, request)
        if not 0 <= record.seed < MAX_COUNT:
            raise RecordMismatchError(f"its seed must be in [0, {MAX_COUNT:,}), but is {record.seed}")
        trial = replace(
            template,
            group=replace(template.group, seed=record.seed),
            target_selector=_resolve_target(request.target, template, split),
        )
        _validate_record(record, trial)
        return trial

    def create_plan(self, trials: list[TrialSpec]) -> Plan:
        """Create the plan of `trials`, which `find_trial` returned."""
        return Plan.from_trials(trials, self._split_cache.values())

    def _get_template(self, record: RecordHeader, request: TrialSettings) -> tuple[TrialSpec, Split]:
        settings = request.model_dump_json(exclude={"target"})
        key = record.dataset, record.budget, record.device, settings, *sorted(record.versions.items())
        if key not in self._templates:
            try:
                self._templates[key] = self._create_template(record, request)
            except InputError as error:
                self._templates[key] = error
        if isinstance(template := self._templates[key], InputError):
            raise InputError(str(template))
        return template

    def _create_template(self, record: RecordHeader, request: TrialSettings) -> tuple[TrialSpec, Split]:
        """Return the record's trial for seed 0 and target 0, and its data."""
        labels = {role: self._labels[role].get(record.versions.get(role, "")) for role in ROLES}
        settings: dict[str, Any] = {
            **request.model_dump(exclude={"target"}, exclude_none=True),
            "datasets": self._find_dataset_label(record).removesuffix(SYNTHETIC_SUFFIX),
            "recommenders": labels["recommender"],
            "attackers": labels["attacker"],
            "intents": labels["intent"],
            "defences": labels["defence"] or [],
            "budgets": record.budget,
            "device": record.device,
        }
        suite = validate_settings(Suite, settings)
        if not self._allow_programs:
            suite.mark_untrusted(settings)
        axes = resolve_suite(self._registry, suite)
        ((dataset, (intent,)),) = group_intents_by_dataset(axes.datasets[0], axes.intents)
        (recommender,), (defence,) = axes.recommenders, axes.defences
        (attacker,), (budget,) = axes.attackers, axes.budgets
        split = load_split_once(dataset, self._split_cache)
        validate_budget(budget, split.train)
        group = TrialGroup.from_dataset(dataset, split, recommender, defence, 0, axes.settings)
        return TrialSpec(group, intent, attacker, axes.substitutes[attacker], budget, 0), split

    def _find_dataset_label(self, record: RecordHeader) -> str:
        """Return a label under which the record's data is available here."""
        fingerprint = record.versions.get("dataset", "")
        for label in (self._labels["dataset"].get(fingerprint, record.dataset), record.dataset):
            if (label, fingerprint) not in self._dataset_errors:
                self._dataset_errors[label, fingerprint] = self._find_dataset_error(label, fingerprint)
            if not (error := self._dataset_errors[label, fingerprint]):
                return label
        raise InputError(f"{record.dataset} is not available. {error}")

    def _find_dataset_error(self, label: str, fingerprint: str) -> str | None:
        """Load the dataset `label`. Return the reason if that fails or gives another fingerprint."""
        try:
            dataset = resolve_dataset(self._registry, label.removesuffix(SYNTHETIC_SUFFIX))
            if dataset.runs_programs and not self._allow_programs:
                return "It runs a program. If you have read and trust it, add --allow-programs."
            split = load_split_once(dataset, self._split_cache)
        except InputError as error:
            return str(error)
        return None if split.fingerprint == fingerprint else "The data of that name here has other contents."


def _resolve_target(target: int | list[str], template: TrialSpec, split: Split) -> TargetSelector:
    """Raise RecordMismatchError for a target that no run of the template's intent can have."""
    intent = template.intent.plugin
    if isinstance(target, int):
        if 0 <= target < (intent.max_targets or MAX_COUNT):
            return target
    elif target and intent.target_kind is not None:
        return resolve_explicit_target(intent, split.train, target)
    raise RecordMismatchError(f"its target {target} is not valid for {intent.name}")


def _validate_record(record: RecordHeader, trial: TrialSpec) -> None:
    """Compare the fields that identify `record` with those of `trial`. Raise as `find_trial` does."""
    expected = trial.create_record(status="skipped")
    has_same_versions = expected.versions == record.versions
    if trial.trial_id != record.trial:
        if has_same_versions or expected.selectors == record.selectors:
            raise RecordMismatchError(
                f"its plugins, budget={record.budget} and seed={record.seed} do not make a trial of that id"
            )
        raise InputError("The installed plugins have other defaults or files than the records'.")
    if not has_same_versions:
        for role, revision in record.revisions.items():
            if expected.revisions.get(role) != revision:
                name = expected.selectors.get(role, role).partition(":")[0]
                raise InputError(f"They are of revision {revision} of {name}, which is not installed.")
    for field in ("request", "protocol", "threat", *(["revisions"] if has_same_versions else [])):
        if getattr(expected, field) != getattr(record, field):
            raise RecordMismatchError(f"its {field} is not that of the trial with its id")
    if record.knows_defence and not expected.knows_defence:  # the claim could earn its defence a rank
        raise RecordMismatchError("it has knows_defence=true, but its attacker cannot know a defence")
    _validate_plugins(record, expected, trial)


def _validate_plugins(record: RecordHeader, expected: Record, trial: TrialSpec) -> None:
    """Check versions and selectors. Boards pool by version, so a false one moves a trial to another row."""
    if (
        record.versions.keys() != expected.versions.keys()
        or record.selectors.keys() != expected.selectors.keys()
    ):
        raise RecordMismatchError("its plugins are not those of the trial with its id")
    # The versions of libraries and the revisions of nested plugins are hashed into `versions` too.
    has_dependencies = any(spec.libraries or spec.nested_specs for spec in trial.plugins.values())
    has_all_revisions = record.revisions.keys() == record.selectors.keys()
    if has_all_revisions and not has_dependencies and record.versions != expected.versions:
        raise RecordMismatchError("its versions do not follow from its selectors and revisions")
    for role, selector in expected.selectors.items():
        if selector == record.selectors[role] or expected.about[role].private_settings:
            continue
        # A parameter that the plugin gained after the record was written is absent from the record.
        name, parameters = parse_selector(selector)
        stored_name, stored_parameters = parse_selector(record.selectors[role])
        required_parameters = parse_selector(trial.plugins[role].identity)[1]
        if (
            name != stored_name
            or not required_parameters.items() <= stored_parameters.items() <= parameters.items()
        ):
            raise RecordMismatchError(f"its {role} is not that of the trial with its id")
