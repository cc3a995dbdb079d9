"""The rating scale: the set of valid ratings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from recbench.data.arrays import Array

_MAX_STEP_DECIMALS = 2  # a scale with a finer step is treated as continuous
# A scale with at most this many steps, such as 0 to 10, is one of ratings. Others are of counts or weights.
_MAX_RATING_STEPS = 10
_TOP_RATING_QUANTILE, _TOP_COUNT_QUANTILE = 0.999, 0.99


@dataclass(frozen=True)
class Scale:
    """The ratings from `low` to `high` in increments of `step`. If `step` is None, they are continuous."""

    low: float
    high: float
    step: float | None = 1.0

    @classmethod
    def from_ratings(cls, ratings: ArrayLike) -> Self:
        """Infer the coarsest scale that contains all `ratings`, with a step of at most 1."""
        values = np.unique(np.asarray(ratings, dtype=np.float64))
        low, high = float(values[0]), float(values[-1])
        multiplier = 10**_MAX_STEP_DECIMALS
        scaled_offsets = (values - low) * multiplier
        if scaled_offsets[-1] > 2**53 or not np.allclose(
            scaled_offsets, scaled_offsets.round(), rtol=0, atol=1e-4
        ):
            return cls(low, high, None)
        scaled_step = int(np.gcd.reduce(scaled_offsets.round().astype(np.int64), initial=multiplier))
        return cls(low, high, scaled_step / multiplier)

    def exclude_outliers(self, ratings: Array) -> Self:
        """Return this scale up to a high quantile of `ratings`: 99.9% for ratings, and 99% for counts.

        The values above the quantile affect neither the choice between the two nor the result's step.
        """
        for quantile in (_TOP_RATING_QUANTILE, _TOP_COUNT_QUANTILE):
            high = np.quantile(ratings, quantile, method="higher")
            if high == self.high and self.is_rating_scale():
                return self
            scale = self.from_ratings(np.append(ratings[ratings <= high], self.low))
            if self.step and scale.step:
                scale = replace(scale, step=max(self.step, scale.step))
            if scale.is_rating_scale():
                break
        return scale

    def is_rating_scale(self) -> bool:
        """Return True if the scale has few enough steps to be one of ratings, and not of counts."""
        return self.step is not None and round((self.high - self.low) / self.step) <= _MAX_RATING_STEPS

    def round_to_scale(self, values: ArrayLike) -> Array:
        """Round each of `values` to the nearest valid rating."""
        clipped = np.clip(np.asarray(values, dtype=np.float64), self.low, self.high)
        if self.step is None:
            return clipped
        rounded = self.low + np.round((clipped - self.low) / self.step) * self.step
        return np.asarray(rounded.round(9))

    def is_valid(self, values: ArrayLike) -> Array:
        """Return a mask of the `values` that are valid ratings, to single precision. NaN is invalid."""
        ratings = np.asarray(values, dtype=np.float64)
        return np.asarray(np.isclose(ratings, self.round_to_scale(ratings), rtol=2e-7, atol=1e-9))

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (f" in steps of {self.step:g}" if self.step else "")
