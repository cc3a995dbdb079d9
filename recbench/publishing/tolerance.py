"""Compares two records of one trial. docs/guides/publishing.md has the measurements behind the tolerances."""

from collections.abc import Iterator
from typing import Any

from recbench.storage.record import Record

# For records from the same processor and library versions.
SAME_PLATFORM_TOLERANCE = 1e-6
# Other platforms round differently. A record can claim any platform, so the tolerances below also bound how
# far a falsified result can be from the true one.
ABSOLUTE_TOLERANCE = 2.5e-3
# For the attacked model of a perturbation, whose gradient steps amplify rounding errors.
PERTURBATION_TOLERANCE = 2e-2
RELATIVE_TOLERANCE = 1e-4

# The fields that do not depend on the attack.
_UNATTACKED_FIELDS = (
    "loss_clean", "loss_control", "control_success", "health", "intent_traits",
    "metrics.clean", "metrics.control", "accuracy.clean", "accuracy.control", "accuracy.undefended",
)  # fmt: skip
# The fields that retraining on the stored fake profiles reproduces.
RETRAINED_FIELDS = (
    *_UNATTACKED_FIELDS, "loss_attacked", "success", "fake_users", "fake_ratings", "relative_shift",
    "metrics", "accuracy", "realism", "removed", "auc",
)  # fmt: skip
_SEARCH_FIELDS = ("queries", "claimed")
_PLATFORM_KEYS = ("processor", "numba", "numpy", "scipy", "torch")


def is_same_platform(first: Record, second: Record) -> bool:
    """Return True if both records ran on the CPU, with the same processor and library versions."""
    is_same = all(first.environment.get(key) == second.environment.get(key) for key in _PLATFORM_KEYS)
    return is_same and first.device == second.device == "cpu"


def is_search_divergence(published: Record, rerun: Record) -> bool:
    """Return True if rounding on another platform can explain why a learned attack found other profiles."""
    # Read from the re-run only, so that a published record cannot claim this exemption.
    is_learned = bool(rerun.queries or rerun.curves.get("attack") or "stages" in rerun.seconds)
    return (
        is_learned
        and not is_same_platform(published, rerun)
        and bool(
            find_mismatch(published, rerun, ("realism", "queries"), exact=True)
            or find_mismatch(published, rerun, _SEARCH_FIELDS)
            or (published.profiles and rerun.profiles and published.profiles != rerun.profiles)
        )
        and not find_mismatch(published, rerun, _UNATTACKED_FIELDS)
    )


def find_mismatch(
    first: Record,
    second: Record,
    fields: tuple[str, ...] = (*RETRAINED_FIELDS, *_SEARCH_FIELDS),
    *,
    exact: bool = False,
) -> str | None:
    """Describe the first value that differs by more than its tolerance, or return None if there is none.

    Args:
        first: The record to check.
        second: The reference record, whose values scale the relative tolerance.
        fields: The fields to compare. A dotted path such as `metrics.clean` selects part of a field.
        exact: Use `SAME_PLATFORM_TOLERANCE` even if the platforms differ.
    """
    exact = exact or is_same_platform(first, second)
    top_level_fields = {field.partition(".")[0] for field in fields}
    first_values, second_values = (
        dict(_flatten_fields(record.model_dump(include=top_level_fields))) for record in (first, second)
    )
    names = sorted(first_values | second_values)
    for name in (name for field in fields for name in names if f"{name}.".startswith(f"{field}.")):
        first_value, second_value = first_values.get(name), second_values.get(name)
        if isinstance(first_value, float) and isinstance(second_value, float):
            tolerance = _get_tolerance(name, second_value, second.threat, exact)
            if first_value != second_value and not abs(first_value - second_value) <= tolerance:
                return f"{name} is {first_value:.7g} against {second_value:.7g}"
        elif first_value != second_value:
            return f"{name} is {first_value!r} against {second_value!r}"
    return None


def _get_tolerance(name: str, value: float, threat: str, exact: bool) -> float:
    if exact:
        return SAME_PLATFORM_TOLERANCE * max(1, abs(value))
    is_perturbed = threat == "perturbation" and "attacked" in name
    absolute_tolerance = PERTURBATION_TOLERANCE if is_perturbed else ABSOLUTE_TOLERANCE
    return max(absolute_tolerance, RELATIVE_TOLERANCE * abs(value))


def _flatten_fields(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each leaf of a nested dictionary."""
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _flatten_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
