"""The base class of all plugins, and the validation of their parameters."""

import inspect
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import pydantic
from pydantic.fields import FieldInfo

from recbench.errors import InputError, create_unknown_name_error

_PARAMETER_MODELS: dict[type, type[pydantic.BaseModel]] = {}


@dataclass_transform(kw_only_default=True, eq_default=False)
class Plugin:
    """The base of Recommender, Attacker, Intent, Defence and Dataset. Subclass one of those, and set `name`.

    Every annotated class attribute is a parameter, unless it is a ClassVar or its name starts with "_". A
    parameter without a default is required. Users set parameters in a selector (`name:key=value`) or as
    keyword arguments. Pydantic converts and validates the values, which become instance attributes;
    `Annotated[int, Field(gt=0, description=...)]` adds a constraint and help text. A `Path` parameter is
    identified by the file's content, and a `RecommenderSelector` by the selected model's version and code.

    A subclass's docstring is its help: `recbench list` prints the first line, and `recbench show` all of it.

    The harness creates instances from the class and its parameters, often and in several processes. Both must
    be picklable, construction should be cheap, and no instance state carries over between trials.

    Attributes:
        kind: Set by the five base classes.
        name: The name in selectors: letters, digits and dashes, unique within the kind.
        citation: The publication that `recbench show` prints.
        libraries: The distributions that the plugin computes with, named as for pip. A new version of one
            makes the plugin's stored trials stale.
        runs_programs: Whether parameters name a program to run. A suite file or record can then use the
            plugin only with `--allow-programs`.
        revision: An optional `ClassVar[int]`, which subclasses do not inherit. Increment it with every change
            that alters the plugin's results; they stay comparable across all other edits. Without it, results
            are comparable only while the plugin's source is unchanged.
    """

    kind: ClassVar[str]
    name: ClassVar[str]
    citation: ClassVar[str] = ""
    libraries: ClassVar[tuple[str, ...]] = ()
    runs_programs: ClassVar[bool] = False

    def __init__(self, **parameters: Any) -> None:
        """Validate `parameters`, and set them and the remaining defaults as attributes.

        Raises:
            InputError: If a parameter is unknown, invalid, or required and missing.
        """
        model = get_parameter_model(type(self))
        for key in parameters.keys() - model.model_fields.keys():
            raise create_unknown_name_error(f"{self.name} parameter", key, model.model_fields)
        try:
            vars(self).update(dict(model(**parameters)))
        except pydantic.ValidationError as error:
            raise InputError(f"{self.name}: {format_validation_error(error)}") from None

    @classmethod
    def specialised(cls, parameters: Mapping[str, Any], /) -> type[Self]:
        """Return the class to instantiate for a selector. By default, that is `cls`.

        Override it to return a subclass if the selector's values determine which parameters exist, or class
        attributes such as `feedback`. The subclass must declare its `revision` again.

        Args:
            parameters: The values that the user set, not yet validated. Those from a selector are strings.
        """
        return cls

    @classmethod
    def example(cls, directory: Path, /) -> dict[str, Any]:
        """Return values of the required parameters for `recbench check`.

        Args:
            directory: An empty temporary directory for any files that the values refer to.
        """
        return {}

    @classmethod
    def is_publishable(cls, parameter: str, value: str) -> bool:
        """Return True if `value`, formatted as in a selector, cannot hold private information.

        By default that holds for numbers, booleans, `Literal` and `Enum` choices, and the name of a `Path`.
        Other values, such as free text, are published only with `--include arguments`.
        """
        field = get_parameter_model(cls).model_fields.get(parameter)
        annotation = field.annotation if field else str
        return value in ("", "none") or annotation in (Path, Path | None) or _excludes_text(annotation)

    @classmethod
    def _has_parameter(cls, name: str) -> bool:
        """Return False for an inherited parameter that has no effect on this class."""
        return True

    def get_parameters(self) -> dict[str, Any]:
        """Return every parameter's value by name, defaults included."""
        return {key: getattr(self, key) for key in get_parameter_model(type(self)).model_fields}

    def __repr__(self) -> str:
        pairs = ", ".join(f"{key}={value!r}" for key, value in self.get_parameters().items())
        return f"{type(self).__name__}({pairs})"


def _excludes_text(annotation: Any) -> bool:
    """Return True if the type admits only numbers and fixed choices, alone or in containers."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return annotation is ... or (
            isinstance(annotation, type) and issubclass(annotation, int | float | Enum | NoneType)
        )
    members = arguments[:1] if origin is Annotated else arguments
    return origin is Literal or (bool(members) and all(map(_excludes_text, members)))


def get_revision(plugin: type[Plugin]) -> int | None:
    """Return the revision that the class itself declares. A parameter named `revision` is not one."""
    revision = vars(plugin).get("revision")
    is_declared = type(revision) is int and "revision" not in get_parameter_model(plugin).model_fields
    return revision if is_declared else None


def get_non_default_parameters(plugin: Plugin) -> dict[str, Any]:
    """Return the parameters that differ from their defaults. Arrays are included without comparison."""
    fields = get_parameter_model(type(plugin)).model_fields
    return {
        key: value
        for key, value in plugin.get_parameters().items()
        if not is_default_value(fields[key], value)
    }


def is_default_value(field: FieldInfo, value: object) -> bool:
    """Return True if `value` is the default of `field`. An array never is."""
    return not hasattr(value, "shape") and bool(value == field.default)


def get_parameter_model(plugin: type[Plugin]) -> type[pydantic.BaseModel]:
    """Return the cached pydantic model that validates and converts the parameters of `plugin`."""
    if plugin not in _PARAMETER_MODELS:
        _PARAMETER_MODELS[plugin] = _build_parameter_model(plugin)
    return _PARAMETER_MODELS[plugin]


def _build_parameter_model(plugin: type[Plugin]) -> type[pydantic.BaseModel]:
    hints = get_type_hints(plugin, include_extras=True)
    for key, hint in hints.items():
        if get_origin(hint) is ClassVar and get_origin(choices := get_args(hint)[0]) is Literal:
            _validate_class_variable(plugin, key, get_args(choices))
    parameters: dict[str, Any] = {
        key: (hint, getattr(plugin, key, ...))
        for key, hint in hints.items()
        if not key.startswith("_")
        and get_origin(hint) is not ClassVar
        and not _is_class_variable(plugin, key)
        and plugin._has_parameter(key)
    }
    config = pydantic.ConfigDict(
        allow_inf_nan=False, validate_default=True, arbitrary_types_allowed=True, protected_namespaces=()
    )
    return pydantic.create_model(plugin.__name__, __config__=config, **parameters)


def _validate_class_variable(plugin: type[Plugin], key: str, allowed: tuple[object, ...]) -> None:
    """Raise InputError if the class variable `key` is not one of its `Literal` values."""
    if getattr(plugin, key) not in allowed:
        raise create_unknown_name_error(f"{plugin.name} {key}", str(getattr(plugin, key)), map(str, allowed))


def _is_class_variable(plugin: type, key: str) -> bool:
    # A subclass that writes `name: str = "x"` still means the base's class variable.
    return any("ClassVar" in str(inspect.get_annotations(base).get(key)) for base in plugin.__mro__)


def _abbreviate_value(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 256:  # str() raises past 4,300 digits
        return f"an integer of {value.bit_length():,} bits"
    return text if len(text := str(value)) <= 200 else f"{text[:200]}..."


def format_validation_error(error: pydantic.ValidationError) -> str:
    """Format `error` as one sentence per invalid field, with the field's name and value."""
    sentences = []
    for detail in error.errors():
        key = detail["loc"][0] if detail["loc"] else "settings"
        message = detail["msg"].removeprefix("Value error, ").rstrip(".")
        is_missing = detail["type"] == "missing"
        sentences.append(
            f"{key} must be set." if is_missing else f"{key}={_abbreviate_value(detail['input'])}: {message}."
        )
    return " ".join(sentences)
