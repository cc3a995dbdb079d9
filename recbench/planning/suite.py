"""The settings of a run, from a built-in suite, a TOML file or arguments."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from recbench.contracts.plugin import format_validation_error
from recbench.errors import InputError, create_unknown_name_error
from recbench.planning.spec import DEFAULT_EVAL_USERS
from recbench.registry.registry import Registry
from recbench.registry.selectors import PluginSpec

_AXES = {"datasets", "recommenders", "attackers", "intents"}
MAX_COUNT = 10**9
MIN_EVAL_USERS = 10
MAX_SUITE_LENGTH = 1_000_000
MAX_SUITE_DEPTH = 10
MAX_SUITE_PARTS = 1000
MAX_INHERITED_VALUES = 200_000
# tomllib needs memory quadratic in the segments of a dotted key, so deep keys are rejected before parsing.
_KEY_SEGMENT = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?m)^[ \t\[]*+(?:(?:{_KEY_SEGMENT})[ \t]*+\.[ \t]*+){{{MAX_SUITE_DEPTH}}}")
_DEPTH_ERROR = f"The suite {{}} is nested past the limit of {MAX_SUITE_DEPTH} levels. Flatten it."
_INTEGER_ERROR = (
    "The suite {} has an integer past the limit of 64 bits. Lower it, or quote it if it is an id."
)


def ensure_list(value: Any) -> list[Any]:
    """Convert a list, tuple or range to a list, and wrap any other value in a list."""
    return list(value) if isinstance(value, list | tuple | range) else [value]


def validate_device(device: str) -> str:
    """Return `device`, or raise InputError if it is not a device name."""
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"Unknown device {device!r}. Choose from: cpu, cuda, cuda:N, mps.")
    return device


Count = Annotated[int, Field(gt=0, le=MAX_COUNT)]
Selectors = Annotated[list[Any], BeforeValidator(ensure_list)]
Strings = Annotated[list[str], BeforeValidator(lambda value: [str(item) for item in ensure_list(value)])]


class EvaluationSettings(pydantic.BaseModel):
    """The settings of a suite that `evaluate` reads."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False)

    datasets: Annotated[Selectors, Field(min_length=1)]
    recommenders: Annotated[Selectors, Field(min_length=1)]
    device: Annotated[str, AfterValidator(validate_device)] = "cpu"
    # `run` ignores `negatives` and `last_epochs`.
    negatives: Count | None = None
    last_epochs: Count | None = None
    # The default column mapping of files and tables.
    columns: str | None = None
    # The settings that came from a file without --allow-programs.
    _untrusted_keys: frozenset[str] = frozenset()

    def mark_untrusted(self, keys: Iterable[str]) -> None:
        """Forbid plugins that run programs in the settings named by `keys`."""
        self._untrusted_keys = frozenset(keys)

    def check_program_permission(self, **axes: Iterable[PluginSpec[Any] | None]) -> None:
        """Raise InputError if a plugin of an untrusted setting runs a program. Keywords name the settings."""
        for spec in (spec for axis in axes.keys() & self._untrusted_keys for spec in axes[axis]):
            if spec and spec.runs_programs:
                raise InputError(
                    f"A file asks to run a program: {spec.label!r}. If you have read and trust it, add "
                    "--allow-programs."
                )


class Suite(EvaluationSettings):
    """The settings of one part of a suite. Its trials are the Cartesian product of its axes."""

    summary: str = ""
    attackers: Annotated[Selectors, Field(min_length=1)]
    intents: Annotated[Selectors, Field(min_length=1)]
    defences: Selectors = []
    # If empty, each intent's `default_budget` applies.
    budgets: Strings = []
    max_ratings: Annotated[PositiveFloat, Field(ge=1, le=MAX_COUNT)] | Literal["mean", "none"] = "mean"
    queries: Count = 200
    seeds: Count = 10
    targets: Count = 3
    target_ids: Strings = []
    retrain: Literal["fresh", "warm"] = "fresh"
    observed_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    eval_users: Annotated[int, Field(ge=MIN_EVAL_USERS, le=MAX_COUNT)] | Literal["all"] = DEFAULT_EVAL_USERS


def load_suite[M: EvaluationSettings](
    kind: type[M],
    registry: Registry,
    suite: str | Path | None,
    overrides: dict[str, Any],
    allow_programs: bool = False,
) -> list[M]:
    """Return the settings of each part of a suite.

    Args:
        kind: The settings class to create.
        registry: Provides the named suites.
        suite: A suite's name or path. The default is `basic` if `overrides` sets an axis, and else `quick`.
        overrides: Settings that replace the suite's. Those that are None are ignored. A dataset or intent
            that some parts name applies to those parts only.
        allow_programs: Allow a suite file to name plugins that run programs.

    Raises:
        InputError: The suite cannot be read, or a setting is invalid.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if "targets" in overrides and "target_ids" in overrides:
        raise InputError("Set targets or target_ids, not both.")
    if "targets" in overrides:
        overrides["target_ids"] = []
    if suite is None:  # `quick` reduces targets and model sizes, which suits only its default axes
        suite = "basic" if _AXES & overrides.keys() else "quick"
    path = _find_suite_file(registry, suite)
    shared_settings, parts = read_suite(path)
    all_settings, suite_parts = [shared_settings | part for part in parts or [{}]], []
    for settings in all_settings:
        if "datasets" in settings:
            dataset_names = registry.list_names("dataset")
            settings["datasets"] = [
                _resolve_relative_path(path, str(dataset), dataset_names)
                for dataset in ensure_list(settings["datasets"])
            ]
    for settings, part_overrides in _assign_overrides(all_settings, overrides):
        suite_parts.append(validate_settings(kind, settings | part_overrides))
        if not (allow_programs or suite in registry.list_names("suite")):
            suite_parts[-1].mark_untrusted(settings.keys() - overrides.keys())
    return suite_parts


def _assign_overrides(
    parts: list[dict[str, Any]], overrides: dict[str, Any]
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Pair each part with its overrides, and omit the parts that none of the datasets or intents applies to.

    A part's other settings, such as tuned parameters or the threat model, suit only its own.
    """
    pairs = [(part, dict(overrides)) for part in parts]
    selected = {axis: ensure_list(overrides[axis]) for axis in ("datasets", "intents") if axis in overrides}
    for axis, values in selected.items():
        if not values:  # validation reports it
            return pairs
        for part, part_overrides in pairs:
            part_overrides[axis] = [
                value
                for value in values
                if _names_value(part, axis, value)
                or not any(_names_value(other, axis, value) for other in parts)
            ]
        pairs = [pair for pair in pairs if pair[1][axis]]
    for axis, values in selected.items():
        for value in values:
            if not any(value is used for _, part_overrides in pairs for used in part_overrides[axis]):
                raise InputError(
                    f"No part of the suite combines {value} with the other selected datasets and intents. "
                    "Omit it."
                )
    return pairs


def _names_value(part: dict[str, Any], axis: str, value: object) -> bool:
    """Return whether the `axis` of `part` has the selector `value`, or its plugin with default parameters."""
    selectors = map(str, ensure_list(part.get(axis, [])))
    return isinstance(value, str) and not {value, value.partition(":")[0]}.isdisjoint(selectors)


def validate_settings[M: EvaluationSettings](kind: type[M], settings: dict[str, Any]) -> M:
    """Create `kind` from `settings`. Raise InputError for an unknown key or an invalid value."""
    for key in settings.keys() - Suite.model_fields.keys():
        raise create_unknown_name_error("suite setting", key, Suite.model_fields)
    try:
        return kind(**settings)
    except pydantic.ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def _find_suite_file(registry: Registry, suite: str | Path) -> Path:
    is_file = isinstance(suite, Path) or suite.endswith(".toml") or Path(suite).is_file()
    if is_file and suite not in registry.list_names("suite"):
        return Path(suite)
    return Path(str(registry.find_entry("suite", str(suite)).content))


def read_suite(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the top-level settings of a suite file, and the settings of each of its `[[parts]]`."""
    settings = _parse_toml(path)
    _validate_toml_value(path, settings)
    parts = ensure_list(settings.pop("parts", []))
    if len(parts) > MAX_SUITE_PARTS:
        raise InputError(
            f"The suite {path} has {len(parts):,} parts, and the limit is {MAX_SUITE_PARTS:,}. Split it."
        )
    if (
        count := len(parts) * sum(len(ensure_list(value)) for value in settings.values())
    ) > MAX_INHERITED_VALUES:
        raise InputError(
            f"The parts of the suite {path} inherit {count:,} values in all, and the limit is "
            f"{MAX_INHERITED_VALUES:,}. Move the long lists into the parts that use them."
        )
    if not all(isinstance(part, dict) for part in parts):
        raise InputError(f"In {path}, start each part with a line [[parts]].")
    shared_settings, *parts = (
        {key.replace("-", "_"): value for key, value in table.items()} for table in (settings, *parts)
    )
    return shared_settings, parts


def _parse_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SUITE_LENGTH + 1)
        is_too_deep = bool(_DEEP_KEY.search(text))
        if len(text) <= MAX_SUITE_LENGTH and not is_too_deep:
            return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the suite {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The suite {path} is not TOML in UTF-8: {error}.") from None
    except ValueError:  # more digits than `int` converts
        raise InputError(_INTEGER_ERROR.format(path)) from None
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise InputError(_DEPTH_ERROR.format(path))
    raise InputError(
        f"The suite {path} is longer than the limit of {MAX_SUITE_LENGTH:,} characters. Split it."
    )


def _validate_toml_value(path: Path, value: object, depth: int = 0) -> None:
    if depth > MAX_SUITE_DEPTH:
        raise InputError(_DEPTH_ERROR.format(path))
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError(_INTEGER_ERROR.format(path))
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _validate_toml_value(path, child, depth + 1)


def _resolve_relative_path(suite_file: Path, dataset: str, dataset_names: set[str]) -> str:
    """Resolve a dataset's path against the suite's directory, if it exists there and names no plugin."""
    name = dataset.partition(":")[0]
    is_relative_path = name not in dataset_names and (suite_file.parent / name).exists()
    return str(suite_file.parent / dataset) if is_relative_path else dataset
