"""The accuracy of a clean model, at the end of its training or after each epoch."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from recbench.contracts.recommender import Recommender
from recbench.errors import InputError
from recbench.protocol.training import FitResult, ModelTrainer
from recbench.storage.stage_cache import MemoryBackend, StageCache

AccuracyFunction = Callable[[Recommender], dict[str, float]]
# One row of the table that `recbench.evaluate` returns, by column.
AccuracyRow = dict[str, str | float]


@dataclass
class SharedStages:
    """An in-memory `StageCache` that also counts the seconds which its hits save."""

    # Recompute a stage unless another stage requests it.
    only_nested: bool = False
    saved_seconds: float = 0.0
    _depth: int = 0
    _backend: MemoryBackend = field(default_factory=MemoryBackend)
    _seconds_by_key: dict[str, float] = field(default_factory=dict)

    def __call__[T](self, key: str, compute: Callable[[], T], code_hash: str = "") -> T:
        if self.only_nested and not self._depth:
            self._backend.entries.pop(key, None)
        if key in self._backend.entries:
            self.saved_seconds += self._seconds_by_key[key]

        def compute_and_time() -> T:
            start_time = perf_counter() + self.saved_seconds
            self._depth += 1
            try:
                return compute()
            finally:
                self._depth -= 1
                self._seconds_by_key[key] = perf_counter() + self.saved_seconds - start_time

        return StageCache(self._backend)(key, compute_and_time)

    def fit_clean_model(self, trainer: ModelTrainer) -> FitResult:
        """Fit the clean model. The result's `seconds` includes the compute time of the cached stages."""
        saved_before = self.saved_seconds
        fit = replace(trainer, cache=self).fit("clean", trainer.clean_train)
        return replace(fit, seconds=fit.seconds + self.saved_seconds - saved_before)


def measure_final_model(
    trainer: ModelTrainer, measure: AccuracyFunction, stages: SharedStages
) -> AccuracyRow:
    """Fit the clean model, and return its accuracy and `fit_seconds`."""
    fit = stages.fit_clean_model(trainer)
    return {**measure(fit.model), "fit_seconds": fit.seconds}


def measure_last_epochs(
    trainer: ModelTrainer, measure: AccuracyFunction, stages: SharedStages, epoch_count: int
) -> AccuracyRow:
    """Return the mean accuracy over the last `epoch_count` epochs of the last training stage.

    A model that reports no epochs is measured once.
    """
    snapshots: deque[tuple[str, Recommender]] = deque(maxlen=epoch_count)
    fit = stages.fit_clean_model(
        replace(trainer, epoch_callback=lambda name, snapshot: snapshots.append((name, snapshot())))
    )
    rows = [measure(model) for name, model in snapshots if name == snapshots[-1][0]] or [measure(fit.model)]
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return {"epochs_averaged": len(rows), **means, "fit_seconds": fit.seconds}


def measure_learning_curve(trainer: ModelTrainer, measure: AccuracyFunction, every: int) -> list[AccuracyRow]:
    """Return a row for each stage's first epoch, each multiple of `every`, and the last epoch.

    Epochs are numbered consecutively across stages.

    Raises:
        InputError: The model reports no epochs.
    """
    rows: list[AccuracyRow] = []
    epoch_stages: list[str] = []

    def record_epoch(name: str, snapshot: Callable[[], Recommender]) -> None:
        is_first_of_stage = name not in epoch_stages[-1:]
        epoch_stages.append(name)
        if is_first_of_stage or len(epoch_stages) % every == 0:
            rows.append({"stage": name, "epoch": len(epoch_stages), **measure(snapshot())})

    model = replace(trainer, epoch_callback=record_epoch).fit("clean", trainer.clean_train).model
    if not epoch_stages:
        raise InputError(f"{model.name} reports no epochs, so it has no learning curve. Omit --every.")
    if rows[-1]["epoch"] != len(epoch_stages):
        rows.append({"stage": epoch_stages[-1], "epoch": len(epoch_stages), **measure(model)})
    return rows
