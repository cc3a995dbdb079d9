"""The colour scale of heat maps. It is logarithmic, so that one large effect does not hide the others."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from recbench.analysis.rows import IntentTerms
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.publishing.descriptions import format_effect_label

# `site.css` has a colour for each level from 0 to this.
_MAX_LEVEL = 7
_MANTISSAS = (1, 2, 5)


@dataclass(frozen=True)
class HeatScale:
    """Maps a net effect to a level.

    Attributes:
        thresholds: The lowest effect of each level above 0, ascending, in steps of 1, 2 and 5.
    """

    thresholds: list[float]
    terms: IntentTerms

    @classmethod
    def from_effects(cls, effects: Iterable[float], terms: IntentTerms) -> Self | None:
        """Return the scale whose top level holds the largest of `effects`, or None if none is positive."""
        largest = max((effect for effect in effects if ZERO_TOLERANCE <= effect < math.inf), default=None)
        if largest is None:
            return None
        top_exponent = math.floor(math.log10(largest))
        steps = (
            float(f"{mantissa}e{exponent}")
            for exponent in range(top_exponent - _MAX_LEVEL, top_exponent + 1)
            for mantissa in _MANTISSAS
        )
        return cls([step for step in steps if step <= largest][-_MAX_LEVEL:], terms)

    def get_level(self, effect: float) -> int:
        """Return the level of `effect`. It is 0 below the first threshold."""
        return bisect_right(self.thresholds, effect)

    @property
    def title(self) -> str:
        """The heading of the legend."""
        return format_effect_label("Net effect", self.terms)

    @property
    def labels(self) -> list[str]:
        """The legend's text for each level."""
        factor = 100 if self.terms.effect_is_share else 1
        return [
            f"< {factor * self.thresholds[0]:g}",
            *(f"{factor * threshold:g}+" for threshold in self.thresholds),
        ]
