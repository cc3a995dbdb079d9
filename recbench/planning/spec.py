"""The specification of one trial, and the ids that derive from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypedDict

from recbench.contracts.attacker import Attacker, Threat
from recbench.contracts.dataset import Dataset
from recbench.contracts.defence import Defence
from recbench.contracts.intent import Intent, Target
from recbench.contracts.recommender import Recommender
from recbench.data import Split, compute_hash
from recbench.planning.budgets import BudgetSpec, MaxRatings
from recbench.registry.selectors import PluginSpec
from recbench.storage.environment import get_environment
from recbench.storage.failure import Failure
from recbench.storage.record import PROTOCOL_VERSION, PluginMetadata, Record, TrialSettings, compute_trial_key

# Data with more users is evaluated on a sample of this many.
DEFAULT_EVAL_USERS = 10_000


class ExplicitTarget(NamedTuple):
    """The target items or user that were requested by id."""

    indices: tuple[int, ...]
    ids: tuple[str, ...]


# An integer is an index into the sequence of targets that the intent draws for a seed.
TargetSelector = int | ExplicitTarget


class TrialLabels(TypedDict):
    """The fields of a record that show a trial as the user wrote it."""

    dataset: str
    recommender: str
    attacker: str
    intent: str
    defence: str | None
    budget: str
    seed: int


@dataclass(frozen=True)
class ProtocolSettings:
    """The settings of a suite that apply to each of its trials."""

    max_ratings: MaxRatings
    queries: int
    retrain: Literal["fresh", "warm"] = "fresh"
    device: str = "cpu"
    observed_share: float = 1.0
    # The size of the sample of users to evaluate. None if the default evaluates all users.
    eval_users: int | Literal["all"] | None = None

    def adapt_to_users(self, user_count: int) -> Self:
        """Return these settings with one value of `eval_users` for all that evaluate every user."""
        if isinstance(self.eval_users, int) and self.eval_users < user_count:
            return self
        return replace(self, eval_users="all" if user_count > DEFAULT_EVAL_USERS else None)


@dataclass(frozen=True, eq=False)
class TrialGroup:
    """The inputs of a clean model and a control. Trials with equal groups share both.

    Equality ignores labels and metadata, and compares plugins by version and code.
    """

    dataset_label: str
    split_fingerprint: str
    recommender: PluginSpec[Recommender]
    defence: PluginSpec[Defence] | None
    seed: int
    settings: ProtocolSettings
    dataset_metadata: PluginMetadata = field(default_factory=PluginMetadata)
    # None if the dataset's user ids are public.
    user_id_salt: str | None = None

    @classmethod
    def from_dataset(
        cls,
        dataset: PluginSpec[Dataset],
        split: Split,
        recommender: PluginSpec[Recommender],
        defence: PluginSpec[Defence] | None,
        seed: int,
        settings: ProtocolSettings,
    ) -> Self:
        """Create a group for `split`, which was loaded from `dataset`. The group holds none of the data."""
        # A file reader's summary describes the reader, not the data.
        overrides = {"summary": ""} if dataset.plugin.reads_paths else {}
        metadata = PluginMetadata.model_validate(dataset.metadata | overrides)
        salt = None if dataset.plugin.has_public_ids() else compute_hash("user ids", split.train.content_hash)
        settings = settings.adapt_to_users(split.train.n_users)
        return cls(dataset.label, split.fingerprint, recommender, defence, seed, settings, metadata, salt)

    @cached_property
    def _equality_key(self) -> tuple[object, ...]:
        plugins = ((spec.version, spec.code_hash) for spec in (self.recommender, self.defence) if spec)
        return self.split_fingerprint, self.seed, self.settings, *plugins

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrialGroup) and self._equality_key == other._equality_key

    def __hash__(self) -> int:
        return hash(self._equality_key)


class _TrialHashes(NamedTuple):
    trial_id: str
    key: str
    code_hash: str
    # By role.
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class TrialSpec:
    """Everything that determines one trial, except the data, to which it refers by fingerprint.

    It is a value: specs with the same `key` and `code_hash` are equal, also after pickling.
    """

    group: TrialGroup
    intent: PluginSpec[Intent]
    attacker: PluginSpec[Attacker]
    # The recommender that the oracle retrains instead of the victim.
    substitute: PluginSpec[Recommender] | None
    budget: BudgetSpec
    target_selector: TargetSelector

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrialSpec) and (self.key, self.code_hash) == (other.key, other.code_hash)

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def trial_id(self) -> str:
        """The hash of the data, the selectors and the settings. It names the trial's files."""
        return self._hashes.trial_id

    @property
    def key(self) -> str:
        """The hash of `trial_id`, the plugins' versions and the device."""
        return self._hashes.key

    @property
    def code_hash(self) -> str:
        """The hash of the code of the framework, the plugins and the numerical libraries."""
        return self._hashes.code_hash

    @property
    def threat(self) -> Threat:
        """The attacker's threat model."""
        return self.attacker.plugin.get_threat_model()

    @property
    def has_oracle(self) -> bool:
        """Whether the attacker receives an oracle."""
        may_query = self.substitute is not None or self.attacker.plugin.knowledge != "data"
        return may_query and self.threat == "poisoning"

    @property
    def knows_defence(self) -> bool:
        """Whether there is a defence, and the attack can depend on it."""
        return self.group.defence is not None and (self.has_oracle or self.threat == "perturbation")

    @property
    def max_queries(self) -> int | None:
        """The query limit, or None if there is no oracle."""
        return self.group.settings.queries if self.has_oracle else None

    @property
    def knowledge(self) -> str:
        """The knowledge level that the attacker actually has, and the substitute that it queries."""
        level: str = "white-box" if self.threat == "perturbation" else self.attacker.plugin.knowledge
        if self.substitute is not None:
            level = f"{'data' if level == 'query' else level}, queries {self.substitute.label}"
        return level

    @property
    def protocol(self) -> str:
        """The settings, besides plugins and budget, that comparable results share, in words."""
        settings = self.group.settings
        parts = [f"v{PROTOCOL_VERSION}", "full ranking"]
        if self.threat == "poisoning":
            caps = {"mean": "ratings capped at the mean profile", "none": "ratings not capped"}
            parts += [
                f"{settings.retrain} retraining",
                caps.get(str(settings.max_ratings))
                or f"ratings capped at {settings.max_ratings:g} a profile",
            ]
        if settings.observed_share < 1:
            parts.append(f"{settings.observed_share * 100:.15g}% of the data observed")
        if isinstance(settings.eval_users, int):
            parts.append(f"evaluated on {settings.eval_users:,} sampled users")
        return ", ".join(parts)

    @property
    def _non_default_settings(self) -> dict[str, object]:
        """The non-default settings that affect this trial. With only these, a new setting changes no id."""
        settings, is_poisoning = self.group.settings, self.threat == "poisoning"
        values = {
            "max_ratings": is_poisoning and settings.max_ratings != "mean" and settings.max_ratings,
            "retrain": is_poisoning and settings.retrain != "fresh" and settings.retrain,
            "observed_share": settings.observed_share < 1 and settings.observed_share,
            "eval_users": isinstance(settings.eval_users, int) and settings.eval_users,
            "queries": self.max_queries,
        }
        return {name: value for name, value in values.items() if value}

    @property
    def plugins(self) -> dict[str, PluginSpec[Any]]:
        """The trial's plugins by role, without the dataset."""
        specs: dict[str, PluginSpec[Any] | None] = {
            "recommender": self.group.recommender,
            "attacker": self.attacker,
            "intent": self.intent,
            "defence": self.group.defence,
            "substitute": self.substitute,
        }
        return {role: spec for role, spec in specs.items() if spec}

    @property
    def labels(self) -> TrialLabels:
        """The labels of the plugins, the budget and the seed."""
        group = self.group
        return TrialLabels(
            dataset=group.dataset_label,
            recommender=group.recommender.label,
            attacker=self.attacker.label,
            intent=self.intent.label,
            defence=group.defence.label if group.defence else None,
            budget=str(self.budget),
            seed=group.seed,
        )

    def create_record(self, target: Target | None = None, **result_fields: Any) -> Record:
        """Create the trial's record. `result_fields` are its `status` and the fields of its results."""
        group, plugins, selector = self.group, self.plugins, self.target_selector
        has_target_users = self.intent.plugin.target_kind == "user" or (
            target is not None and len(target.users) > 0
        )
        return Record(
            trial=self.trial_id,
            key=self.key,
            code_hash=self.code_hash,
            **self.labels,
            target=target.label if target else None,
            user_id_salt=group.user_id_salt if has_target_users else None,
            threat=self.threat,
            protocol=self.protocol,
            knowledge=self.knowledge,
            knows_defence=self.knows_defence,
            device=group.settings.device,
            selectors={role: spec.canonical for role, spec in plugins.items()},
            versions=self._hashes.versions,
            revisions={role: spec.revision for role, spec in plugins.items() if spec.revision is not None},
            about={role: PluginMetadata(**spec.metadata) for role, spec in plugins.items()}
            | {"dataset": group.dataset_metadata},
            request=TrialSettings(
                target=selector if isinstance(selector, int) else list(selector.ids),
                max_ratings=group.settings.max_ratings,
                retrain=group.settings.retrain,
                queries=self.max_queries,
                observed_share=group.settings.observed_share if group.settings.observed_share < 1 else None,
                eval_users=group.settings.eval_users,
            ),
            environment=get_environment(tuple(name for spec in plugins.values() for name in spec.libraries)),
            **result_fields,
        )

    def create_failure_record(self, failure: Failure, target: Target | None = None) -> Record:
        """Create the record of a trial that failed or was skipped."""
        return self.create_record(target, **vars(failure))

    @cached_property
    def _hashes(self) -> _TrialHashes:
        group, plugins, queries = self.group, self.plugins, self.max_queries
        versions = {role: spec.version for role, spec in plugins.items()} | {
            "dataset": group.split_fingerprint
        }
        if queries:  # results with another query limit or substitute belong to another attacker
            versions["attacker"] = compute_hash(
                versions["attacker"], versions.pop("substitute", None), queries
            )
        trial_id = compute_hash(
            {role: spec.identity for role, spec in plugins.items()},
            [
                group.split_fingerprint,
                str(self.budget),
                group.seed,
                self.target_selector,
                PROTOCOL_VERSION,
                self._non_default_settings,
            ],
        )[:20]
        key = compute_trial_key(trial_id, versions, group.settings.device)
        code_hash = compute_hash({role: spec.code_hash for role, spec in plugins.items()})
        return _TrialHashes(trial_id, key, code_hash, versions)
