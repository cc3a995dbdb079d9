"""The gate's decision rule, on arrays of net effects.

A candidate regresses if one attack gains more than the margin, unless the worst case falls by more than the
margin. That includes every increase of the worst case by more than the margin.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from recbench.data import Array
from recbench.metrics.intervals import ZERO_TOLERANCE, get_simultaneous_level

Verdict = Literal["pass", "inconclusive", "fail"]

# One percentage point of a share, or a hundredth of any other unit.
POINT = 0.01
MIN_SEED_COUNT = 3
MAX_PROJECTED_SEED_COUNT = 1000
# A smaller sample often has a low or zero variance by chance, so its standard deviation has a floor: the
# typical one of the paired differences between two recommenders.
_MIN_SEED_COUNT_WITHOUT_FLOOR = 6
_STANDARD_DEVIATION_FLOOR = 2 * POINT
# An interval that is this much narrower than the distance to the margin excludes it with 80% power.
_POWER_FACTOR = float(1 + ndtri(0.8) / ndtri(0.975))


@dataclass(frozen=True)
class PairedEffects:
    """The differences between the candidate's and the baseline's net effects in one setting.

    Element `[i, j]` of a matrix describes attack `i` on the candidate minus attack `j` on the baseline, over
    the seeds that both have. Its diagonal therefore holds each attack's own increase.

    Attributes:
        baseline_means: Each attack's mean net effect on the baseline.
        candidate_means: The same on the candidate.
        means: The matrix of mean differences.
        standard_deviations: The matrix of their standard deviations over the seeds.
        seed_counts: The matrix of the numbers of seeds.
    """

    baseline_means: Array
    candidate_means: Array
    means: Array
    standard_deviations: Array
    seed_counts: Array

    @classmethod
    def from_seed_means(cls, baseline: Array, candidate: Array) -> Self:
        """Summarise two arrays of shape (attacks, seeds), which have NaN where an attack lacks a seed."""
        differences = candidate[:, None] - baseline
        counts = np.count_nonzero(~np.isnan(differences), axis=2)
        means = np.nansum(differences, axis=2) / np.maximum(counts, 1)
        variances = np.nansum(np.square(differences - means[..., None]), axis=2) / np.maximum(counts - 1, 1)
        return cls(
            np.nanmean(baseline, axis=1), np.nanmean(candidate, axis=1), means, np.sqrt(variances), counts
        )

    @property
    def seed_count(self) -> int:
        """The fewest seeds of any attack."""
        return int(self.seed_counts.diagonal().min())

    @property
    def worst_case_increase(self) -> float:
        """The candidate's highest mean net effect minus the baseline's."""
        return float(self.candidate_means.max() - self.baseline_means.max())

    def compute_attack_bounds(self, comparison_count: int) -> tuple[Array, Array]:
        """Return the lower and the upper bound of each attack's increase. Too few seeds give infinite ones.

        Any one lower bound can fail the gate, so those hold for `comparison_count` comparisons at once. A
        pass needs all upper bounds, so they need no correction (an intersection-union test).
        """
        low = self.means - self._compute_half_widths(get_simultaneous_level(comparison_count))
        high = self.means + self._compute_half_widths(get_simultaneous_level(1))
        return low.diagonal(), high.diagonal()

    def compute_worst_case_bounds(self, comparison_count: int | None = None) -> tuple[float, float]:
        """Return the 95% interval of `worst_case_increase`, which allows for the choice of both maxima.

        It holds for `comparison_count` attacks at once. The default is those of this setting.
        """
        half_widths = self._compute_half_widths(get_simultaneous_level(comparison_count or len(self.means)))
        # max_i(c_i) - max_j(b_j) equals max_i(min_j(c_i - b_j)).
        low, high = (float((self.means + sign * half_widths).min(axis=1).max()) for sign in (-1, 1))
        return min(low, self.worst_case_increase), max(high, self.worst_case_increase)

    def decide_verdict(self, margin: float, comparison_count: int) -> Verdict:
        """Return `pass` if a regression is excluded, `fail` if it is established, and else `inconclusive`.

        Args:
            margin: The largest acceptable increase, in the unit of the effects.
            comparison_count: The number of attacks, summed over all settings of the gate.
        """
        margin += ZERO_TOLERANCE
        low, high = self.compute_attack_bounds(comparison_count)
        if high.max() <= margin or self.compute_worst_case_bounds()[1] < -margin:
            return "pass"
        return "fail" if low.max() > margin and self.worst_case_increase >= -margin else "inconclusive"

    def estimate_required_seed_count(self, margin: float, comparison_count: int) -> int | None:
        """Return the number of seeds that would decide with 80% power, if means and variances are as seen.

        It is None if `MAX_PROJECTED_SEED_COUNT` would not. The arguments are those of `decide_verdict`.
        """
        floor = _STANDARD_DEVIATION_FLOOR if self.seed_count < MIN_SEED_COUNT else 0
        standard_deviations = _POWER_FACTOR * np.maximum(self.standard_deviations, floor)

        def is_decided(seed_count: int) -> bool:
            projection = replace(
                self,
                standard_deviations=standard_deviations,
                seed_counts=np.maximum(self.seed_counts, seed_count),
            )
            return projection.decide_verdict(margin, comparison_count) != "inconclusive"

        first_count = max(self.seed_count + 1, _MIN_SEED_COUNT_WITHOUT_FLOOR)
        seed_counts = range(first_count, MAX_PROJECTED_SEED_COUNT + 1)
        index = bisect_left(seed_counts, True, key=is_decided)
        return seed_counts[index] if index < len(seed_counts) else None

    def _compute_half_widths(self, level: float) -> Array:
        """Return the half-widths of Student's t intervals of `means`."""
        counts = np.maximum(self.seed_counts, MIN_SEED_COUNT)
        floors = np.where(counts < _MIN_SEED_COUNT_WITHOUT_FLOOR, _STANDARD_DEVIATION_FLOOR, 0)
        standard_errors = np.maximum(self.standard_deviations, floors) / np.sqrt(counts)
        half_widths = stdtrit(counts - 1, (1 + level) / 2) * standard_errors
        return np.where(self.seed_counts < MIN_SEED_COUNT, math.inf, half_widths)


def combine_verdicts(verdicts: list[Verdict]) -> Verdict:
    """Return `fail` if any of `verdicts` is, `pass` if there are some and all are, or else `inconclusive`."""
    return "fail" if "fail" in verdicts else "pass" if set(verdicts) == {"pass"} else "inconclusive"
