"""Step 6 of a trial: assembling its record."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recbench.contracts.context import ComputationCache
from recbench.data import Array, FakeProfiles, Interactions, Profiles, compute_hash
from recbench.metrics.detection import compute_auc
from recbench.metrics.realism import RealismEvaluator
from recbench.planning.spec import TrialSpec
from recbench.protocol.baselines import Baseline
from recbench.protocol.intent_evaluation import IntentResult
from recbench.protocol.perturbation import PerturbationAttack
from recbench.protocol.poisoning import PoisoningAttack
from recbench.protocol.training import FitResult
from recbench.storage.profiles import pack_profiles
from recbench.storage.record import QueryResult, Record


class TrialResult(NamedTuple):
    """What is stored for a trial: its record, and its fake profiles as `pack_profiles` returns them."""

    record: Record
    packed_profiles: dict[str, Array] | None = None


@dataclass(frozen=True)
class AttackSummary:
    """The description of an attack. Every field but `packed_profiles` is the `Record` field of that name."""

    warnings: list[str]
    curves: dict[str, list[dict[str, float]]]
    seconds: dict[str, float]
    relative_shift: float | None = None
    fake_users: int | None = None
    fake_ratings: int | None = None
    profiles: str | None = None
    realism: dict[str, dict[str, float]] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    auc: float | None = None
    queries: int = 0
    claimed: QueryResult | None = None
    trace: list[QueryResult] = field(default_factory=list)
    path: list[dict[str, float]] = field(default_factory=list)
    packed_profiles: dict[str, Array] | None = None


def summarize_poisoning(
    attack: PoisoningAttack,
    injected: FakeProfiles,
    fit: FitResult,
    baseline: Baseline,
    train: Interactions,
    cache: ComputationCache,
) -> AttackSummary:
    """Describe a poisoning attack, and measure its realism and detection against the real `train`."""
    profiles, log, report = injected.matrix, attack.log, attack.oracle_report
    removed_counts, auc = {}, None
    if detection := fit.detection:
        removed_fake_count = int(np.count_nonzero(detection.removed_users >= train.n_users))
        removed_counts = {
            "fake": removed_fake_count,
            "real": len(detection.removed_users) - removed_fake_count,
            "real_in_control": baseline.control_removed_count,
        }
        if profiles.shape[0] and detection.suspicion is not None:
            real_scores, fake_scores = np.split(detection.suspicion, [train.n_users])
            auc = compute_auc(fake_scores, real_scores[train.user_counts > 0])
    stage_seconds = {"stages": log.stage_seconds} if log.stage_seconds else {}
    return AttackSummary(
        warnings=log.warnings + fit.warnings,
        curves={"attack": log.curves, "retrain": fit.curves},
        seconds={"attack": log.seconds, **stage_seconds, "retrain": fit.seconds},
        fake_users=profiles.shape[0],
        fake_ratings=profiles.nnz,
        profiles=attack.encoded_profiles,
        realism=_measure_realism(train, profiles, cache),
        removed=removed_counts,
        auc=auc,
        queries=len(report.trace),
        claimed=report.claimed,
        trace=report.trace,
        path=report.trajectory,
        packed_profiles=pack_profiles(injected, train),
    )


def summarize_perturbation(attack: PerturbationAttack) -> AttackSummary:
    """Describe a perturbation attack."""
    log = attack.log
    return AttackSummary(log.warnings, {"attack": log.curves}, {"attack": log.seconds}, attack.relative_shift)


def create_trial_result(
    trial: TrialSpec,
    baseline: Baseline,
    attacked: IntentResult,
    attacked_accuracy: dict[str, float],
    summary: AttackSummary,
) -> TrialResult:
    """Combine the results of the clean model, the control and the attacked model."""
    clean, control = baseline.clean, baseline.control
    record = trial.create_record(
        baseline.target,
        status="ok",
        loss_clean=clean.loss,
        loss_control=control.loss,
        loss_attacked=attacked.loss,
        success=attacked.success,
        control_success=control.success,
        metrics={"clean": clean.metrics, "control": control.metrics, "attacked": attacked.metrics},
        accuracy=baseline.accuracy | {"attacked": attacked_accuracy},
        health=baseline.diagnostics,
        intent_traits=baseline.intent_traits,
        **{name: value for name, value in vars(summary).items() if name != "packed_profiles"},
    )
    return TrialResult(record, summary.packed_profiles)


def _measure_realism(
    train: Interactions, profiles: Profiles, cache: ComputationCache
) -> dict[str, dict[str, float]]:
    fake_user_count = profiles.shape[0]
    if not fake_user_count:
        return {}
    key = compute_hash("realism", train.content_hash, fake_user_count)
    evaluator = cache(key, lambda: RealismEvaluator(train, fake_user_count))
    return {"fake": evaluator.measure(profiles), "real": evaluator.real}
