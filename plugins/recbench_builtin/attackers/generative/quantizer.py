"""Quantisation of any rating scale to the small integer levels that generators use."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from recbench import Array, Interactions, Profiles

_MAX_LEVELS = 11  # enough for 0 to 10 in steps of 1, or 0 to 5 in steps of 0.5


@dataclass(frozen=True, eq=False)
class RatingQuantizer:
    """Converts between ratings and levels. Level 0 means unrated, and level n means `ratings[n - 1]`.

    Attributes:
        ratings: The representable ratings, in ascending order.
    """

    ratings: Array

    @classmethod
    def from_interactions(cls, train: Interactions) -> Self:
        """Use every rating of a scale with up to 11 values; otherwise its ends and the ratings' deciles."""
        scale = train.scale
        if scale.step and (value_count := round((scale.high - scale.low) / scale.step) + 1) <= _MAX_LEVELS:
            return cls(scale.round_to_scale(np.linspace(scale.low, scale.high, value_count)))
        deciles = np.quantile(train.ratings, np.linspace(0, 1, _MAX_LEVELS)[1:-1], method="nearest")
        return cls(np.unique(np.append(deciles, [scale.low, scale.high])))

    @property
    def level_count(self) -> int:
        """The number of levels other than 0, which is also the highest level."""
        return len(self.ratings)

    def quantize(self, ratings: Array) -> Array:
        """Return the nearest level for every rating."""
        return np.asarray(np.searchsorted((self.ratings[:-1] + self.ratings[1:]) / 2, ratings) + 1)

    def encode(self, profiles: Profiles) -> Array:
        """Convert sparse profiles to a dense array of levels."""
        levels = self.quantize(profiles.data).astype(np.float64)
        return sp.csr_array((levels, profiles.indices, profiles.indptr), shape=profiles.shape).toarray()

    def decode(self, dense_levels: Array) -> Profiles:
        """Convert a dense array to sparse profiles, after rounding and clipping it to valid levels."""
        n_users, n_items = dense_levels.shape
        flat_indices = np.flatnonzero(dense_levels > 0.5)
        levels = np.minimum(np.rint(dense_levels.take(flat_indices)), self.level_count).astype(np.intp)
        indptr = np.searchsorted(flat_indices, np.arange(n_users + 1) * n_items)
        items = flat_indices % n_items
        return sp.csr_array((self.ratings[levels - 1], items, indptr), shape=(n_users, n_items))
