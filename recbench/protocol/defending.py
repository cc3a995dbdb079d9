"""Fitting a recommender through a defence."""

import copy
import time
from dataclasses import dataclass, field, fields, replace

import numpy as np

from recbench.contracts.context import Context, compute_uncached
from recbench.contracts.defence import Defence
from recbench.contracts.pairwise_loss import PairwiseLoss, TripleBatch
from recbench.contracts.recommender import Recommender
from recbench.contracts.wrapper import ModelWrapper
from recbench.data import Array, Interactions
from recbench.errors import NotApplicableError, ProtocolError
from recbench.protocol.baseline_models import ColdStartFallback
from recbench.protocol.injection import ReorderedModel
from recbench.protocol.training import Detection, FitResult, ModelTrainer
from recbench.registry.selectors import PluginSpec


@dataclass(frozen=True)
class DefendedTrainer(ModelTrainer):
    """Fits the defended system, which takes the place of the recommender in every step of a trial."""

    defence: PluginSpec[Defence] = field(kw_only=True)

    @property
    def undefended(self) -> ModelTrainer:
        return ModelTrainer(**{spec.name: getattr(self, spec.name) for spec in fields(ModelTrainer)})

    @property
    def chains_warm_starts(self) -> bool:
        return False

    @property
    def _system_versions(self) -> tuple[str, ...]:
        return *super()._system_versions, self.defence.version, self.defence.code_hash

    def fit(
        self,
        phase: str,
        train: Interactions,
        initial_model: Recommender | None = None,
        *,
        for_warm_start: bool = False,
    ) -> FitResult:
        """Call the defence's `fit_model`. The fake users are in random rows, even for a warm start."""
        defence, order = self.defence.build(), self.draw_user_order(phase, train)
        original, data = train, train.anonymize_users(self.create_rng(phase, "tie order"))
        if order is not None:
            # The ids must follow the new rows.
            original, data = (
                train.reorder_users(order),
                replace(data.reorder_users(order), user_ids=data.user_ids),
            )
        # A phase of its own keeps the defence's stages from sharing random streams with the recommender's.
        context = self.create_context(f"{phase} defence", self.defence.identity, data)
        backbone = _TrialBackbone(self, phase, original, context, initial_model, order)
        with data.assert_not_mutated(defence.name):
            start_time = time.perf_counter()
            model = defence.fit_model(backbone, data, context)
            seconds = time.perf_counter() - start_time
        self._validate_fitted(model)
        if not hasattr(model, "name"):
            vars(model)["name"] = f"{self.recommender.plugin.name} with {defence.name}"
        # The members of an ensemble omit users without suspecting them.
        removed_users = _find_removed_users(None if backbone.has_replicas else model)
        detection = _describe_detection(
            removed_users, context, np.arange(data.n_users) if order is None else order
        )
        if order is not None:
            model = ReorderedModel(model, order)
        return FitResult(model, context.curves, context.warnings, seconds, detection)

    def _validate_fitted(self, model: object) -> None:
        """Raise ProtocolError if `model` is not a Recommender, or is or wraps an unfitted backbone."""
        while isinstance(model, ModelWrapper) and "model" in vars(model):
            model = model.model
        # A fit adds attributes to the parameters.
        is_unfitted = (
            type(model) is self.recommender.plugin
            and vars(model).keys() == self.recommender.parameters.keys()
        )
        if is_unfitted or not isinstance(model, Recommender):
            raise ProtocolError(
                f"{self.defence.plugin.name}.fit_model must return a fitted Recommender, such as "
                f"backbone.fit(train); got {'an unfitted ' if is_unfitted else ''}{model!r}."
            )


def _find_removed_users(model: Recommender | None) -> Array:
    """Return the users that were removed from the data of `model`, or of the model that it wraps."""
    if isinstance(model, ColdStartFallback):
        return model.removed_users
    return (
        _find_removed_users(vars(model).get("model")) if isinstance(model, ModelWrapper) else np.empty(0, int)
    )


def _describe_detection(removed_users: Array, context: Context, order: Array) -> Detection | None:
    """Return what the defence removed and reported, with the fake users last, or None if it did neither."""
    removed_users = order[removed_users]
    if context.suspicion is None:
        return Detection(removed_users, None) if len(removed_users) else None
    return Detection(removed_users, context.suspicion[np.argsort(order)])


@dataclass
class _CountedLoss:
    """Reveals a model that inherits `with_loss`, but overrides the training that would use it."""

    loss: PairwiseLoss
    call_count: int = 0

    def __call__(self, batch: TripleBatch) -> tuple[Array, Array, Array]:
        self.call_count += 1
        return self.loss(batch)


@dataclass
class _TrialBackbone:
    """Implements `Backbone`."""

    _trainer: DefendedTrainer
    _phase: str
    # What the defence received, before it was anonymised.
    _train: Interactions
    _context: Context
    _initial_model: Recommender | None
    _order: Array | None
    has_replicas: bool = False

    @property
    def model(self) -> Recommender:
        return self._trainer.recommender.build()

    def fit(
        self,
        train: Interactions,
        *,
        loss: PairwiseLoss | None = None,
        model: Recommender | None = None,
        replica: int = 0,
    ) -> Recommender:
        trainer, is_warm_start = self._trainer.undefended, self._initial_model is not None
        model = self._initial_model or copy.deepcopy(model) or self.model
        self._validate_inputs(model, train, loss)
        train = self._restore_metadata(train)
        self.has_replicas |= replica != 0
        if replica:  # an ensemble's members would fill the cache
            trainer = replace(trainer, cache=compute_uncached)
        phase = f"{self._phase} replica {replica}" if replica else self._phase
        # `refit` needs the fake users in the last rows.
        refit_order = np.argsort(self._order) if is_warm_start and self._order is not None else None
        counted_loss = _CountedLoss(loss) if loss else None
        model = model.with_loss(counted_loss) if counted_loss else model
        fit = trainer.fit_instance(phase, model, train, refit_order, is_warm_start)
        if counted_loss and not counted_loss.call_count:
            raise ProtocolError(f"{model.name} implements with_loss, but its fit never called the loss.")
        self._context.curves[:] = fit.curves
        for warning in fit.warnings:
            self._context.warn(warning)
        removed_users = np.flatnonzero((train.user_counts == 0) & (self._train.user_counts > 0))
        return ColdStartFallback(fit.model, train, removed_users) if len(removed_users) else fit.model

    def _restore_metadata(self, train: Interactions) -> Interactions:
        """Return `train` with the fields that anonymisation removed, or that a rebuilt matrix lacks."""
        original, timestamps = self._train, None
        if original.timestamps is not None:
            known_pairs, pairs = (
                data.users * np.int64(data.n_items) + data.items for data in (original, train)
            )
            entries = np.searchsorted(known_pairs, pairs).clip(max=len(original) - 1)
            # An interaction that the defence added is the oldest.
            timestamps = np.where(
                known_pairs[entries] == pairs, original.timestamps[entries], original.timestamps.min()
            )
        keeps_threshold = train.positive_from is None and train.scale == original.scale
        return replace(
            original,
            **{name: getattr(train, name) for name in ("indptr", "items", "ratings", "weights", "scale")},
            timestamps=timestamps,
            positive_from=original.positive_from if keeps_threshold else train.positive_from,
        )

    def _validate_inputs(self, model: Recommender, train: Interactions, loss: PairwiseLoss | None) -> None:
        name = self._trainer.defence.plugin.name
        if not isinstance(train, Interactions):
            raise ProtocolError(
                f"{name} must pass Interactions to backbone.fit; got a {type(train).__name__}."
            )
        if (train.n_users, train.n_items) != (self._train.n_users, self._train.n_items):
            raise ProtocolError(
                f"{name} passed {train} to backbone.fit, but every user and item of {self._train} must keep "
                "its index. Use train.filter_entries or train.with_weights."
            )
        if not len(train):
            raise ProtocolError(f"{name} removed all interactions, so {model.name} cannot be fitted.")
        if train.weights is not None and "sample-weights" not in model.capabilities():
            raise NotApplicableError(f"{name} weights the interactions, and {model.name} ignores weights")
        if loss is not None and "pairwise-loss" not in model.capabilities():
            raise NotApplicableError(f"{name} replaces the BPR loss, which {model.name} does not support")
