"""Hiding private parameters in the reports that are meant to be shared."""

import re
from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from typing import Any, cast

from recbench.registry.selectors import HIDDEN


def hide_private_settings[T](report: T, private_settings: Collection[str]) -> T:
    """Return a copy of `report` in which no selector shows the value of a private setting.

    Call it before rendering, since escaping, quoting and truncation change the text that it searches for.

    Args:
        report: Dataclasses, tuples and lists, nested to any depth. All strings in them are searched.
        private_settings: The `key=value` texts to hide, as in `PluginMetadata.private_settings`.
    """
    if not private_settings:
        return report
    # The longest comes first, since one setting may be a prefix of another.
    alternatives = "|".join(map(re.escape, sorted(private_settings, key=len, reverse=True)))
    pattern = re.compile(rf"(?<=[:,])(?:{alternatives})(?!\w)")

    def redact_value(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda match: f"{match[0].partition('=')[0]}={HIDDEN}", value)
        if isinstance(value, list | tuple):
            # A named tuple's `_make` takes an iterable, as `list` and `tuple` do.
            return getattr(value, "_make", type(value))(map(redact_value, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{field.name: redact_value(getattr(value, field.name)) for field in fields(value)}
            )
        return value

    return cast(T, redact_value(report))
