"""Parsing, resolution and formatting of selectors: `name` or `name:key=value,key=value`.

A value may be another selector in parentheses: `wrapper:base=(ials:dim=32,reg=0.01),size=5`.
"""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError
from importlib.metadata import version as installed_version
from pathlib import Path
from types import FunctionType
from typing import Any, cast, get_args

from recbench.contracts.dataset import Dataset
from recbench.contracts.plugin import (
    Plugin,
    get_non_default_parameters,
    get_parameter_model,
    get_revision,
    is_default_value,
)
from recbench.contracts.recommender import Recommender
from recbench.data import compute_hash
from recbench.errors import InputError
from recbench.registry.code_hash import compute_framework_hash
from recbench.registry.discovery import FILE_MODULE_PREFIX, get_current_registry
from recbench.registry.registry import NAME_PATTERN, Registry, get_summary_line
from recbench.registry.source_hash import SourceHashes, hash_source

# The Python API also takes a plugin class or instance, and for a dataset a path, DataFrame or sparse matrix.
Selector = Any

_SCALAR_TYPES = str | int | float | Path | None
KEY_PATTERN = r"\s*[\w-]+\s*="
# Parentheses group a value only if it starts like this. Elsewhere they are ordinary characters.
_NESTED_START_PATTERN = rf"\(\s*{NAME_PATTERN}\s*:{KEY_PATTERN}"
# Each level of nesting takes about ten stack frames.
_MAX_NESTED_SELECTORS = 50
# Appended to the label of a generated dataset.
SYNTHETIC_SUFFIX = " (synthetic)"
# Replaces a private value in published results.
HIDDEN = "(hidden)"


@dataclass(frozen=True, eq=False)
class PluginSpec[P: Plugin]:
    """A plugin class with validated parameters.

    Attributes:
        plugin: The class, after `Plugin.specialised`.
        parameters: The value of every parameter, defaults included. Paths are absolute, and a
            `RecommenderSelector` is a PluginSpec.
        label: The selector for display: only the parameters that the user set, and no directories.
        declared_plugin: The class before `Plugin.specialised`.
    """

    plugin: type[P]
    parameters: dict[str, Any]
    label: str
    declared_plugin: type[P]

    def __getstate__(self) -> dict[str, Any]:
        # A specialised class loses its docstring and revision when it is pickled, so they are read first.
        return vars(self) | {"metadata": self.metadata, "revision": self.revision}

    def __repr__(self) -> str:
        return nest_selector(self.identity)

    def build(self) -> P:
        """Create a new instance, so that no state passes from one trial to the next."""
        return self.plugin(**self.parameters)

    def with_parameter(self, key: str, value: object) -> PluginSpec[P]:
        """Return a copy with `key` set to `value`, in the label too. The value is not validated."""
        selector = self.label.removesuffix(SYNTHETIC_SUFFIX)
        suffix = self.label[len(selector) :]
        name, parameter_text = split_path_selector(selector)
        label = format_selector(name, parse_parameters(parameter_text) | {key: value}) + suffix
        return PluginSpec(self.plugin, self.parameters | {key: value}, label, self.declared_plugin)

    @cached_property
    def canonical(self) -> str:
        """The selector with all parameters, sorted, and files and objects hashed."""
        values = {key: _canonicalize_value(value) for key, value in sorted(self.parameters.items())}
        return format_selector(self.plugin.name, values)

    @cached_property
    def identity(self) -> str:
        """As `canonical`, with only the non-default parameters. Ids and seeds derive from it.

        A plugin can therefore gain a parameter without changing any of them.
        """
        values = {key: _canonicalize_value(value) for key, value in self._non_default_parameters.items()}
        return format_selector(self.plugin.name, values)

    @cached_property
    def _non_default_parameters(self) -> dict[str, Any]:
        # `specialised` may make the selected value a default, so the declared class has precedence.
        fields = (
            get_parameter_model(self.plugin).model_fields
            | get_parameter_model(self.declared_plugin).model_fields
        )
        return {
            key: value
            for key, value in sorted(self.parameters.items())
            if not is_default_value(fields[key], value)
        }

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The plugin's metadata, as records store it."""
        module = sys.modules.get(self.plugin.__module__)
        is_standalone_file = module and module.__name__.startswith(FILE_MODULE_PREFIX)
        nested_metadata = [spec.metadata for spec in self.nested_specs]
        nested_file = next((metadata["file"] for metadata in nested_metadata if metadata["file"]), None)
        return {
            "summary": get_summary_line(self.plugin.__doc__),
            "citation": self.plugin.citation,
            "file": Path(str(getattr(module, "__file__", ""))).name if is_standalone_file else nested_file,
            "private_settings": [
                f"{key}={format_value(value)}"
                for key, value in self.parameters.items()
                if _is_formatted_as_text(value) and not self.plugin.is_publishable(key, format_value(value))
            ]
            + [setting for metadata in nested_metadata for setting in metadata["private_settings"]],
        }

    @cached_property
    def nested_specs(self) -> list[PluginSpec[Any]]:
        """The recommenders that the parameters select. Text counts if the code calls `create_recommender`.

        Raises:
            InputError: If such a text is an invalid selector.
        """
        specs = [spec for value in self.parameters.values() for spec in _list_specs(value)]
        texts = [value for value in self.parameters.values() if _resembles_selector(value)]
        if texts and self._source_hashes.creates_recommenders:
            specs += filter(None, map(_resolve_text, texts))
        return specs

    @property
    def runs_programs(self) -> bool:
        """Whether the plugin, or one that is nested in it, runs a program."""
        return self.plugin.runs_programs or any(spec.runs_programs for spec in self.nested_specs)

    @property
    def libraries(self) -> tuple[str, ...]:
        """The `libraries` of the plugin and of those that are nested in it."""
        return *self.plugin.libraries, *(name for spec in self.nested_specs for name in spec.libraries)

    @cached_property
    def revision(self) -> int | None:
        """The revision that the class declares, if any."""
        return get_revision(self.plugin)

    @cached_property
    def version(self) -> str:
        """A hash of the parameters and the revision, or else the source. Comparable results share it."""
        nested_versions = [spec.version for spec in self.nested_specs]
        if self.revision is None:
            source_hash = compute_hash(self._source_hashes.source, self._library_versions)
            return compute_hash(self.identity, source_hash, *nested_versions)
        object_hashes = [
            hash_source(object, value).source
            for value in self._non_default_parameters.values()
            if _is_object(value)
        ]
        return compute_hash(
            self.identity, self.revision, object_hashes, self._library_versions, *nested_versions
        )

    @cached_property
    def code_hash(self) -> str:
        """A hash of all the code that the plugin runs on. Local results are reused only if it matches."""
        nested_hashes = [spec.code_hash for spec in self.nested_specs]
        return compute_hash(
            compute_framework_hash(), self._source_hashes, self._library_versions, nested_hashes
        )

    @cached_property
    def _source_hashes(self) -> SourceHashes:
        return hash_source(self.plugin, *filter(_is_object, self.parameters.values()))

    @cached_property
    def _library_versions(self) -> list[str]:
        try:
            return [installed_version(name) for name in self.plugin.libraries]
        except PackageNotFoundError as error:
            raise InputError(
                f"{self.plugin.name} needs the library {error.name}. Install it, or correct `libraries`."
            ) from None


def _list_specs(value: object) -> list[PluginSpec[Any]]:
    """Return the specs that a parameter's value is, or holds as elements."""
    elements = value if isinstance(value, list | tuple) else [value]
    return [element for element in elements if isinstance(element, PluginSpec)]


def _is_object(value: object) -> bool:
    """Return True for a parameter's value that may hold further code or data, other than a nested spec."""
    return not isinstance(value, _SCALAR_TYPES) and not _list_specs(value)


def _resembles_selector(value: object) -> bool:
    """Return True for a text that is a nested selector, or that starts with a recommender's name."""
    return isinstance(value, str) and (
        is_nested_selector(value)
        or value.strip("()").partition(":")[0].strip() in get_current_registry().list_names("recommender")
    )


def _resolve_text(text: str) -> PluginSpec[Recommender] | None:
    """Return the recommender that `text` selects. Only an invalid text with parameters raises InputError."""
    try:
        return resolve_selector(get_current_registry(), Recommender, text)
    except InputError:
        if ":" in text:
            raise
        return None  # a word such as "implicit" need not mean the recommender


def parse_selector(selector: str) -> tuple[str, dict[str, str]]:
    """Return the name and the unconverted parameters. The whole selector may be in parentheses.

    A comma ends a value only if `key=` follows it, and it is outside a nested selector's parentheses.

    Raises:
        InputError: If a parameter is not `key=value`, a key is repeated, or a nested selector is not closed.
    """
    is_enclosed = selector.startswith("(") and selector.endswith(")")
    name, _, parameter_text = (selector[1:-1] if is_enclosed else selector).partition(":")
    parameter_text = parameter_text.strip().rstrip(",")
    parameters: dict[str, str] = {}
    for pair in _split_pairs(parameter_text) if parameter_text else ():
        if not re.match(KEY_PATTERN, pair):
            raise InputError(f"Cannot read {pair!r} in {selector!r}. Write name:key=value,key=value.")
        key, _, value = pair.partition("=")
        key = key.strip().replace("-", "_")
        if key in parameters:
            raise InputError(f"{key} is set twice in {selector!r}. Repeat the whole selector for each value.")
        parameters[key] = value.strip()
    return name.strip(), parameters


def _split_pairs(parameter_text: str) -> Iterator[str]:
    """Yield the `key=value` pairs. Raise InputError if a nested selector is not closed."""
    if len(re.findall(rf"=\s*{NAME_PATTERN}\s*:|=\s*\(", parameter_text)) > _MAX_NESTED_SELECTORS:
        raise InputError(f"A selector can hold at most {_MAX_NESTED_SELECTORS} nested selectors.")
    pieces = iter(re.split(f",(?={KEY_PATTERN})", parameter_text))
    for pair in pieces:
        is_nested = is_nested_selector(pair.partition("=")[2].lstrip())
        while is_nested and pair.count("(") > pair.count(")"):
            if (piece := next(pieces, None)) is None:
                raise InputError(
                    f"{pair!r} has no closing parenthesis. Write key=(name:key=value,key=value)."
                )
            pair += f",{piece}"
        yield pair


def is_nested_selector(value: str) -> bool:
    """Return True if `value` starts with a parenthesis and a selector that has parameters."""
    return bool(re.match(_NESTED_START_PATTERN, value))


def nest_selector(selector: str) -> str:
    """Format `selector` as a parameter's value: in parentheses if it has parameters."""
    return f"({selector})" if ":" in selector else selector


def parse_parameters(parameter_text: str) -> dict[str, str]:
    """Parse the part of a selector that follows the colon."""
    return parse_selector(f":{parameter_text}")[1]


def split_path_selector(selector: str) -> tuple[str, str]:
    """Split at the first colon that `key=` follows, so that the name may be a path with colons."""
    name, *parameter_text = re.split(f":(?={KEY_PATTERN})", selector, maxsplit=1)
    return name, "".join(parameter_text)


def resolve_selector[P: Plugin](registry: Registry, kind: type[P], selector: Selector) -> PluginSpec[P]:
    """Resolve `selector` to a plugin class with validated parameters.

    Args:
        registry: The plugins that a string can name.
        kind: The required base class, such as Recommender.
        selector: A selector string, a subclass of `kind`, an instance of one, or the spec of one.

    Raises:
        InputError: If `selector` is not a plugin of that kind, or a parameter is invalid.
    """
    if isinstance(selector, str | os.PathLike):
        name, parameters = parse_selector(os.fspath(selector))
        return create_plugin_spec(cast(type[P], registry.find_entry(kind.kind, name).load()), parameters)
    if isinstance(selector, PluginSpec) and issubclass(selector.plugin, kind):
        return selector
    if isinstance(selector, kind):
        return create_plugin_spec(type(selector), get_non_default_parameters(selector))
    if isinstance(selector, type) and issubclass(selector, kind):
        return create_plugin_spec(selector, {})
    raise InputError(
        f"{selector!r} is not a valid {kind.kind}. Pass a selector or a subclass of {kind.__name__}."
    )


def create_plugin_spec[P: Plugin](plugin: type[P], overrides: dict[str, Any]) -> PluginSpec[P]:
    """Validate `overrides` and fill in the defaults. The string "none" means None for an optional parameter.

    Raises:
        InputError: If a parameter is unknown, invalid, missing, or was redacted on publication.
    """
    for key in (key for key, value in overrides.items() if isinstance(value, str) and value == HIDDEN):
        raise InputError(
            f"{plugin.name}: the value of {key} was not published. Replace {HIDDEN} with it, or ask for a "
            "copy that was published with --include arguments."
        )
    declared_plugin, plugin = plugin, plugin.specialised(overrides)
    fields = get_parameter_model(plugin).model_fields
    optional_keys = {key for key, field in fields.items() if type(None) in get_args(field.annotation)}
    values = {
        key: None if key in optional_keys and str(value).lower() == "none" else value
        for key, value in overrides.items()
    }
    parameters = plugin(**values).get_parameters()
    label = format_selector(plugin.name, {key: parameters[key] for key in overrides})
    if issubclass(plugin, Dataset) and plugin.synthetic and "synthetic" not in plugin.name:
        label += SYNTHETIC_SUFFIX
    absolute_paths = {
        key: value.expanduser().absolute() for key, value in parameters.items() if isinstance(value, Path)
    }
    return PluginSpec(plugin, parameters | absolute_paths, label, declared_plugin)


def format_selector(name: str, values: dict[str, Any]) -> str:
    """Format `name` and the parameter `values` as a selector."""
    pairs = ",".join(f"{key}={format_value(value)}" for key, value in values.items())
    return f"{name}:{pairs}" if pairs else name


def _canonicalize_value(value: object) -> object:
    """Replace a file or an opaque object with a hash of its content, and a spec with its identity."""
    if isinstance(value, PluginSpec):
        return nest_selector(value.identity)
    if isinstance(value, Path):
        return f"#{compute_hash(value)}"
    return f"#{hash_source(object, value).source}" if _is_opaque(value) else value


def _is_opaque(value: object) -> bool:
    """Return True for an array, table or other object whose repr does not identify its content."""
    if isinstance(value, _SCALAR_TYPES | type | FunctionType):
        return False
    return bool(getattr(value, "shape", ())) or " at 0x" in repr(value)


def _is_formatted_as_text(value: object) -> bool:
    is_non_text = isinstance(value, int | float | Path | type | FunctionType | PluginSpec | None)
    return not (is_non_text or _is_opaque(value))


def format_value(value: object) -> str:
    """Format a parameter's value for a selector. Paths lose their directory."""
    if isinstance(value, PluginSpec):
        return nest_selector(value.label)
    if isinstance(value, Path):
        return value.name
    if _is_opaque(value):
        return "given"
    if isinstance(value, type | FunctionType):
        return value.__name__
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
