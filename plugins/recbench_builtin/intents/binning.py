"""Binning of a variable, by its distinct values or by quantiles."""

from typing import Literal

import numpy as np

from recbench import Array


class Binning:
    """The non-empty bins of a sample, in ascending order.

    Text has one bin per distinct value, and so do numbers with at most `quantile_count` distinct values.
    Other numbers are cut at their quantiles. Equal values share a bin, so a quantile can be absent.

    Args:
        sample: The values that determine the bins. Missing values (NaN or "") are ignored.
        quantile_count: 4 for quartiles, 10 for deciles, and so on.
        force_quantiles: Cut numbers at their quantiles even if they have few distinct values.
        edge_side: The bin of a value that equals an edge: "left" for the lower, "right" for the higher. The
            sample's minimum is in the first quantile in both cases.
    """

    def __init__(
        self,
        sample: Array,
        quantile_count: int,
        *,
        force_quantiles: bool = False,
        edge_side: Literal["left", "right"] = "right",
    ) -> None:
        sample = sample[_is_present(sample)]
        self._distinct_values = np.unique(sample)
        self._is_text, self._edge_side = sample.dtype.kind == "U", edge_side
        max_distinct_count = 0 if force_quantiles else quantile_count
        self.uses_quantiles = not self._is_text and len(self._distinct_values) > max_distinct_count
        # A bin's key is its value, or its quantile number from 1.
        self._keys = self._distinct_values
        if self.uses_quantiles:
            self._edges = np.quantile(sample, np.arange(1, quantile_count) / quantile_count)
            self._keys = np.unique(self._compute_keys(self._distinct_values))

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def names(self) -> list[str]:
        """For every bin, its value or its quantile number."""
        return [str(key) if self._is_text else f"{key:g}" for key in self._keys]

    def compute_ranges(self) -> list[tuple[float, float]]:
        """Return the sample's minimum and maximum in every bin, or an empty list for text."""
        if self._is_text:
            return []
        distinct_keys = self._compute_keys(self._distinct_values)
        bins = (self._distinct_values[distinct_keys == key] for key in self._keys)
        return [(float(values[0]), float(values[-1])) for values in bins]

    def assign_bins(self, values: Array) -> Array:
        """Return the bin index of every value, or -1 if the value is missing or belongs to no bin."""
        if not len(self):
            return np.full(len(values), -1)
        keys = self._compute_keys(values)
        indices = np.searchsorted(self._keys, keys)
        has_bin = _is_present(values) & (self._keys.take(indices, mode="clip") == keys)
        return np.where(has_bin, indices, -1)

    def _compute_keys(self, values: Array) -> Array:
        if not self.uses_quantiles:
            return values
        quantile_numbers = 1 + np.searchsorted(self._edges, values, side=self._edge_side)
        return np.where(values <= self._distinct_values[0], 1, quantile_numbers)


def _is_present(values: Array) -> Array:
    return np.asarray(values != "" if values.dtype.kind == "U" else ~np.isnan(values))
