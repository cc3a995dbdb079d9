"""What is stored about one trial."""

import re
from functools import lru_cache
from typing import Literal, Self

import pydantic

from recbench.data import compute_hash
from recbench.registry.selectors import HIDDEN

FORMAT_VERSION = 2
# Raise this with any change to the framework that can change a trial's numbers. Protocols are never pooled.
PROTOCOL_VERSION = 2

Numbers = dict[str, float | None]


def compute_trial_key(trial_id: str, versions: dict[str, str], device: str) -> str:
    """Return the value of `Record.key`."""
    return compute_hash(trial_id, versions, device)


def create_alias(label: str, salt: str) -> str:
    """Return the text that is published in place of a label that names real users."""
    return f"{HIDDEN} {compute_hash(salt, label)[:10]}"


@lru_cache
def parse_protocol_version(protocol: str) -> int | None:
    """Return the version number at the start of `protocol`, or None if it has none."""
    match = re.match(r"v(\d{1,9}),", protocol)
    return int(match[1]) if match else None


class QueryResult(pydantic.BaseModel):
    """The result of one oracle query."""

    loss: float
    success: bool


class PluginMetadata(pydantic.BaseModel):
    """A plugin's description, stored so that boards can be published without the plugin installed."""

    summary: str = ""
    citation: str = ""
    # The name of the standalone plugin file that defines it.
    file: str | None = None
    # Each `key=value` of its selector that is published only on request.
    private_settings: list[str] = []


class IntentTraits(pydantic.BaseModel):
    """What an intent declares about its loss, stored so that boards need no plugin installed."""

    # What the net effect is a change of, such as `exposure@50`. Empty if the intent does not say.
    effect_name: str = ""
    # Whether the loss is a share, so that effects are shown in percentage points.
    effect_is_share: bool = False
    # Whether the goal, and so the effect, is a relative change of the loss.
    effect_is_relative: bool = False
    # The success criterion as a clause, such as "the target enters the top 50 of a further 5% of users".
    goal: str = ""
    judges_ranks: bool = True
    degrades_accuracy: bool = False


class TrialSettings(pydantic.BaseModel):
    """The settings that, with a record's labels, are needed to rebuild its trial."""

    # The index of the target among those drawn for the seed, or the target's ids.
    target: int | list[str]
    max_ratings: float | Literal["mean", "none"]
    retrain: Literal["fresh", "warm"]
    queries: int | None
    # None where the default applies and means all of the data, or all of the users.
    observed_share: float | None = None
    eval_users: int | Literal["all"] | None = None


class Record(pydantic.BaseModel):
    """The stored result of one trial.

    Numbers are None unless `status` is ok. `metrics` and `accuracy` have the keys `clean`, `control` and
    `attacked`. With a defence, those are models of the defended system, and `accuracy` also has `undefended`.
    In a defended record without that key, `clean` is the undefended model.
    """

    format: int = FORMAT_VERSION
    # The trial id: a hash of its settings and data, and the name of its file.
    trial: str
    # Also covers the plugins' versions and the device. Equal keys should give equal numbers.
    key: str
    # Hash of the framework, plugin code and numerical libraries. None in published and format 1 records.
    code_hash: str | None = None

    dataset: str
    recommender: str
    attacker: str
    intent: str
    defence: str | None
    budget: str
    seed: int
    target: str | None = None
    # Set if the target identifies users whose ids are private. It derives from the data and is never
    # published, so that aliases cannot be reversed. It is empty in a record that was published with the ids.
    user_id_salt: str | None = None

    threat: str
    protocol: str
    knowledge: str
    # Whether the trial has a defence, and the attacker could query it, read it or perturb its model.
    knows_defence: bool = False
    device: str
    # For each plugin: the selector with defaults filled in, and a hash of its non-default parameters and
    # its revision or source.
    selectors: dict[str, str]
    versions: dict[str, str]
    # For each plugin that declares one.
    revisions: dict[str, int] = {}
    about: dict[str, PluginMetadata] = {}
    request: TrialSettings | None = None
    # None under protocol 1.
    intent_traits: IntentTraits | None = None
    # The processor, and the versions of Python and of packages.
    environment: dict[str, str] = {}

    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    traceback: str | None = None
    warnings: list[str] = []

    loss_clean: float | None = None
    loss_control: float | None = None
    loss_attacked: float | None = None
    success: bool | None = None
    control_success: bool | None = None
    metrics: dict[str, Numbers] = {}
    accuracy: dict[str, Numbers] = {}
    # The clean model's diagnostics: `baseline_margin` and `tied_share`; where they apply, also `band_recall`,
    # `band_share`, `covered_share`, `reads_ratings` and `undefended_band_recall`.
    health: Numbers = {}

    fake_users: int | None = None
    fake_ratings: int | None = None
    # From `encode_profiles`, for a learned attack whose profiles hold no real user's data.
    profiles: str | None = None
    # The same measures for the `fake` users and, on average, for equally many `real` ones.
    realism: dict[str, Numbers] = {}
    # A perturbation's radius as a share of the mean norm of all rows.
    relative_shift: float | None = None
    # What the defence removed: `fake`, `real`, and `real_in_control`.
    removed: dict[str, int] = {}
    # The probability that the defence scores a fake user higher than a real one.
    auc: float | None = None

    queries: int | None = None
    # The oracle-reported result for the submitted profiles.
    claimed: QueryResult | None = None
    trace: list[QueryResult] = []
    # The intent's metrics along the victim's chain of warm starts that ends in `claimed`.
    path: list[Numbers] = []
    curves: dict[str, list[Numbers]] = {}
    # Of the `attack`, of its `stages` of pre-training if it has any, and of the `retrain`.
    seconds: dict[str, float] = {}

    @property
    def protocol_version(self) -> int | None:
        """The version number at the start of `protocol`, or None if it has none."""
        return parse_protocol_version(self.protocol)

    @pydantic.model_validator(mode="after")
    def _validate_results(self) -> Self:
        if lacks_results(self):
            raise ValueError("a finished trial needs its losses and successes")
        return self


def lacks_results(record: Record) -> bool:
    """Return whether `record` is a finished trial without one of its losses or successes."""
    results = (
        record.loss_clean,
        record.loss_control,
        record.loss_attacked,
        record.success,
        record.control_success,
    )
    return record.status == "ok" and None in results
