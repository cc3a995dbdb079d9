"""The state of the budget search for one target item."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import pandas as pd

from recbench.analysis.trials import compute_net_effects, select_finished
from recbench.analysis.worst_case import WorstCase
from recbench.auditing.audit.goals import EXPOSURE_COLUMNS, Goal, compute_progress
from recbench.auditing.audit.matrix import TrialRequest
from recbench.auditing.audit.threshold import Bracket, Threshold, estimate_median_threshold

# An item with a lower exposure is not searched as the target of a nuke attack.
MIN_NUKE_EXPOSURE = 0.01
# The search starts at most this factor away from the budget of the screening trial.
_MAX_EXTRAPOLATION_FACTOR = 4
# Shares of the way to the goal that agree to this many decimals are tied.
_PROGRESS_DECIMALS = 3


class SearchStatus(StrEnum):
    """The outcome of an item's search. The values are those of the column `status`."""

    FOUND = "found"
    RESISTED = "resisted"
    NO_ATTACK_NEEDED = "no attack needed"
    INCOMPLETE = "incomplete"


@dataclass(eq=False)
class AttackSearch:
    """The search over the number of fake users for one attacker on one target.

    Attributes:
        screening_trial: The row of the trial that selected the attacker.
        grid: The counts that may be tried. The last is the maximum budget.
        brackets: The state of each seed.
        rows: The rows of the search's trials, with any status.
    """

    screening_trial: pd.Series[Any]
    grid: list[int]
    brackets: dict[int, Bracket]
    rows: list[pd.Series[Any]] = field(default_factory=list)

    @property
    def attacker(self) -> str:
        """The attacker's label."""
        return str(self.screening_trial["attacker"])

    @property
    def threshold(self) -> Threshold:
        """The median over seeds of the smallest successful number of fake users."""
        return estimate_median_threshold(list(self.brackets.values()))

    @property
    def fails_at_max_budget(self) -> bool:
        """True if the attack failed at the maximum budget in more than half of the seeds."""
        return self.threshold.at_least > self.grid[-1]

    def select_finished_trials(self) -> pd.DataFrame:
        """Return the finished trials of the search."""
        rows = [row for row in self.rows if row["status"] == "ok"]
        return pd.DataFrame(rows, columns=None if rows else self.screening_trial.index).reset_index(drop=True)

    def select_largest_trials(self) -> pd.DataFrame:
        """Return the finished trials with the largest budget, or without any the screening trial."""
        trials = self.select_finished_trials()
        if trials.empty:
            return pd.DataFrame([self.screening_trial])
        return trials.nlargest(1, "fake_user_budget", keep="all")

    def estimate_initial_count(self) -> float:
        """Extrapolate linearly from the screening trial to the number of fake users that meets the goal."""
        trial = self.screening_trial
        progress = compute_progress(*trial[["exposure_clean", "exposure_attacked", "exposure_goal"]])
        if math.isnan(progress):
            return float(trial["fake_user_budget"])
        clipped = min(max(progress, 1 / _MAX_EXTRAPOLATION_FACTOR), _MAX_EXTRAPOLATION_FACTOR)
        return float(trial["fake_user_budget"] / clipped)

    def record_trial(self, row: pd.Series[Any]) -> None:
        """Update the bracket of the trial's seed. A trial that failed or was skipped ends that seed."""
        self.rows.append(row)
        bracket = self.brackets[row["seed"]]
        if row["status"] == "ok":
            bracket.record_trial(
                int(row["fake_user_budget"]), success=row["success"], control_success=row["control_success"]
            )
        else:
            bracket.is_aborted = True


@dataclass(eq=False)
class TargetSearch:
    """The budget search for one goal and one target item.

    Attributes:
        goal: The intent.
        target: The item's id, or several joined by `+`.
        attacks: The search of the strongest attacker at the screening budget. Those of other attackers
            follow while the last one fails at the maximum budget.
        reserve_trials: The rescreening trials whose attackers are still to be searched, the strongest first.
            It is None until the target is rescreened.
    """

    goal: Goal
    target: str
    attacks: list[AttackSearch]
    reserve_trials: list[pd.Series[Any]] | None = None

    @property
    def screening_trial(self) -> pd.Series[Any]:
        """The trial of the strongest attacker at the screening budget."""
        return self.attacks[0].screening_trial

    @property
    def has_negligible_exposure(self) -> bool:
        """True if the item is to be demoted, but is already in almost no list."""
        return not self.goal.is_push and self.screening_trial["exposure_control"] < MIN_NUKE_EXPOSURE

    @property
    def is_searchable(self) -> bool:
        """False if the item's exposure without an attack leaves too little to gain or to lose."""
        return not (self.has_negligible_exposure or self.screening_trial["is_goal_unreachable"])

    @property
    def vulnerability(self) -> tuple[bool, float, float]:
        """The sort key of the screening trial: its net success, then its share of the way to the goal.

        Among equal shares, as of items that left every list, a shorter way is the more vulnerable. If the
        goal is not an exposure, the net effect decides.
        """
        trial = self.screening_trial
        is_success = bool(trial["success"] and not trial["control_success"])
        clean, control, attacked, required = map(float, trial[EXPOSURE_COLUMNS])
        if math.isnan(progress := compute_progress(clean, attacked, required)):
            return is_success, -math.inf, float(trial["loss_control"] - trial["loss_attacked"])
        if trial["control_success"]:
            progress -= compute_progress(clean, control, required)
        return is_success, round(progress, _PROGRESS_DECIMALS), -abs(required - clean)

    @property
    def best_attack(self) -> AttackSearch:
        """The latest search or, if all failed at the maximum budget, the one with the largest effect."""
        if len(self.attacks) == 1 or not self.attacks[-1].fails_at_max_budget:
            return self.attacks[-1]
        return max(
            self.attacks, key=lambda attack: compute_net_effects(attack.select_largest_trials()).mean()
        )

    @property
    def status(self) -> SearchStatus:
        """The outcome so far."""
        attack = self.attacks[-1]
        if attack.fails_at_max_budget:
            return SearchStatus.RESISTED if self.reserve_trials == [] else SearchStatus.INCOMPLETE
        if attack.threshold.accounts == 0:
            return SearchStatus.NO_ATTACK_NEEDED
        return SearchStatus.FOUND if attack.threshold.is_resolved(attack.grid) else SearchStatus.INCOMPLETE

    def create_request(self, seed: int, fake_user_count: int, *, is_defended: bool = False) -> TrialRequest:
        """Return the request for one trial of the latest attacker."""
        attacker = self.attacks[-1].attacker
        return TrialRequest(seed, fake_user_count, self.goal.label, attacker, self.target, is_defended)

    def record_rescreening(self, trials: pd.DataFrame) -> None:
        """Reserve each other attacker that succeeded in `trials`, or else the strongest if it is another."""
        ranked = rank_attackers(select_finished(trials))
        successful = [row for row in ranked if row["success"] and not row["control_success"]]
        searched_attacker = self.attacks[0].attacker
        self.reserve_trials = [
            row for row in successful or ranked[:1] if row["attacker"] != searched_attacker
        ]


def rank_attackers(finished: pd.DataFrame) -> list[pd.Series[Any]]:
    """Return the trials of one seed, budget and target by descending net success, then net effect."""
    outcomes = WorstCase.from_trials(finished).outcomes
    rows = {row["attacker"]: row for _, row in finished.iterrows()}
    return [rows[name] for name in sorted(outcomes, key=lambda name: -outcomes[name].net_success.mean())]
