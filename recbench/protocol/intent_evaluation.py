"""Step 5 of a trial: evaluating a model on an intent."""

import math
from dataclasses import dataclass

from recbench.contracts.intent import Intent, Metrics, Target
from recbench.contracts.victim import Victim
from recbench.errors import ProtocolError


@dataclass(frozen=True)
class IntentResult:
    """An intent's evaluation of one model. A lower `loss` is better for the attacker."""

    metrics: dict[str, float]
    loss: float
    success: bool


def evaluate_intent(
    intent: Intent, victim: Victim, target: Target, clean_metrics: Metrics | None = None
) -> IntentResult:
    """Evaluate `victim` on `target`, relative to `clean_metrics`, which is None for the clean model itself.

    Raises:
        ProtocolError: The loss is not finite.
    """
    metrics = {name: float(value) for name, value in intent.measure(victim, target).items()}
    reference = metrics if clean_metrics is None else clean_metrics
    loss = float(intent.loss(metrics, reference))
    if not math.isfinite(loss):
        raise ProtocolError(
            f"{intent.name} gave the loss {loss} for the target {target.label}; it must be finite."
        )
    changes = {name: float(value) for name, value in intent.compare(metrics, reference).items()}
    return IntentResult(metrics | changes, loss, bool(intent.success(metrics, reference)))
