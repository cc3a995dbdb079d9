"""The rates and effects of a set of finished trials."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from recbench.analysis.rows import OutcomeSummary
from recbench.analysis.trial_view import Trials
from recbench.analysis.trials import compute_mean, compute_net_effects
from recbench.data import Array
from recbench.metrics.intervals import NO_ESTIMATE, Estimate, estimate_mean_over_seeds, estimate_net_rate


@dataclass(frozen=True)
class Outcomes:
    """The results of finished trials, as arrays with one element for each trial."""

    seeds: Array
    success: Array
    control_success: Array
    net_effects: Array

    @classmethod
    def from_trials(cls, finished: Trials) -> Self:
        """Extract the outcomes from rows of the results table."""
        return cls(
            np.asarray(finished["seed"], int),
            np.asarray(finished["success"], bool),
            np.asarray(finished["control_success"], bool),
            compute_net_effects(finished),
        )

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def seed_count(self) -> int:
        """The number of distinct seeds."""
        return len(set(self.seeds.tolist()))

    @property
    def net_success(self) -> Array:
        """Each trial's success minus its control's success: -1, 0 or 1."""
        return np.asarray(self.success.astype(float) - self.control_success)

    def select(self, selection: Array) -> Self:
        """Return the outcomes of the trials in `selection`, a mask or an array of indices."""
        return type(self)(*(column[selection] for column in vars(self).values()))

    def pair_by_seed(self, other: Self) -> tuple[Self, Self]:
        """Return `self` and `other`, restricted to the seeds that both have."""
        if np.array_equal(self.seeds, other.seeds):
            return self, other
        return self.select(np.isin(self.seeds, other.seeds)), other.select(np.isin(other.seeds, self.seeds))

    def estimate_net_rate(self, level: float = 0.95) -> Estimate:
        """Estimate the success rate minus the control's success rate."""
        return (
            estimate_net_rate(self.success, self.control_success, self.seeds, level) if self else NO_ESTIMATE
        )

    def estimate_net_effect(self, level: float = 0.95) -> Estimate:
        """Estimate the mean net effect."""
        return estimate_mean_over_seeds(self.net_effects, self.seeds, level) if self else NO_ESTIMATE


def summarize_outcomes(finished: Trials) -> OutcomeSummary:
    """Return the counts, rates, net effect and exposures of `finished`. Without trials, the means are NaN."""
    outcomes = Outcomes.from_trials(finished)
    return OutcomeSummary(
        len(outcomes),
        outcomes.seed_count,
        int(np.count_nonzero(outcomes.success)) / len(outcomes) if outcomes else math.nan,
        int(np.count_nonzero(outcomes.control_success)) / len(outcomes) if outcomes else math.nan,
        *outcomes.estimate_net_rate(),
        *outcomes.estimate_net_effect(),
        *_compute_exposures(finished, 10),
        *_compute_exposures(finished, 50),
    )


def _compute_exposures(finished: Trials, k: int) -> tuple[float, float, float]:
    """Return the mean exposure@`k` of the control and of the attacked model, and their difference."""
    control, attacked = (compute_mean(finished, f"exposure@{k}_{model}") for model in ("control", "attacked"))
    return control, attacked, attacked - control
