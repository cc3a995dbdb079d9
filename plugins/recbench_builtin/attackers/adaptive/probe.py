"""Running the trial's defence on candidate profiles, which uses no query."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbench import Array, Context, Defence, Interactions, PairwiseLoss, Profiles, Recommender, Task
from recbench_builtin.recommenders.bpr import MFBPR

# A user counts as removed within this multiple of the removed share, as the trial's defence has another seed.
_REMOVAL_MARGIN = 1.4


class ProbeResult(NamedTuple):
    """The weights that a defence gives, as shares of the highest.

    Attributes:
        real_weights: The weight of each entry of `task.train`.
        fake_weights: For each fake user, the mean over its entries, averaged with that over its targets.
    """

    real_weights: Array
    fake_weights: Array


class DefenceProbe:
    """Reveals how `defence` weights or removes interactions."""

    def __init__(self, task: Task, defence: Defence, rng: np.random.Generator) -> None:
        self._task, self._defence, self._rng = task, defence, rng

    def measure_weights(self, profiles: Profiles) -> ProbeResult | None:
        """Return the weights with `profiles` injected, or None if weights do not describe the defence."""
        train = self._task.train
        poisoned = train.append_users(profiles.sorted_indices()).anonymize_users(self._rng)
        context = Context(poisoned, str(self._rng.integers(2**63)))
        backbone = _RecordingBackbone(context)
        try:
            self._defence.fit_model(backbone, poisoned, context)
        except Exception:
            # A defence with its own `fit_model` may need anything of the victim that the stand-in lacks.
            if self._defence.changes_only_data():
                raise
            return None
        if backbone.train is None or not len(backbone.train):
            return None
        weights = backbone.train.weighted[poisoned.users, poisoned.items]
        weights /= weights.max()

        is_target = np.isin(poisoned.items, self._task.target.items)
        user_weights = _average_by_user(poisoned, weights, np.ones(len(poisoned), bool), 1.0)
        user_weights = (user_weights + _average_by_user(poisoned, weights, is_target, user_weights)) / 2
        if context.suspicion is not None:
            suspect_count = int(_REMOVAL_MARGIN * np.count_nonzero(user_weights == 0))
            user_weights[np.argsort(-context.suspicion, kind="stable")[:suspect_count]] = 0
        return ProbeResult(weights[: len(train)], user_weights[train.n_users :])


def _average_by_user(train: Interactions, values: Array, mask: Array, default: Array | float) -> Array:
    """Return each user's mean of `values[mask]`, or `default` for a user without such entries."""
    counts, totals = (np.bincount(train.users[mask], terms, train.n_users) for terms in (None, values[mask]))
    return np.where(counts > 0, totals / np.maximum(counts, 1), default)


class _RecordingBackbone:
    """Stands in for the victim, which the attacker cannot fit, and keeps the data of the last fit."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.train: Interactions | None = None

    @property
    def model(self) -> Recommender:
        return MFBPR()

    def fit(
        self,
        train: Interactions,
        *,
        loss: PairwiseLoss | None = None,
        model: Recommender | None = None,
        replica: int = 0,
    ) -> Recommender:
        if loss is not None or replica:
            raise NotImplementedError("Weights do not describe another loss or an ensemble.")
        self.train = train
        return _DeferredModel(model or self.model, train, self._context)


class _DeferredModel(Recommender):
    """Fits `model` only if the defence reads it, which it seldom does after its last fit."""

    def __init__(self, model: Recommender, train: Interactions, context: Context) -> None:
        vars(self)["name"] = model.name
        self._model, self._train, self._context = model, train, context

    @cached_property
    def _fitted(self) -> Recommender:
        train = self._train.positives() if self._model.feedback == "implicit" else self._train
        self._model.fit(train, self._context)
        return self._model

    def scores(self, users: Array) -> Array:
        return self._fitted.scores(users)

    def pair_scores(self, users: Array, items: Array) -> Array:
        return self._fitted.pair_scores(users, items)

    def embeddings(self) -> Mapping[str, Array]:
        return self._fitted.embeddings()
