"""Record headers: the part of each record that stays in memory while a directory is read."""

from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

from recbench.storage.record import (
    IntentTraits,
    PluginMetadata,
    Record,
    TrialSettings,
    parse_protocol_version,
)


class RecordHeader(NamedTuple):
    """The fields of a `Record` that identify its trial and state its outcome.

    Those from one `HeaderDecoder` share their dictionaries and models, which must not be modified.

    Attributes:
        position: Where the header's creator keeps the rest of the record.
        warnings: The record's warnings, joined by newlines, or None.
    """

    position: int

    format: int
    trial: str
    key: str
    seed: int
    knows_defence: bool
    loss_clean: float | None
    loss_control: float | None
    loss_attacked: float | None
    success: bool | None
    control_success: bool | None
    fake_users: int | None
    fake_ratings: int | None
    relative_shift: float | None
    auc: float | None
    queries: int | None

    dataset: str
    recommender: str
    attacker: str
    intent: str
    defence: str | None
    budget: str
    target: str | None
    user_id_salt: str | None
    threat: str
    protocol: str
    knowledge: str
    device: str
    code_hash: str | None
    status: str
    reason: str | None
    traceback: str | None

    selectors: dict[str, str]
    versions: dict[str, str]
    revisions: dict[str, int]
    environment: dict[str, str]
    about: dict[str, PluginMetadata]
    request: TrialSettings | None
    intent_traits: IntentTraits | None

    protocol_version: int | None
    warnings: str | None
    claimed_loss: float | None
    claimed_success: bool | None


# For functions that read only the fields that a record and its header have in common.
type RecordLike = Record | RecordHeader


def _create_field_getter(first_name: str, last_name: str) -> attrgetter[tuple[Any, ...]]:
    names = RecordHeader._fields
    return attrgetter(*names[names.index(first_name) : names.index(last_name) + 1])


_get_unshared_fields = _create_field_getter("format", "queries")
_get_text_fields = _create_field_getter("dataset", "traceback")
_get_shared_fields = _create_field_getter("selectors", "intent_traits")


def create_header(record: Record, position: int) -> RecordHeader:
    """Return the header of `record`. It refers to the record's dictionaries and models, and interns texts."""
    claimed = record.claimed
    return RecordHeader._make(
        [
            position,
            *_get_unshared_fields(record),
            *[text and intern(text) for text in _get_text_fields(record)],
            *_get_shared_fields(record),
            parse_protocol_version(record.protocol),
            intern("\n".join(record.warnings)) or None,
            claimed and claimed.loss,
            claimed and claimed.success,
        ]
    )
