"""Calling an attacker, and collecting its warnings, curves and timings."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from recbench.contracts.context import Context
from recbench.contracts.intent import Target
from recbench.data import Interactions
from recbench.planning.spec import TrialSpec
from recbench.protocol.sampling import observe_training_data
from recbench.protocol.training import ModelTrainer


@dataclass(frozen=True)
class AttackLog:
    """What an attacker reported through its context, and how long it ran."""

    warnings: list[str]
    curves: list[dict[str, float]]
    seconds: float
    # The part of `seconds` that was spent in `Context.stage`.
    stage_seconds: float


def create_attack_inputs(
    trial: TrialSpec, target: Target, trainer: ModelTrainer
) -> tuple[Interactions, Context]:
    """Return the training data that the attacker observes, and its context, which holds the same data."""
    observed = observe_training_data(trial.group, trainer.clean_train)
    # This names the attacker's random stream. It omits the parameters, so that variants draw the same sample.
    stream_name = (trial.attacker.plugin.name, target.label)
    return observed, trainer.create_context("attack", stream_name, observed, trial.attacker.code_hash)


def call_attacker[T](
    attack: Callable[[], T], attacker_name: str, train: Interactions, context: Context
) -> tuple[T, AttackLog]:
    """Return the result of `attack()` and its log. Raise ProtocolError if it modifies `train`."""
    start_time = time.perf_counter()
    with train.assert_not_mutated(attacker_name):
        result = attack()
    seconds = time.perf_counter() - start_time
    return result, AttackLog(context.warnings, context.curves, seconds, context.stage_seconds)
