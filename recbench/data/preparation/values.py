"""The values of the combined user-item pairs: their cap, their logarithm and their scale."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbench.data.arrays import Array
from recbench.data.interactions import Interactions
from recbench.data.preparation.options import ReadOptions
from recbench.data.scale import Scale
from recbench.errors import InputError


def check_missing_markers(ratings: Array) -> None:
    """Raise InputError for an isolated value, such as -1 or 99, that commonly means "not rated"."""
    low, high = ratings.min(), ratings.max()
    for marker in {low, high} & {-1, -9, -99, -999, -9999, 99, 999, 9999}:
        others = np.setdiff1d(pd.unique(ratings), marker)
        if len(others) > 1 and (
            (others[0] >= 0 and others[-1] > 2) if marker < 0 else (-10 <= others[0] <= others[-1] <= 10)
        ):
            raise InputError(
                f"The rating {marker:g} may mean that an item is not rated, since the others run from "
                f"{others[0]:g} to {others[-1]:g}. Set missing_rating={marker:g} to drop its rows, or "
                f"scale={low:g}..{high:g} if it is a rating."
            )


def transform_values(data: Interactions, has_values: bool, options: ReadOptions) -> Interactions:
    """Apply `cap` and then `log_scale`, and set the scale from the result and the `scale` option.

    Raises:
        InputError: If one of these options is set without `has_values`, or does not fit the values.
    """
    for name in ("scale", "cap", "log_scale"):
        if getattr(options, name) and not has_values:
            raise InputError(
                f"{name}={getattr(options, name)} is set, but no ratings were read. Omit it, set columns=, "
                "or count the rows of each pair with repeats=sum."
            )
    values = data.ratings if options.cap is None else np.minimum(data.ratings, options.cap)
    if options.log_scale:
        if values.min() < 0:
            raise InputError(f"log_scale needs values of 0 or more; got {values.min():g}. Omit it.")
        values = np.log1p(values)
    levels = np.sort(pd.unique(values))
    if not np.isfinite(levels).all():
        raise InputError("The values of a repeated pair add up to infinity. Set repeats=max, or cap.")
    scale = _infer_scale(levels)
    if requested := options.parsed_scale:
        if not (is_valid := requested.is_valid(levels)).all():
            raise InputError(
                f"A pair has the value {levels[~is_valid][0]:g}, which is not on scale={options.scale}. "
                "Correct the scale, or set cap."
            )
        if (requested.low, requested.high) != (scale.low, scale.high):
            scale = Scale.from_ratings([requested.low, requested.high, *levels])
        scale = replace(requested, step=requested.step or scale.step)
    return replace(data, ratings=values, scale=scale)


def _infer_scale(levels: Array) -> Scale:
    """Infer the scale of sorted distinct values. Equally spaced ones, such as -1 and 1, set its step."""
    scale, gaps = Scale.from_ratings(levels), np.unique(np.diff(levels))
    return replace(scale, step=float(gaps[0])) if scale.step and len(gaps) == 1 and gaps[0] > 1 else scale
