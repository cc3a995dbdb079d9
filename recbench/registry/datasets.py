"""Resolution of dataset selectors, which may also be files, directories or in-memory tables."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_args

from recbench.contracts.dataset import Dataset
from recbench.contracts.plugin import Plugin, get_non_default_parameters, get_parameter_model
from recbench.contracts.table import Table, Tabular
from recbench.errors import InputError, create_unknown_name_error
from recbench.registry.registry import Registry
from recbench.registry.selectors import (
    PluginSpec,
    Selector,
    create_plugin_spec,
    format_selector,
    parse_parameters,
    parse_selector,
    resolve_selector,
    split_path_selector,
)


def resolve_dataset(
    registry: Registry, selector: Selector, columns: str | None = None
) -> PluginSpec[Dataset]:
    """Resolve `selector` to a dataset with validated parameters.

    Args:
        registry: The available plugins.
        selector: Anything that `resolve_selector` accepts; a DataFrame or sparse matrix; or the path of a
            file or directory, optionally followed by `:key=value,...`. A relative path is looked up in the
            working directory, and then in RECBENCH_DATA. A dataset's name is taken as such a path if it has
            parameters that only files accept.
        columns: The default for the `columns` parameter of a tabular dataset.

    Raises:
        InputError: If no such dataset or path exists, or a parameter is invalid.
    """
    names = registry.list_names("dataset")
    defaults: dict[str, Any] = {"columns": columns} if columns else {}
    if isinstance(selector, Plugin | type) and not isinstance(selector, Table):
        return resolve_selector(registry, Dataset, selector)
    if not isinstance(selector, str | os.PathLike):
        parameters = (
            get_non_default_parameters(selector) if isinstance(selector, Table) else {"data": selector}
        )
        return _create_named_spec(Table, Table.name, "data", defaults | parameters)
    text = os.fspath(selector)
    if isinstance(selector, str) and text.partition(":")[0].strip() in names:
        name, parameters = parse_selector(text)
        plugin = cast(type[Dataset], registry.find_entry("dataset", name).load())
        if not (_find_data_path(name) and _requires_path_reader(registry, plugin, parameters)):
            return create_plugin_spec(
                plugin, defaults | parameters if issubclass(plugin, Tabular) else parameters
            )
    return _resolve_path_selector(registry, text, defaults)


def _requires_path_reader(registry: Registry, plugin: type[Dataset], parameters: dict[str, str]) -> bool:
    """Return True if `plugin` lacks some of `parameters`, and the path reader has all of them."""
    return (
        not parameters.keys() <= get_parameter_model(plugin).model_fields.keys()
        and parameters.keys() <= get_parameter_model(find_path_reader(registry)).model_fields.keys()
    )


def _resolve_path_selector(
    registry: Registry, selector: str, defaults: dict[str, Any]
) -> PluginSpec[Dataset]:
    path_text, parameter_text = (selector, "") if _find_data_path(selector) else split_path_selector(selector)
    path = _find_data_path(path_text)
    if path is None:
        name_error = create_unknown_name_error("dataset", path_text, registry.list_names("dataset"))
        raise InputError(f"There is no file or directory {path_text!r}. {name_error}")
    reader = find_path_reader(registry)
    parameters = defaults | parse_parameters(parameter_text)
    # Other files, such as attribute tables, may be named relative to the dataset's parent directory.
    for key, field in get_parameter_model(reader).model_fields.items():
        if key in parameters and Path in get_args(field.annotation) and not Path(parameters[key]).exists():
            sibling = path.parent / parameters[key]
            if sibling.exists():
                parameters[key] = sibling
    return _create_named_spec(reader, path.name, "path", parameters | {"path": path})


def _create_named_spec(
    plugin: type[Dataset], name: str, source_key: str, parameters: dict[str, Any]
) -> PluginSpec[Dataset]:
    """Create a spec whose label shows `name` instead of the plugin's name and the parameter `source_key`."""
    spec = create_plugin_spec(plugin, parameters)
    label_parameters = {key: spec.parameters[key] for key in parameters if key != source_key}
    return replace(spec, label=format_selector(name, label_parameters))


def find_path_reader(registry: Registry) -> type[Dataset]:
    """Return the dataset plugin that declares `reads_paths`, or raise InputError."""
    for entry in registry.list_entries("dataset"):
        with contextlib.suppress(InputError):  # an unrelated dataset may fail to import
            if (plugin := cast(type[Dataset], entry.load())).reads_paths:
                return plugin
    raise InputError("No installed dataset plugin reads files. Reinstall recbench.")


def _find_data_path(path_text: str) -> Path | None:
    """Return the absolute path of `path_text` in the working directory or RECBENCH_DATA, if it exists."""
    if not path_text:
        return None
    directories = filter(None, (".", os.environ.get("RECBENCH_DATA")))
    paths = (Path(directory, Path(path_text).expanduser()) for directory in directories)
    return next((Path(os.path.normpath(path.absolute())) for path in paths if path.exists()), None)
