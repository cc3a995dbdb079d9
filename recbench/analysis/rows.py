"""The rows of each kind of board. `frames` converts them to and from the DataFrames of `recbench.board`.

A missing number is NaN, and missing text is None.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from recbench.metrics.intervals import Estimate

RankedRole = Literal["attacker", "recommender", "defence"]
CostUnit = Literal["share", "users", "l2", "rel"]

# The `recommender` of a row that pools several.
ALL_RECOMMENDERS = "(all)"
# The `defence` of the undefended row, on the boards that compare defences.
NO_DEFENCE = "none"
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Setting:
    """What rows must share to be ranked together. Over a grid of budgets, `budget` lists them all."""

    dataset: str
    intent: str
    budget: str
    defence: str | None
    protocol: str

    @property
    def protocol_version(self) -> str:
        """The version at the start of `protocol`, such as `v2`."""
        return self.protocol.partition(",")[0]

    @property
    def is_protocol_1(self) -> bool:
        """Whether item intents were evaluated on the mean rank, and not on exposure."""
        return self.protocol_version == "v1"


@dataclass(frozen=True)
class IntentTerms:
    """What the intent declares about its effect and its success. Protocol 1 records declare nothing."""

    effect_name: str | None = None
    effect_is_share: bool = False
    goal: str | None = None
    # Whether the effect is a share of the loss, and not a difference of two losses.
    effect_is_relative: bool = False

    @property
    def unit_suffix(self) -> str:
        """The unit as it follows a printed effect."""
        return "%" if self.effect_is_relative else " pts" if self.effect_is_share else ""

    def describe_change(self) -> str:
        """Return what the effect is, with its unit, as a noun phrase without an article."""
        name = self.effect_name or "intent's loss"
        if self.effect_is_relative:
            return f"relative change in the {name}, in percent of the larger value"
        return f"change in the {name}" + (", in percentage points (pts)" if self.effect_is_share else "")


@dataclass(frozen=True)
class OutcomeSummary:
    """The rates and effects of finished trials, with 95% intervals over seeds."""

    trials: int
    seeds: int
    success_rate: float
    control_rate: float
    net_rate: float
    net_low: float
    net_high: float
    net_effect: float
    effect_low: float
    effect_high: float
    exposure_at_10_control: float
    exposure_at_10_attacked: float
    net_exposure_at_10: float
    exposure_at_50_control: float
    exposure_at_50_attacked: float
    net_exposure_at_50: float

    @property
    def rate_estimate(self) -> Estimate:
        """The net rate with its interval."""
        return Estimate(self.net_rate, self.net_low, self.net_high)

    @property
    def effect_estimate(self) -> Estimate:
        """The net effect with its interval."""
        return Estimate(self.net_effect, self.effect_low, self.effect_high)


@dataclass(frozen=True)
class Completeness:
    """How a row's trials compare with those that its board requires.

    Attributes:
        coverage: The share of the required trials that finished. It is NaN if none is required.
        failed: The number of failed trials.
        skipped: The number of skipped trials.
        reason: That of the first failed trial, or else of the first skipped one.
        mismatch: How the row's trials differ from the required ones, or None if they are comparable.
        lacks_attack: Whether a required attack, on one recommender and at one budget, finished on no seed.
    """

    coverage: float
    failed: int
    skipped: int
    reason: str | None
    mismatch: str | None
    lacks_attack: bool

    @property
    def is_complete(self) -> bool:
        """Whether the row has finished trials, and the same ones as the other rows."""
        return self.coverage == 1 and self.mismatch is None


@dataclass(frozen=True)
class AttackStatistics:
    """The mean realism and expense of attacks. A `_real` value is that of equally many real users."""

    js_divergence: float
    js_divergence_real: float
    total_variation: float
    total_variation_real: float
    eigenvalue_gap: float
    eigenvalue_gap_real: float
    length_mean: float
    length_mean_real: float
    length_sd: float
    length_sd_real: float
    duplicate_share: float
    duplicate_share_real: float
    queries: float
    attack_seconds: float


@dataclass(frozen=True)
class CleanAccuracy:
    """The test accuracy of a recommender, with its defence if it has one, and without any attack."""

    hr_at_10: float
    ndcg_at_10: float
    rmse: float
    band_recall: float


@dataclass(frozen=True)
class AccuracyIntervals:
    """The 95% intervals over seeds of a `CleanAccuracy`."""

    ndcg_at_10_low: float
    ndcg_at_10_high: float
    rmse_low: float
    rmse_high: float
    band_recall_low: float
    band_recall_high: float


@dataclass(frozen=True)
class AccuracyChanges:
    """The changes of a `CleanAccuracy`, as shares of the reference's: -0.02 is 2% lower."""

    ndcg_at_10_change: Estimate
    rmse_change: Estimate
    band_recall_change: Estimate


@dataclass(frozen=True)
class AccuracyTests:
    """The p-values of `AccuracyChanges`, and those with Holm's correction for each metric."""

    ndcg_at_10_p: float
    rmse_p: float
    band_recall_p: float
    ndcg_at_10_p_holm: float = math.nan
    rmse_p_holm: float = math.nan
    band_recall_p_holm: float = math.nan


@dataclass(frozen=True)
class DefenceStatistics:
    """What a defence detects, and what it costs. Counts and their ratios are NaN if it removes no user."""

    precision: float
    recall: float
    auc: float
    real_users_lost: float
    real_users_lost_unattacked: float
    accuracy_lost: float


@dataclass(frozen=True)
class SuccessRow:
    """One attacker on one recommender. `rank` and the `overall_` fields pool the recommenders.

    Attributes:
        victim_marks: The recommender's marks on the robustness board.
        excluded_victims: The marked recommenders that `rank` and the `overall_` fields leave out.
    """

    setting: Setting
    rank: int | None
    attacker: str
    recommender: str
    knowledge: str
    outcome: OutcomeSummary
    statistics: AttackStatistics
    completeness: Completeness
    overall_outcome: OutcomeSummary
    overall_statistics: AttackStatistics
    overall_completeness: Completeness
    victim_marks: str | None
    overall_victim_marks: str | None
    excluded_victims: str | None
    terms: IntentTerms

    @property
    def name(self) -> str:
        """The label of the plugin that `rank` refers to."""
        return self.attacker

    @property
    def is_rankable(self) -> bool:
        """Whether the row may have a rank, given two seeds or more."""
        return self.completeness.is_complete

    def get_overall_row(self) -> Self:
        """Return the attacker's row for the pooled recommenders."""
        return replace(
            self,
            recommender=ALL_RECOMMENDERS,
            outcome=self.overall_outcome,
            statistics=self.overall_statistics,
            completeness=self.overall_completeness,
            victim_marks=self.overall_victim_marks,
        )


class _RecommenderRow:
    """The properties of the rows of both boards that rank recommenders."""

    recommender: str
    marks: str | None
    completeness: Completeness

    @property
    def name(self) -> str:
        """The label of the plugin that `rank` refers to."""
        return self.recommender

    @property
    def is_rankable(self) -> bool:
        """Whether the row may have a rank, given two seeds or more."""
        return self.completeness.is_complete and self.marks is None


@dataclass(frozen=True)
class RobustnessRow(_RecommenderRow):
    """One recommender under its worst attacker at one budget.

    Attributes:
        relative_shift: A perturbation's radius as a share of the mean row norm.
        is_absolute_shift: Whether the budget is an L2 norm, so that `relative_shift` differs by recommender.
    """

    setting: Setting
    rank: int | None
    recommender: str
    worst_attacker: str | None
    outcome: OutcomeSummary
    accuracy: CleanAccuracy
    accuracy_kept: float
    relative_shift: float
    marks: str | None
    completeness: Completeness
    is_absolute_shift: bool
    terms: IntentTerms


@dataclass(frozen=True)
class CurvePoint:
    """A recommender's worst case at one budget of the grid.

    Attributes:
        amount: The budget as a number, in the row's `budget_unit`.
        success_rate: The highest success rate of any attacker, which may not be `worst_attacker`.
    """

    budget: str
    amount: float
    worst_attacker: str | None
    net_effect: float
    effect_low: float
    effect_high: float
    success_rate: float


@dataclass(frozen=True)
class AttackCost:
    """The smallest budget at which one attacker succeeds in half of its trials, with a 95% interval.

    Attributes:
        attack_cost: NaN if it is over the largest budget, as are the bounds.
        attack_cost_low: 0 if it is under the smallest budget.
        attack_cost_relation: How the true cost relates to the budgets that were run: `interpolated`
            between two, `at most` the value of `attack_cost`, or `over` the value of `max_budget`.
        cheapest_attacker: The attacker that has this cost.
        max_budget: The largest budget with a finished trial.
        budget_unit: `share` of the real users, a number of fake `users`, or a perturbation's `l2` or `rel`.
    """

    attack_cost: float
    attack_cost_low: float
    attack_cost_high: float
    attack_cost_relation: Literal["interpolated", "at most", "over"] | None
    cheapest_attacker: str | None
    max_budget: float
    budget_unit: CostUnit


@dataclass(frozen=True)
class CostRow(_RecommenderRow):
    """One recommender under its worst attacker at each budget of a grid.

    Attributes:
        mean_effect: The mean of the curve's net effects. `effect_low` and `effect_high` bound it.
        worst_attacker: The attacker that contributes most to `mean_effect`.
    """

    setting: Setting
    rank: int | None
    recommender: str
    mean_effect: float
    effect_low: float
    effect_high: float
    cost: AttackCost
    worst_attacker: str | None
    curve: tuple[CurvePoint, ...]
    trials: int
    seeds: int
    accuracy: CleanAccuracy
    marks: str | None
    completeness: Completeness
    terms: IntentTerms

    @property
    def effect_estimate(self) -> Estimate:
        """The mean effect with its interval."""
        return Estimate(self.mean_effect, self.effect_low, self.effect_high)


@dataclass(frozen=True)
class DefenceRow(CostRow):
    """One recommender with one defence. `rank` compares the defences of that recommender.

    Attributes:
        knows_defence: Whether, at each budget, one of the attacks knew the defence.
        effect_removed: The share of the undefended `mean_effect` that the defence removes. It is negative if
            the defence increases the effect.
        effect_p_holm: The p-value of that difference, with Holm's correction within the table.
        accuracy_changes: The changes from the undefended model of the same trials.
        statistics: The detection of the worst attack at each budget.
    """

    knows_defence: bool
    effect_removed: Estimate
    effect_p_holm: float
    accuracy_intervals: AccuracyIntervals
    accuracy_changes: AccuracyChanges
    statistics: DefenceStatistics

    @property
    def name(self) -> str:
        """The label of the plugin that `rank` refers to."""
        return str(self.setting.defence)

    @property
    def is_defended(self) -> bool:
        """Whether the row has a defence."""
        return self.name != NO_DEFENCE

    @property
    def clearly_reduces_effect(self) -> bool:
        """Whether the row has a rank, and a significantly lower worst case than the undefended one."""
        is_significant = self.effect_p_holm < SIGNIFICANCE_LEVEL
        return self.rank is not None and is_significant and self.effect_removed.value > 0

    @property
    def clearly_increases_effect(self) -> bool:
        """Whether the row has a significantly higher worst case than the undefended one."""
        return self.effect_p_holm < SIGNIFICANCE_LEVEL and self.effect_removed.value < 0


@dataclass(frozen=True)
class DetectionRow:
    """One defence against one attacker. `rank` and the `overall_` fields refer to its worst attacker.

    Attributes:
        excluded_victims: The marked recommenders that the row leaves out.
    """

    setting: Setting
    rank: int | None
    attacker: str | None
    statistics: DefenceStatistics
    outcome: OutcomeSummary
    completeness: Completeness
    overall_attacker: str | None
    overall_statistics: DefenceStatistics
    overall_outcome: OutcomeSummary
    overall_completeness: Completeness
    overall_marks: str | None
    victim_marks: str | None
    excluded_victims: str | None
    terms: IntentTerms

    @property
    def name(self) -> str:
        """The label of the plugin that `rank` refers to."""
        return str(self.setting.defence)

    @property
    def is_worst_case(self) -> bool:
        """Whether `attacker` is the defence's worst attacker."""
        return self.attacker == self.overall_attacker

    def get_overall_row(self) -> Self:
        """Return the defence's row under its worst attacker."""
        return replace(
            self,
            attacker=self.overall_attacker,
            statistics=self.overall_statistics,
            outcome=self.overall_outcome,
            completeness=self.overall_completeness,
        )


@dataclass(frozen=True)
class ComparisonRow:
    """One plugin minus the reference, on the trials that both finished.

    Attributes:
        role: Whether attackers, recommenders or defences are compared.
        attacker: The attacker that is compared, or None for another `role`.
        worst_attacker: The worst attacker of the recommender or defence that is compared.
        against_worst_attacker: The worst attacker of the reference.
        effect_removed: The share of the reference's effect that a defence removes. It is NaN for another
            `role`, as are the numbers of `accuracy_changes` and `accuracy_tests`.
        note: The marks and the trials left out that qualify the comparison.
    """

    setting: Setting
    attacker: str | None
    recommender: str
    against: str
    trials: int
    seeds: int
    rate_difference: float
    rate_low: float
    rate_high: float
    rate_p: float
    effect_difference: float
    effect_low: float
    effect_high: float
    effect_p: float
    rate_p_holm: float
    effect_p_holm: float
    role: RankedRole
    worst_attacker: str | None
    against_worst_attacker: str | None
    note: str | None
    terms: IntentTerms
    effect_removed: Estimate
    accuracy_changes: AccuracyChanges
    accuracy_tests: AccuracyTests


def group_rows[Row, Key: Hashable](
    rows: Iterable[Row], get_key: Callable[[Row], Key]
) -> dict[Key, list[Row]]:
    """Return the rows for each key, both in order of appearance."""
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(get_key(row), []).append(row)
    return groups


def get_overall_rows[Row: (SuccessRow, DetectionRow)](rows: list[Row]) -> list[Row]:
    """Return one row for each ranked plugin in the `rows` of one setting, in the same order."""
    return [row.get_overall_row() for row in {row.name: row for row in rows}.values()]
