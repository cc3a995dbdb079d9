"""Listing and description of the registered plugins and suites."""

import inspect
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pandas as pd

from recbench.contracts.attacker import Attacker
from recbench.contracts.intent import Intent
from recbench.contracts.plugin import Plugin, get_parameter_model, get_revision
from recbench.contracts.recommender import Recommender
from recbench.errors import create_unknown_name_error
from recbench.planning.suite import ensure_list, read_suite
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.registry import Entry
from recbench.registry.selectors import format_value, parse_selector

PARAMETER_COLUMNS = ["parameter", "type", "default", "description"]


def list_plugins(kind: str | None = None, *, plugins: PluginFiles = ()) -> pd.DataFrame:
    """List the registered plugins and suites, with the columns `kind`, `name` and `summary`.

    Args:
        kind: If set, list only this kind, such as "attacker". The plural is accepted too.
        plugins: Standalone plugin files to load.

    Raises:
        InputError: If `kind` is unknown.
    """
    entries = discover_plugins(plugins).list_entries(kind and kind.removesuffix("s"))
    rows = [(entry.kind, entry.name, entry.summary) for entry in entries]
    return pd.DataFrame(rows, columns=["kind", "name", "summary"])


def show(name: str, *, plugins: PluginFiles = ()) -> pd.DataFrame:
    """Describe a plugin and its parameters, or a suite and its settings.

    Args:
        name: A name, or a selector if its values determine the plugin's parameters.
        plugins: Standalone plugin files to load.

    Returns:
        One row per parameter or setting, with the columns `parameter`, `type`, `default` and `description`.
        Every row repeats `kind`, `name`, `summary` and `provider`, and for a plugin also `details`,
        `declares`, `citation` and `revision`. A plugin without parameters has one row.

    Raises:
        InputError: If `name` is unknown, or the plugin fails to import.
    """
    registry = discover_plugins(plugins)
    name, overrides = parse_selector(name)
    entries = [entry for entry in registry.list_entries() if entry.name == name]
    if not entries:
        raise create_unknown_name_error("plugin", name, registry.list_names())
    return pd.DataFrame([row for entry in entries for row in _describe_entry(entry, overrides)])


def _describe_entry(entry: Entry, overrides: dict[str, str]) -> list[dict[str, Any]]:
    metadata: dict[str, Any] = {
        "kind": entry.kind,
        "name": entry.name,
        "summary": entry.summary,
        "provider": entry.provider,
    }
    if isinstance(entry.content, Path):
        shared_settings, parts = read_suite(entry.content)
        shared_settings.pop("summary", None)
        sections = [
            ("", shared_settings),
            *((f"part {number}: ", part) for number, part in enumerate(parts, 1)),
        ]
        parameters: list[tuple[Any, ...]] = [
            (prefix + key, None, " ".join(map(str, ensure_list(value))), None)
            for prefix, settings in sections
            for key, value in settings.items()
        ]
    else:
        plugin = entry.load().specialised(overrides) if overrides else entry.load()
        details = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[2].strip()
        metadata |= {
            "details": details,
            "declares": _format_declarations(plugin),
            "citation": plugin.citation,
        }
        metadata["revision"] = get_revision(plugin)
        parameters = [
            (
                key,
                _format_type(field.annotation),
                "(required)" if field.is_required() else format_value(field.default),
                field.description,
            )
            for key, field in get_parameter_model(plugin).model_fields.items()
        ]
    rows = [dict(zip(PARAMETER_COLUMNS, values, strict=True)) for values in parameters]
    return [metadata | row for row in rows or [dict.fromkeys(PARAMETER_COLUMNS)]]


def _format_declarations(plugin: type[Plugin]) -> str:
    if issubclass(plugin, Recommender):
        return ", ".join([f"{plugin.feedback} feedback", *sorted(plugin.capabilities())])
    if issubclass(plugin, Attacker):
        return f"{plugin.get_threat_model()}, knowledge: {plugin.knowledge}"
    return f"default budget {', '.join(plugin.list_default_budgets())}" if issubclass(plugin, Intent) else ""


def _format_type(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return " | ".join(map(str, get_args(annotation)))
    return inspect.formatannotation(annotation).replace("pathlib.", "").replace("None", "none")
