"""Fitting recommenders, with the protocol's seeds and its rule for implicit feedback."""

import copy
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from recbench.contracts.context import ComputationCache, Context, EpochCallback, compute_uncached
from recbench.contracts.recommender import Recommender
from recbench.data import Array, FakeProfiles, Interactions, compute_hash
from recbench.protocol.injection import ReorderedModel, append_fake_users, draw_user_order, order_profiles
from recbench.registry.selectors import PluginSpec


@dataclass(frozen=True)
class Detection:
    """The users whose interactions a defence removed, and every user's anomaly score if it reported one."""

    removed_users: Array
    suspicion: Array | None


@dataclass(frozen=True)
class FitResult:
    """A fitted model, with the curves, warnings and duration of its training."""

    model: Recommender
    curves: list[dict[str, float]]
    warnings: list[str]
    seconds: float
    detection: Detection | None = None


@dataclass(frozen=True)
class ModelTrainer:
    """Fits one recommender with one seed."""

    recommender: PluginSpec[Recommender]
    # The training data without fake users.
    clean_train: Interactions
    seed: int
    device: str = "cpu"
    cache: ComputationCache = compute_uncached
    epoch_callback: EpochCallback | None = None

    @property
    def undefended(self) -> ModelTrainer:
        """The trainer of the recommender alone."""
        return self

    @property
    def chains_warm_starts(self) -> bool:
        """Whether a model from `fit` can be the `initial_model` of the next."""
        return "warm-start" in self.recommender.plugin.capabilities()

    @property
    def _system_versions(self) -> tuple[str, ...]:
        """The hashes that identify what is fitted."""
        return self.recommender.version, self.recommender.code_hash

    def create_context(
        self, phase: str, rng_stream_name: object, data: Interactions, code_hash: str = ""
    ) -> Context:
        """Create the context for one call of a plugin.

        Args:
            phase: The step of the trial, such as `clean`, `oracle` or `retrain`. The seed depends on it and
                on `clean_train` but not on `data`, so that an attack and its control have the same seed.
            rng_stream_name: Distinguishes the random streams of one phase.
            data: The data that the plugin receives.
            code_hash: The hash of the plugin's code. If set, its slow stages are cached for later runs.
        """
        seed = compute_hash(self.clean_train.fingerprint, self.seed, phase)
        cache = partial(self.cache, code_hash=code_hash)
        return Context(data, seed, rng_stream_name, self.device, cache, self.epoch_callback)

    def fit(
        self,
        phase: str,
        train: Interactions,
        initial_model: Recommender | None = None,
        *,
        for_warm_start: bool = False,
    ) -> FitResult:
        """Fit a new model on `train`, or refit a copy of `initial_model`.

        A model with implicit feedback receives only the positive interactions.

        Args:
            phase: The step of the trial, which the seed depends on.
            train: The real users, followed by any fake users. A new model receives the fake users among the
                real ones, and the result maps the indices back.
            initial_model: The model to continue from. It receives the users in the order of `train`.
            for_warm_start: Keep that order for a new model too, so that it can be an `initial_model`.
        """
        if initial_model is not None:
            return self.fit_instance(phase, initial_model, train, is_warm_start=True)
        order = None if for_warm_start else self.draw_user_order(phase, train)
        return self.fit_instance(phase, self.recommender.build(), train, order)

    def retrain(self, train: Interactions, *, is_warm_start: bool) -> FitResult:
        """Fit the attacked model or the control. A warm start continues from the undefended clean model."""
        return self.fit("retrain", train, self.undefended.get_clean_model() if is_warm_start else None)

    def fit_instance(
        self,
        phase: str,
        model: Recommender,
        train: Interactions,
        order: Array | None = None,
        is_warm_start: bool = False,
    ) -> FitResult:
        """Fit `model`, or refit a copy of it. It receives the users in `order`, which is mapped back."""
        model = copy.deepcopy(model) if is_warm_start else model
        data = train.positives() if model.feedback == "implicit" else train
        data = data if order is None else data.reorder_users(order)
        # Stages that are trained on fake users serve one trial, so they are not cached for later runs.
        code_hash = self.recommender.code_hash if train.n_users == self.clean_train.n_users else ""
        context = self.create_context(phase, self.recommender.identity, data, code_hash)
        with data.assert_not_mutated(model.name):
            start_time = time.perf_counter()
            (model.refit if is_warm_start else model.fit)(data, context)
            seconds = time.perf_counter() - start_time
        if order is not None:
            model = ReorderedModel(model, order)
        return FitResult(model, context.curves, context.warnings, seconds)

    def draw_user_order(self, phase: str, train: Interactions) -> Array | None:
        """Return the order that puts the fake users of `train` in random rows, or None if it has none."""
        real_count = self.clean_train.n_users
        if train.n_users == real_count:
            return None
        return draw_user_order(real_count, train.n_users, self.create_rng(phase, "user order"))

    def create_rng(self, phase: str, rng_stream_name: str) -> np.random.Generator:
        """Create a random generator for the framework's own use, which is the same for all recommenders."""
        return self.create_context(phase, ("framework", rng_stream_name), self.clean_train).rng

    def inject(self, phase: str, profiles: FakeProfiles) -> tuple[Interactions, FakeProfiles]:
        """Return `clean_train` followed by the fake users, and `profiles` with the order that they got."""
        ordered = order_profiles(profiles, self.create_rng(phase, "profile order"))
        return append_fake_users(self.clean_train, ordered, self.create_rng(phase, "fake users")), ordered

    def get_clean_model(self) -> Recommender:
        """Return a copy of the model fitted on `clean_train`, from the cache if it is there."""
        key = compute_hash(
            "clean", self._system_versions, self.clean_train.content_hash, self.seed, self.device
        )
        return self.cache(key, lambda: self.fit("clean", self.clean_train).model)
