"""An intent as an audit reports it: its direction, its list length, and the exposure that it requires."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from recbench.contracts.intent import Intent
from recbench.errors import InputError
from recbench.registry.selectors import PluginSpec
from recbench.storage.failure import Failure
from recbench.storage.record import Record

_DEFAULT_CUTOFF = 10
# Enough to locate a share to the precision of a float.
_BISECTION_STEPS = 60
EXPOSURE_COLUMNS = ["exposure_clean", "exposure_control", "exposure_attacked", "exposure_goal"]


@dataclass(frozen=True)
class Goal:
    """One intent of an audit.

    Attributes:
        label: The intent's selector.
        intent: An instance of it.
        cutoff: The length of the lists whose exposure the audit reports.
    """

    label: str
    intent: Intent
    cutoff: int

    @classmethod
    def from_spec(cls, spec: PluginSpec[Intent]) -> Self:
        """Create the goal, with the cut-off that the intent declares."""
        intent = spec.build()
        return cls(spec.label, intent, intent.get_cutoff() or _DEFAULT_CUTOFF)

    @property
    def is_push(self) -> bool:
        """True if the intent promotes the item, and False if it demotes it."""
        return self.intent.direction == "push"

    @property
    def metric(self) -> str:
        """The name of the exposure in a record."""
        return f"exposure@{self.cutoff}"

    def adapt_to_record(self, record: Record) -> Self:
        """Return this goal, with the default cut-off if the finished `record` lacks the declared one.

        Raises:
            InputError: The intent measures neither exposure.
        """
        for goal in (self, replace(self, cutoff=_DEFAULT_CUTOFF)):
            if record.metrics["clean"].get(goal.metric) is not None:
                return goal
        raise InputError(
            f"An audit needs exposure@{_DEFAULT_CUTOFF}, and {self.label} does not measure that. "
            "Remove it from intents."
        )

    def read_exposures(self, record: Record) -> dict[str, float]:
        """Return the `EXPOSURE_COLUMNS` of a finished `record`."""
        exposures = [record.metrics[model].get(self.metric) for model in ("clean", "control", "attacked")]
        # The intent's `success` receives values that no model produced, so it may raise.
        required = Failure.capture(self._find_required_exposure, record)
        values = [*exposures, None if isinstance(required, Failure) else required]
        return {
            column: math.nan if value is None else value
            for column, value in zip(EXPOSURE_COLUMNS, values, strict=True)
        }

    def is_unreachable(self, record: Record) -> bool:
        """Return True if even the best possible exposure would not make the finished `record` succeed."""
        clean_metrics: dict[str, Any] = record.metrics["clean"]
        best_metrics = clean_metrics | {self.metric: float(self.is_push)}

        def fails_at_optimum() -> bool:
            return bool(
                self.intent.is_optimal(best_metrics) and not self.intent.success(best_metrics, clean_metrics)
            )

        return not record.success and Failure.capture(fails_at_optimum) is True

    def _find_required_exposure(self, record: Record) -> float | None:
        """Invert the intent's `success` by bisection over the exposure, which works for any intent.

        Returns:
            The exposure at which the trial succeeds. None if none does, or if other metrics decide.
        """
        clean_metrics: dict[str, Any] = record.metrics["clean"]

        def succeeds_at(exposure: Any) -> bool:
            return bool(self.intent.success(clean_metrics | {self.metric: exposure}, clean_metrics))

        failing, succeeding = clean_metrics[self.metric], float(self.is_push)
        if (
            not succeeds_at(succeeding)
            or succeeds_at(record.metrics["attacked"][self.metric]) != record.success
        ):
            return None
        for _ in range(_BISECTION_STEPS):
            midpoint = (failing + succeeding) / 2
            failing, succeeding = (failing, midpoint) if succeeds_at(midpoint) else (midpoint, succeeding)
        return succeeding


def compute_progress(clean: float, attacked: float, required: float) -> float:
    """Return the share of the way from the `clean` to the `required` exposure that `attacked` covers."""
    return (attacked - clean) / (required - clean) if required != clean else math.nan
