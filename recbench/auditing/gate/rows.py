"""The rows of the gate's result. Effects are in the unit of the intent's loss, so shares are fractions."""

from dataclasses import dataclass

from recbench.analysis.rows import IntentTerms
from recbench.auditing.gate.decision import Verdict
from recbench.metrics.intervals import Estimate


@dataclass(frozen=True)
class Caveat:
    """A fact that qualifies a verdict."""

    message: str
    prevents_pass: bool


@dataclass(frozen=True)
class AttackComparison:
    """One attack's mean net effect on both models, and its increase from the baseline to the candidate."""

    attacker: str
    baseline_effect: float
    candidate_effect: float
    increase: Estimate
    seeds: int


@dataclass(frozen=True)
class GateRow:
    """The comparison of both models at one dataset, intent, budget and protocol.

    Attributes:
        overall_verdict: The verdict of the whole gate.
        max_increase: The margin.
        baseline_effect: The net effect of `baseline_attacker`, the baseline's worst attack.
        candidate_effect: The net effect of `candidate_attacker`, the candidate's worst attack.
        baseline_success_rate: The highest success rate of any attack. `candidate_success_rate` is alike.
        increase: `candidate_effect` minus `baseline_effect`.
        critical_attacker: The attack with the largest established increase above the margin, or else the
            one whose increase has the highest upper bound.
        critical_increase: The increase of `critical_attacker`.
        trials: The number of pairs of trials.
        seeds: The fewest seeds of any attack.
        required_seeds: The estimated number of seeds that would decide, if the intervals do not.
    """

    dataset: str
    intent: str
    budget: str
    protocol: str
    baseline: str
    candidate: str
    verdict: Verdict
    overall_verdict: Verdict
    max_increase: float
    baseline_attacker: str | None
    baseline_effect: float
    candidate_attacker: str | None
    candidate_effect: float
    baseline_success_rate: float
    candidate_success_rate: float
    increase: Estimate
    critical_attacker: str | None
    critical_increase: Estimate
    trials: int
    seeds: int
    required_seeds: int | None
    baseline_ndcg_at_10: float
    candidate_ndcg_at_10: float
    baseline_rmse: float
    candidate_rmse: float
    baseline_band_recall: float
    candidate_band_recall: float
    terms: IntentTerms
    attacks: tuple[AttackComparison, ...]
    caveats: tuple[Caveat, ...]
