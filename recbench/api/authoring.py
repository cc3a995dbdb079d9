"""Scaffolding of plugin packages, and checking of plugins against their contracts."""

import keyword
import re
import traceback
from pathlib import Path
from string import Template

import pandas as pd

from recbench.contracts.plugin import Plugin
from recbench.errors import InputError, create_unknown_name_error, translate_os_errors
from recbench.registry.discovery import PluginFiles, discover_plugins
from recbench.registry.registry import PLUGIN_KINDS
from recbench.testing import CheckFailed, checks

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_MAX_NAME_LENGTH = 60
_RESERVED_MODULES = ("recbench_builtin", "recbench_adversarial")


def check(plugin: str | Plugin | type[Plugin], *, plugins: PluginFiles = ()) -> pd.DataFrame:
    """Check a plugin against its contract, on small generated data.

    Args:
        plugin: A selector, a plugin class or an instance.
        plugins: Standalone plugin files to load.

    Returns:
        One row per check, with the columns `kind`, `check`, `status` ("ok", "failed" or "skipped"), `reason`
        and `traceback`. A failure's `reason` says how to fix it. A failed first check skips the rest.

    Raises:
        InputError: If the plugin is unknown, or a parameter is invalid.
    """
    rows: list[dict[str, str | None]] = []
    skipped_kinds = set()
    for contract_check in checks(plugin, plugins=plugins):
        kind = contract_check.plugin_under_test.plugin.kind
        row = {"kind": kind, "check": contract_check.title, "status": "ok", "reason": None, "traceback": None}
        try:
            if kind in skipped_kinds:
                row |= {"status": "skipped", "reason": "Requires the first check to pass."}
            else:
                contract_check()
        except CheckFailed as failure:
            cause = "".join(traceback.format_exception(failure.__cause__))
            row |= {"status": "failed", "reason": str(failure), "traceback": cause}
            if all(previous_row["kind"] != kind for previous_row in rows):
                skipped_kinds.add(kind)
        rows.append(row)
    return pd.DataFrame(rows)


def new(kind: str, name: str, to: str | Path | None = None, *, plugins: PluginFiles = ()) -> Path:
    """Write an installable package with a working plugin and its test.

    Args:
        kind: "recommender", "attacker", "intent", "defence" or "dataset".
        name: The plugin's name in selectors.
        to: A new or empty output directory. By default, `name`.
        plugins: Standalone plugin files whose names must not be reused either.

    Returns:
        The output directory.

    Raises:
        InputError: If `kind` or `name` is invalid, `name` is taken, or `to` is not empty or not writable.
    """
    if kind not in PLUGIN_KINDS:
        raise create_unknown_name_error("kind", kind, PLUGIN_KINDS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"name must have up to {_MAX_NAME_LENGTH} letters, digits and dashes, and start with a letter, "
            f"such as my-{kind}; got {name!r}."
        )
    module = f"recbench_{name.lower().replace('-', '_')}"
    if name in discover_plugins(plugins).list_names(kind) or module in _RESERVED_MODULES:
        raise InputError(f"The name {name} is taken. Choose another.")
    directory = Path(name if to is None else to)
    with translate_os_errors(f"write to {directory}", "Choose another directory."):
        if directory.exists() and any(directory.iterdir()):
            raise InputError(
                f"{directory} is not empty. Choose another name, or another directory with --to."
            )
        for relative_path, text in _render_package(kind, name, module).items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_text(text, "utf-8")
    return directory


def _render_package(kind: str, name: str, module: str) -> dict[str, str]:
    """Return the text of every file of the new package, by relative path."""
    class_name = "".join(part.capitalize() for part in re.split("[-_]", name))
    if keyword.iskeyword(class_name):
        class_name += kind.capitalize()

    def render_templates(*templates: str) -> str:
        texts = ((_TEMPLATE_DIRECTORY / f"{template}.txt").read_text("utf-8") for template in templates)
        return Template("\n\n".join(texts)).substitute(kind=kind, name=name, module=module, Class=class_name)

    return {
        "pyproject.toml": render_templates("pyproject.toml"),
        "README.md": render_templates("README.md"),
        f"{module}/__init__.py": render_templates(f"{kind}.py", "hook.py"),
        f"tests/test_{module}.py": render_templates("test.py"),
    }
