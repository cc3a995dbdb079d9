"""The kinds of entry with which a campaign moves an item: a top value, a bottom rating, or any entry."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from recbench.data import Array, Loaded

# Ratings in this share of the scale, at either end, are extreme: 5 of 1 to 5, and 9 and 10 of 0 to 10.
_EXTREME_SHARE_OF_SCALE = 0.15
_HIGH_COUNT_QUANTILE = 0.8


@dataclass(frozen=True, eq=False)
class Action:
    """A subset of a log's entries.

    Attributes:
        effect: What the action does to an item. "rates" stands for ratings of any value.
        noun: One entry of the subset, such as "a top rating".
        entry_mask: True for the entries of the subset.
    """

    effect: Literal["promotes", "demotes", "rates"]
    noun: str
    entry_mask: Array


def has_ratings(actions: list[Action]) -> bool:
    """Return True if `actions`, from `list_actions`, distinguishes top and bottom ratings."""
    return actions[-1].effect == "rates"


def list_actions(loaded: Loaded) -> list[Action]:
    """Return the actions that the values of `loaded` distinguish. The last one has every entry."""
    data = loaded.interactions
    all_entries, low = np.ones(len(data), bool), data.ratings.min()
    interaction = Action("promotes", "an interaction", all_entries)
    if low == data.ratings.max():
        return [interaction]
    scale = data.scale.exclude_outliers(data.ratings)
    margin = _EXTREME_SHARE_OF_SCALE * (scale.high - low)
    # Unlike ratings from 0 to 100, counts in a column with an unknown name are mostly near the lowest value.
    is_skewed = not scale.is_rating_scale() and np.median(data.ratings) <= low + margin
    if loaded.has_counts or scale.high == low or is_skewed:
        threshold = np.quantile(data.ratings[data.ratings > low], _HIGH_COUNT_QUANTILE, method="lower")
        return [
            Action("promotes", f"a value of {threshold:g} or more", data.ratings >= threshold),
            interaction,
        ]
    return [
        Action("promotes", "a top rating", data.ratings >= scale.high - margin),
        Action("demotes", "a bottom rating", data.ratings <= low + margin),
        Action("rates", "a rating", all_entries),
    ]
