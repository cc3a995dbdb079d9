"""Writing tuned recommenders as a suite file."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import tomli_w

from recbench.contracts.dataset import Dataset
from recbench.data import compute_hash
from recbench.errors import InputError, translate_os_errors
from recbench.planning.suite import MAX_SUITE_LENGTH
from recbench.registry.selectors import (
    SYNTHETIC_SUFFIX,
    PluginSpec,
    format_selector,
    nest_selector,
    parse_parameters,
    split_path_selector,
)
from recbench.storage.atomic_write import write_atomically

_HEADER = "# Written by recbench tune, which replaces this file only while it is unedited. Checksum: {}"


def get_explicit_parameters(spec: PluginSpec[Any]) -> dict[str, Any]:
    """Return the parameters that the selector of `spec` sets, even to their default values."""
    _, parameter_text = split_path_selector(spec.label.removesuffix(SYNTHETIC_SUFFIX))
    return {key: spec.parameters[key] for key in parse_parameters(parameter_text) if key in spec.parameters}


def format_absolute_selector(spec: PluginSpec[Any]) -> str:
    """Return the selector of `spec` with absolute paths, which is valid in any working directory."""
    name, parameters = spec.plugin.name, get_explicit_parameters(spec)
    if issubclass(spec.plugin, Dataset) and spec.plugin.reads_paths and "path" not in parameters:
        name = str(spec.parameters["path"])
    return format_selector(name, {key: _make_absolute(value) for key, value in parameters.items()})


def _make_absolute(value: object) -> object:
    if isinstance(value, PluginSpec):
        return nest_selector(format_absolute_selector(value))
    return str(value) if isinstance(value, Path) else value


def validate_writable_spec(spec: PluginSpec[Any], resolve: Callable[[str], PluginSpec[Any]]) -> None:
    """Raise InputError unless `resolve` turns the selector of `spec` back into the same plugin."""
    with suppress(ValueError):  # an InputError, or a path that is not UTF-8
        resolved = resolve(format_absolute_selector(spec).encode().decode())
        if resolved.declared_plugin is spec.declared_plugin and resolved.canonical == spec.canonical:
            return
    raise InputError(
        f"A suite file cannot name the {spec.plugin.kind} {spec.label}. Pass a selector of a registered "
        "plugin or the path of a file, or set to=None."
    )


def prepare_suite_path(path: Path) -> None:
    """Create the directory of `path`. Raise InputError if `path` exists and is not unedited output."""
    with _translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or (path.is_file() and _is_unedited_output(path)):
            return
    raise InputError(
        f"{path} exists, and this command did not write it, or it was edited since. Move it, or choose "
        "another path with --to."
    )


def write_suite(path: Path, summary: str, recommenders_by_dataset: Mapping[str, list[str]]) -> None:
    """Write a suite with one part for each dataset selector. Raise InputError if that fails."""
    parts = (
        "[[parts]]\n" + tomli_w.dumps({"datasets": [dataset], "recommenders": recommenders})
        for dataset, recommenders in recommenders_by_dataset.items()
    )
    body = "\n".join([tomli_w.dumps({"summary": summary}), *parts])
    prepare_suite_path(path)
    with _translate_write_errors(path):
        write_atomically({path.resolve(): f"{_HEADER.format(compute_hash(body))}\n{body}".encode()})


def _is_unedited_output(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        header, _, body = file.read(MAX_SUITE_LENGTH).partition("\n")
    return header == _HEADER.format(compute_hash(body))


def _translate_write_errors(path: Path) -> AbstractContextManager[None]:
    return translate_os_errors(f"write {path}", "Choose another path with --to.")
