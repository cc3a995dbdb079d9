"""The user's options for reading a table and turning its rows into interactions."""

import re
from dataclasses import dataclass
from functools import cached_property

from recbench.data.scale import Scale
from recbench.errors import InputError, create_unknown_name_error

_CHOICES = {
    "layout": ("auto", "table", "sequences", "adjacency"),
    "repeats": ("auto", "latest", "sum", "max", "mean"),
}
_NUMBER_PATTERN = r"\s*([-+]?(?:\d+(?:\.\d+)?|\.\d+))\s*"
_SCALE_PATTERN = rf"{_NUMBER_PATTERN}(?:\.\.|-|to){_NUMBER_PATTERN}(?:/{_NUMBER_PATTERN})?"


@dataclass(frozen=True)
class ReadOptions:
    """How a table is read, which rows count, and how their values are combined. Defaults are inferred.

    Attributes:
        columns: The columns by role; see `parse_column_spec`.
        separator: "comma", "semicolon", "tab", "space", "pipe" or "::".
        encoding: The name of a Python codec.
        sheet: The name of a workbook's sheet.
        layout: "table" for one row per interaction; "sequences" or "adjacency" for one line per user, whose
            items are in time order or in no order.
        date_format: A `strptime` pattern.
        skip_incomplete: Whether to drop the rows that have a missing field, instead of raising.
        scale: The rating scale, as LOW..HIGH or LOW..HIGH/STEP.
        ordered: Whether each user's rows are in time order, so that positions serve as timestamps.
        missing_rating: The rating that means "not rated". Its rows are dropped.
        events: The event types to keep, with optional weights, such as "purchase=5+view".
        repeats: How the values of a repeated pair are combined: "latest", "sum", "max" or "mean".
        cap: The upper limit of a pair's combined value.
        log_scale: Whether to replace each capped value with log(1 + value).
    """

    columns: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    layout: str = "auto"
    date_format: str | None = None
    skip_incomplete: bool = False
    scale: str | None = None
    ordered: bool = False
    missing_rating: float | None = None
    events: str | None = None
    repeats: str = "auto"
    cap: float | None = None
    log_scale: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise create_unknown_name_error(name, getattr(self, name), choices)

    @cached_property
    def parsed_scale(self) -> Scale | None:
        """`scale` as a `Scale`, whose step is None if omitted. An invalid value raises InputError."""
        if self.scale is None:
            return None
        if match := re.fullmatch(_SCALE_PATTERN, self.scale):
            scale = Scale(float(match[1]), float(match[2]), float(match[3]) if match[3] else None)
            has_valid_step = scale.step is None or (scale.step > 0 and scale.is_valid(scale.high))
            if scale.low < scale.high and has_valid_step:
                return scale
        raise InputError(
            f"Cannot read scale={self.scale}. Write LOW..HIGH or LOW..HIGH/STEP, such as 0.5..5/0.5."
        )

    @cached_property
    def event_weights(self) -> dict[str, float]:
        """The weight of each type in `events`. An invalid value raises InputError."""
        weights: dict[str, float] = {}
        for part in re.split("[+,]", self.events) if self.events else ():
            match = re.fullmatch(rf"\s*([^=]*[^=\s])\s*(?:={_NUMBER_PATTERN})?", part)
            if not match or match[1] in weights or not 0 < float(match[2] or 1) < 1e15:
                raise InputError(
                    f"Cannot read {part!r} in events={self.events}. List each type to keep once, with an "
                    "optional weight above 0, such as events=purchase=5+view."
                )
            weights[match[1]] = float(match[2] or 1)
        return weights
