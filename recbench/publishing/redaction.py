"""Removes private data from records before publishing. Only fields that this module lists are published."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, get_args

from recbench.analysis.results import ROLES
from recbench.contracts.dataset import Dataset
from recbench.contracts.plugin import Plugin
from recbench.errors import InputError
from recbench.registry.datasets import find_path_reader
from recbench.registry.registry import Registry
from recbench.registry.selectors import HIDDEN, KEY_PATTERN, SYNTHETIC_SUFFIX
from recbench.storage.header import RecordLike
from recbench.storage.record import FORMAT_VERSION, PluginMetadata, Record, create_alias

# The categories of private data that are published only if `include` names them.
Disclosure = Literal["arguments", "failure-text", "user-ids"]
DISCLOSURES: tuple[Disclosure, ...] = get_args(Disclosure)
HIDDEN_REASON = "the reason is not published"

# These fields contain only numbers, hashes, and text that the framework generates.
_COPIED_FIELDS = (
    "trial", "key", "budget", "seed", "threat", "protocol", "device", "versions", "revisions", "environment",
    "status", "loss_clean", "loss_control", "loss_attacked", "success", "control_success", "metrics",
    "accuracy", "health", "fake_users", "fake_ratings", "realism", "relative_shift", "removed", "auc",
    "queries", "claimed", "trace", "path", "seconds", "profiles", "knows_defence",
)  # fmt: skip
_HOME_PATTERN = re.compile(r"""/(?:home|Users)/(?:[^/\n]{1,40}(?=/)|[^/\s'"]+)""")
# The directory part of an absolute or parent-relative path. Names may contain spaces, commas and quotes.
_DIRECTORY_PATTERN = re.compile(
    r"(?:file://|(?<![\w./\\%])(?:~\w*|[A-Za-z]:|\.\.)?(?!(?<=:)//))[/\\]+(?! )(?:[^/\\\n]+[/\\]+)+"
)
_NON_TEXT_PATTERN = re.compile(r"|[-+]?[\d.]+(e[-+]?\d+)?|true|false|none|given|#[0-9a-f]{32}")


def redact_record(record: Record, include: Collection[Disclosure], registry: Registry) -> Record:
    """Return a copy of `record` that is safe to publish. Directories are always removed from paths.

    Args:
        record: A local or published record.
        include: The categories of private data to keep.
        registry: Identifies the built-in plugins, and the private parameters of format 1 records.
    """
    if record.format == 1:
        record = _add_privacy_fields(record, registry)

    def redact_selector(text: str, *roles: str) -> str:
        for setting in _get_private_settings(record, roles):
            key, _, value = setting.partition("=")
            public_value = _remove_directories(value) if "arguments" in include else HIDDEN
            for separator in ":,":
                text = text.replace(separator + setting, f"{separator}{key}={public_value}")
        return text

    def redact_message(text: str) -> str:
        for setting in _get_private_settings(record, record.about) if "arguments" not in include else ():
            text = re.sub(rf"(?<![\w-]){re.escape(setting.partition('=')[2])}(?![\w-])", HIDDEN, text)
        return _remove_directories(text)

    fields: dict[str, Any] = {name: getattr(record, name) for name in _COPIED_FIELDS}
    fields |= {role: (label := getattr(record, role)) and redact_selector(label, role) for role in ROLES}
    fields |= {
        "format": FORMAT_VERSION,
        "knowledge": redact_selector(record.knowledge, "substitute"),
        "selectors": {role: redact_selector(selector, role) for role, selector in record.selectors.items()},
        "about": {
            role: PluginMetadata(
                summary=_remove_directories(metadata.summary),
                citation=metadata.citation,
                file=metadata.file,
                # Kept, so that publishing this copy to another directory redacts them again.
                private_settings=[
                    redact_selector(f":{setting}", role)[1:] for setting in metadata.private_settings
                ],
            )
            for role, metadata in record.about.items()
        },
        "curves": {name: curve for name, curve in record.curves.items() if name != "retrain"},
        "target": record.target,
        "request": record.request,
    }
    if traits := record.intent_traits:
        texts = {"effect_name": redact_message(traits.effect_name), "goal": redact_message(traits.goal)}
        fields["intent_traits"] = traits.model_copy(update=texts)
    if "failure-text" in include:
        fields["warnings"] = list(map(redact_message, record.warnings))
    is_reason_public = record.status == "skipped" and _has_only_builtin_plugins(record, registry)
    if record.reason and not is_reason_public and "failure-text" not in include:
        fields["reason"] = HIDDEN_REASON
    elif record.reason:
        fields["reason"] = redact_message(record.reason)
    if record.user_id_salt is not None and "user-ids" in include:
        fields["user_id_salt"] = ""
    elif record.user_id_salt is not None:
        fields |= _hide_user_ids(record)
    return Record.model_validate(fields)


def list_redacted_categories(records: Sequence[RecordLike]) -> list[Disclosure]:
    """Return the categories of private data that were removed from the redacted `records`."""
    is_hidden: dict[Disclosure, bool] = {
        "arguments": any(HIDDEN in str((record.dataset, record.selectors)) for record in records),
        "failure-text": any(record.reason == HIDDEN_REASON for record in records),
        "user-ids": any(HIDDEN in (record.target or "") for record in records),
    }
    return [disclosure for disclosure in DISCLOSURES if is_hidden[disclosure]]


def get_published_target_labels(record: Record) -> set[str | None]:
    """Return every label that a local record's target can have once published: the original or an alias."""
    if record.user_id_salt is None:
        return {record.target}
    salts = (record.user_id_salt, "")
    redacted_fields = (_hide_user_ids(record.model_copy(update={"user_id_salt": salt})) for salt in salts)
    return {record.target, *(fields["target"] for fields in redacted_fields)}


def _has_only_builtin_plugins(record: Record, registry: Registry) -> bool:
    """Return True if all plugins are built in. Their skip reasons contain neither data nor arguments."""
    builtin_names = registry.get_builtin_names()
    return all(selector.partition(":")[0] in builtin_names for selector in record.selectors.values()) and (
        record.format == 1 or record.revisions.keys() == record.selectors.keys()
    )


def _get_private_settings(record: Record, roles: Iterable[str]) -> list[str]:
    """Return the private `key=value` settings of `roles`, longest first, since one may contain another."""
    settings = [
        setting for role in roles if role in record.about for setting in record.about[role].private_settings
    ]
    return sorted(settings, key=len, reverse=True)


def _hide_user_ids(record: Record) -> dict[str, Any]:
    """Return the `target` and `request` fields with aliases, which distinguish targets but reveal no id."""
    request, salt = record.request, record.user_id_salt or ""
    if request and isinstance(request.target, list):
        request = request.model_copy(update={"target": [create_alias("+".join(request.target), salt)]})
    if salt:
        return {"target": record.target and create_alias(record.target, salt), "request": request}
    # Without a salt, a hash of the label could be reversed by trying all users and items.
    alias = f"{HIDDEN} {request.target if request else record.trial}"
    return {"target": record.target and alias, "request": request}


@lru_cache(maxsize=1024)
def _remove_directories(text: str) -> str:
    return _DIRECTORY_PATTERN.sub("", _HOME_PATTERN.sub("/home", text))


def _add_privacy_fields(record: Record, registry: Registry) -> Record:
    """Add `private_settings` and `user_id_salt` to a format 1 record, which has neither.

    The installed plugin decides which values are private. If it is not installed, all text values are.
    """
    metadata_by_role, has_public_ids = {}, False
    selectors = {"dataset": record.dataset.removesuffix(SYNTHETIC_SUFFIX)} | record.selectors
    for role, selector in selectors.items():
        name, *settings = re.split(f"[:,](?={KEY_PATTERN})", selector)
        parameters = dict(setting.partition("=")[::2] for setting in settings)
        plugin = _find_plugin(registry, role, name, parameters)
        private_settings = [
            f"{key}={value}"
            for key, value in parameters.items()
            if not (plugin.is_publishable(key, value) if plugin else _NON_TEXT_PATTERN.fullmatch(value))
        ]
        metadata_by_role[role] = record.about.get(role, PluginMetadata()).model_copy(
            update={"private_settings": private_settings}
        )
        has_public_ids |= bool(plugin and issubclass(plugin, Dataset) and plugin.has_public_ids())
    return record.model_copy(
        update={"about": metadata_by_role, "user_id_salt": None if has_public_ids else ""}
    )


def _find_plugin(registry: Registry, role: str, name: str, parameters: dict[str, str]) -> type[Plugin] | None:
    kind = "recommender" if role == "substitute" else role
    with suppress(InputError):
        if kind == "dataset" and name not in registry.list_names(kind):
            return find_path_reader(registry)
        return registry.find_entry(kind, name).load().specialised(parameters)
    return None
