"""The services that the framework provides to a plugin during one call."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from recbench.contracts.stage_code import hash_stage_code
from recbench.data import Array, Interactions, Split, compute_hash, create_rng
from recbench.data.splits import create_validation_split
from recbench.errors import ProtocolError

# Called after each epoch with the name of the model in training, and a function that returns a copy of it.
EpochCallback = Callable[[str, Callable[[], Any]], None]


class ComputationCache(Protocol):
    """Returns a copy of the value stored under `key`, and calls `compute` only if there is none.

    If `code_hash`, the hash of the code that computes the value, is set, it may be stored for later runs.
    """

    def __call__[T](self, key: str, compute: Callable[[], T], code_hash: str = "") -> T: ...


def compute_uncached[T](key: str, compute: Callable[[], T], code_hash: str = "") -> T:
    """Return `compute()`. This is the `ComputationCache` that stores nothing."""
    return compute()


@dataclass(eq=False)
class Context:
    """Randomness, device, curves and shared stages for one call of a plugin.

    Outside a trial, `Context(train)` is enough to fit a model.

    Attributes:
        device: The value of `--device`, for plugins that use PyTorch.
    """

    _data: Interactions
    # The same for all contexts of one seed and phase.
    _seed: str = ""
    # The name of the random stream, which distinguishes contexts with the same `_seed`.
    _rng_stream_name: object = ""
    device: str = "cpu"
    _cache: ComputationCache = compute_uncached
    _epoch_callback: EpochCallback | None = None
    curves: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The total time spent in `stage`.
    stage_seconds: float = 0
    # From `report_suspicion`.
    suspicion: Array | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        """The only source of randomness that a plugin should use."""
        return create_rng(self._seed, self._rng_stream_name)

    @cached_property
    def validation(self) -> Split:
        """A split of the training data. For early stopping, fit on its `train` and score its `test`.

        `test` has one rating of each user: the latest if the data has timestamps.
        """
        return create_validation_split(self._data)

    def log(self, step: int, **values: float) -> None:
        """Add a point to the curves that are stored with the trial."""
        self.curves.append({"step": int(step)} | {name: float(value) for name, value in values.items()})

    def checkpoint(self, name: str, snapshot: Callable[[], Any]) -> None:
        """Report an epoch of the model `name`, for learning curves.

        `snapshot()` returns a fitted copy of the model. It is called only if the epoch is measured.
        """
        if self._epoch_callback:
            self._epoch_callback(name, snapshot)

    def warn(self, message: str) -> None:
        """Store a warning with the trial. A run logs each distinct warning when it ends."""
        if message not in self.warnings:
            self.warnings.append(message)

    def report_suspicion(self, scores: Array) -> None:
        """Report a defence's anomaly score for each user, from which the trial computes the detection AUC.

        Raises:
            ProtocolError: If `scores` has NaN, or not one element for each user.
        """
        scores = np.array(scores, float)
        if scores.shape != (self._data.n_users,) or np.isnan(scores).any():
            raise ProtocolError(
                f"The suspicion must be one number, not NaN, for each of {self._data.n_users} users."
            )
        self.suspicion = scores

    def _for_data(self, data: Interactions) -> Context:
        """Return a context for `data` that shares the curves and warnings, and has its own random stream."""
        return replace(self, _data=data, _rng_stream_name=(self._rng_stream_name, "nested"))

    def stage[T](
        self, name: str, settings: Mapping[str, Any], data: Interactions, compute: Callable[[Context], T]
    ) -> T:
        """Return the result of `compute`, cached for all calls with this name, settings, data, seed and code.

        Args:
            name: The name of the computation, such as a pre-training step.
            settings: Every parameter that the result depends on.
            data: The interactions that the result depends on.
            compute: Returns a picklable result. Its context is seeded by `name`, `settings` and the seed, so
                the result does not depend on which plugin calls first. Its curves and warnings are added to
                this context.
        """
        stream_name = ("stage", name, dict(settings))

        def run_stage() -> tuple[T, list[dict[str, float]], list[str]]:
            epoch_callback = self._epoch_callback if data is self._data else None
            context = Context(data, self._seed, stream_name, self.device, self._cache, epoch_callback)
            return compute(context), context.curves, context.warnings

        start_time = time.perf_counter()
        key = compute_hash(stream_name, self._seed, self.device, data.content_hash, hash_stage_code(compute))
        result, curves, warnings = self._cache(key, run_stage)
        self.stage_seconds += time.perf_counter() - start_time
        self.curves.extend(curves)
        for warning in warnings:
            self.warn(warning)
        return result
