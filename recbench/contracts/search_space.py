"""The values that `recbench tune` tries for a recommender's parameters."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from recbench.errors import InputError

# The values that a selector can hold.
type ParameterValue = str | int | float | None


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included: integers if both bounds are, and otherwise floats.

    Attributes:
        log: Sample uniformly in the logarithm. Use it for learning rates, penalties and sizes.

    Raises:
        InputError: If the bounds are not finite with `low` < `high`, or `log` is set and `low` <= 0.
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"{self} needs finite bounds with low < high.")
        if self.log and self.low <= 0:
            raise InputError(f"{self} needs low > 0. Raise low, or remove log=True.")

    @property
    def is_integer(self) -> bool:
        """Whether the range holds only integers."""
        return isinstance(self.low, int) and isinstance(self.high, int)


# For each parameter, a Range or a list of choices.
type SearchSpace = Mapping[str, Range | list[ParameterValue]]
