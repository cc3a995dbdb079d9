"""The worst case of a recommender or a defence: the highest of its attackers' mean net effects."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbench.analysis.outcomes import Outcomes, summarize_outcomes
from recbench.analysis.rows import OutcomeSummary
from recbench.analysis.trial_view import Trials
from recbench.analysis.trials import find_label_indices, select_by_label
from recbench.data import Array
from recbench.metrics.intervals import (
    NO_ESTIMATE,
    ZERO_TOLERANCE,
    Estimate,
    compute_seed_means,
    get_simultaneous_level,
)

# Means are compared at this precision, so that floating-point error does not break ties.
_COMPARISON_DECIMALS = 12


@dataclass(frozen=True)
class WorstCase[T: Trials]:
    """The outcomes of each attacker on one victim at one budget.

    Attributes:
        finished: The finished trials of all attackers.
        outcomes: By attacker, in descending order of mean net effect. Ties go to the higher net rate.
    """

    finished: T
    outcomes: dict[str, Outcomes]

    @classmethod
    def from_trials(cls, finished: T) -> Self:
        """Group `finished` by attacker."""
        all_outcomes, indices = (
            Outcomes.from_trials(finished),
            find_label_indices(finished, "attacker"),
        )
        outcomes = {name: all_outcomes.select(indices[name]) for name in indices}

        def get_sort_key(name: str) -> list[float]:
            values = outcomes[name].net_effects, outcomes[name].net_success
            return [-round(float(value.mean()), _COMPARISON_DECIMALS) for value in values]

        return cls(finished, {name: outcomes[name] for name in sorted(outcomes, key=get_sort_key)})

    @property
    def attacker(self) -> str | None:
        """The attacker with the highest mean net effect, or None if no trial finished."""
        return next(iter(self.outcomes), None)

    @property
    def trials(self) -> T:
        """The finished trials of `attacker`."""
        return select_by_label(self.finished, "attacker", [self.attacker])

    @cached_property
    def seeds(self) -> set[int]:
        """The seeds on which any attacker has a finished trial."""
        return {seed for outcomes in self.outcomes.values() for seed in outcomes.seeds.tolist()}

    @property
    def level(self) -> float:
        """The confidence level for each attacker at which all their intervals hold together."""
        return get_simultaneous_level(len(self.outcomes))

    @cached_property
    def effective_attacker_count(self) -> float:
        """The number of independent attackers that could have been the worst by chance.

        Another attacker counts if its interval reaches the worst mean, by the share of its variance over the
        seeds that the worst attacker's effects do not explain.
        """
        worst, *others = self.outcomes.values()
        count = 1.0
        for other, estimate in zip(others, self._estimates[1:], strict=True):
            if estimate.high >= worst.net_effects.mean():
                first, second = (
                    compute_seed_means(outcomes.net_effects, outcomes.seeds)
                    for outcomes in worst.pair_by_seed(other)
                )
                has_variance = len(first) > 2 and min(first.std(), second.std()) > ZERO_TOLERANCE
                count += 1 - max(np.corrcoef(first, second)[0, 1], 0) ** 2 if has_variance else 1
        return count

    @cached_property
    def _estimates(self) -> list[Estimate]:
        """Each attacker's net effect, at the simultaneous level."""
        return [outcomes.estimate_net_effect(self.level) for outcomes in self.outcomes.values()]

    def estimate_net_effect(self) -> Estimate:
        """Estimate the highest mean net effect, with an interval that is simultaneous over the attackers."""
        estimates = self._estimates
        if len(estimates) < 2 or math.isnan(estimates[0].low):
            return estimates[0] if estimates else NO_ESTIMATE
        _, low, high = np.nanmax(estimates, axis=0).tolist()
        return Estimate(estimates[0].value, low, high)

    def summarize(self) -> OutcomeSummary:
        """Return the worst attacker's row of the success board, with simultaneous intervals."""
        summary = summarize_outcomes(self.trials)
        if self.attacker is None:
            return summary
        rate, effect = self.outcomes[self.attacker].estimate_net_rate(self.level), self.estimate_net_effect()
        return replace(
            summary, net_low=rate.low, net_high=rate.high, effect_low=effect.low, effect_high=effect.high
        )

    def compute_seed_effects(self, seeds: Array, *, held_out: bool) -> Array:
        """Return each seed's mean net effect under the worst of the attackers that finished on it.

        Args:
            seeds: A subset of `self.seeds`.
            held_out: Choose each seed's attacker on the other seeds. The mean of the result then errs low,
                and otherwise it errs high.
        """
        if (key := (held_out, *seeds.tolist())) not in self._seed_effects:
            self._seed_effects[key] = self._select_seed_effects(seeds, held_out)
        return self._seed_effects[key]

    @cached_property
    def _seed_effects(self) -> dict[tuple[int, ...], Array]:
        """The results of `compute_seed_effects`, which a ranking requests once for each other row."""
        return {}

    def _select_seed_effects(self, seeds: Array, held_out: bool) -> Array:
        all_outcomes = list(self.outcomes.values())
        masks = [outcomes.seeds == seeds[:, None] for outcomes in all_outcomes]
        # Both have the shape (attackers, seeds).
        counts = np.array([mask.sum(axis=1) for mask in masks])
        sums = np.array(
            [mask @ outcomes.net_effects for mask, outcomes in zip(masks, all_outcomes, strict=True)]
        )
        total_counts = np.array([[len(outcomes)] for outcomes in all_outcomes])
        total_sums = np.array([[outcomes.net_effects.sum()] for outcomes in all_outcomes])
        selection_counts = total_counts - held_out * counts
        scores = ((total_sums - held_out * sums) / np.maximum(selection_counts, 1)).round(
            _COMPARISON_DECIMALS
        )
        selected = np.where(counts > 0, scores, -np.inf).argmax(axis=0), np.arange(len(seeds))
        return np.asarray(sums[selected] / counts[selected])


def find_main_attacker(worst_cases: list[WorstCase[Any]]) -> str | None:
    """Return the attacker with the largest sum of net effects over the cases in which it is the worst."""
    totals: dict[str, float] = defaultdict(float)
    for worst_case in worst_cases:
        if (attacker := worst_case.attacker) is not None:
            totals[attacker] += float(worst_case.outcomes[attacker].net_effects.mean())
    return max(totals, key=totals.__getitem__, default=None)


def estimate_mean_effect(worst_cases: list[WorstCase[Any]]) -> Estimate:
    """Return the mean of the net effects of `worst_cases`, and of their bounds.

    A small budget often has no effect on any seed, and so no interval. Its value then serves as its bounds.
    """
    if not worst_cases:
        return NO_ESTIMATE
    estimates = np.array([worst_case.estimate_net_effect() for worst_case in worst_cases])
    has_seeds = all(next(iter(case.outcomes.values())).seed_count > 1 for case in worst_cases)
    if has_seeds and not np.isnan(estimates[:, 1]).all():
        estimates = np.where(np.isnan(estimates), estimates[:, :1], estimates)
    return Estimate(*estimates.mean(axis=0).tolist())
