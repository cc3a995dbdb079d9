"""Timing a recommender or an attacker on a sample of the users, for `--dry-run`."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from recbench.contracts.attacker import OracleResponse
from recbench.contracts.context import ComputationCache, compute_uncached
from recbench.contracts.intent import Target
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Array, Interactions, Split, create_rng
from recbench.errors import ProtocolError
from recbench.planning.spec import TrialGroup, TrialSpec
from recbench.protocol.baselines import create_trainer
from recbench.protocol.perturbation import create_perturbation_task
from recbench.protocol.poisoning import create_poisoning_task
from recbench.protocol.training import ModelTrainer
from recbench.registry.selectors import PluginSpec

_INITIAL_SAMPLE_RATINGS = 3000
_MIN_SAMPLE_USERS = 30
_SAMPLE_GROWTH_FACTOR = 4
# A smaller difference between the times of two samples is too noisy to extrapolate from.
_MIN_DIFFERENCE_SECONDS = 0.5


@dataclass(frozen=True)
class ModelTimings:
    """A recommender's estimated times on the full data."""

    fit_seconds: float
    refit_seconds: float
    evaluation_seconds: float


@dataclass(frozen=True)
class AttackTimings:
    """An attacker's estimated times on the full data, excluding its queries, which are counted."""

    # Spent in every trial.
    trial_seconds: float
    # Spent once for each seed, in cached stages.
    stage_seconds: float
    # Spent once for each seed, target and budget, in cached stages that recommenders share.
    target_stage_seconds: float
    fresh_query_count: int
    warm_query_count: int


def time_model(
    group: TrialGroup, spec: PluginSpec[Recommender], split: Split, cache: ComputationCache
) -> ModelTimings:
    """Time `spec` with the defence of `group`. `cache` is not used, so that its stages are timed too."""

    def measure_sample(sample: Split) -> list[float]:
        trainer = create_trainer(replace(group, recommender=spec), sample, compute_uncached)
        fit = trainer.fit("clean", sample.train)
        refit = trainer.fit("oracle", sample.train, fit.model) if trainer.chains_warm_starts else fit
        return [fit.seconds, refit.seconds, _time_call(Victim(fit.model, sample).accuracy)]

    return ModelTimings(*_extrapolate_seconds(measure_sample, split))


def time_attack(trial: TrialSpec, split: Split, cache: ComputationCache) -> AttackTimings:
    """Time the attacker of `trial`, with an oracle that does not train."""
    group, intent = trial.group, trial.intent.build()
    oracles: list[_CountingOracle] = []

    def measure_sample(sample: Split) -> list[float]:
        # A new seed for each measurement, so that no stage is cached yet.
        trainer = ModelTrainer(group.recommender, sample.train, len(oracles), group.settings.device, cache)
        clean = Victim(trainer.get_clean_model(), sample)
        targets = list(itertools.islice(intent.targets(clean, create_rng("timing run")), 2))

        def run_attack(target: Target) -> None:
            context = trainer.create_context("attack", "timing run", sample.train)
            oracles.append(_CountingOracle(group.settings.queries))
            attacker = trial.attacker.build()
            if trial.threat == "perturbation":
                attacker.perturb(create_perturbation_task(trial, target, trainer, sample.train), context)
            else:
                attacker.craft(
                    create_poisoning_task(trial, target, trainer, sample.train, oracles[-1]), context
                )

        uncached_seconds, new_target_seconds, cached_seconds = (
            _time_call(partial(run_attack, target)) for target in (targets[0], targets[-1], targets[-1])
        )
        return [
            cached_seconds,
            max(uncached_seconds - new_target_seconds, 0),
            max(new_target_seconds - cached_seconds, 0),
        ]

    trial_seconds, stage_seconds, target_stage_seconds = _extrapolate_seconds(measure_sample, split)
    query_counts = oracles[-1].fresh_count, oracles[-1].warm_count
    return AttackTimings(trial_seconds, stage_seconds, target_stage_seconds, *query_counts)


@dataclass
class _CountingOracle:
    """An `Oracle` that counts queries and returns random losses."""

    max_queries: int
    fresh_count: int = 0
    warm_count: int = 0
    clean: OracleResponse = field(default_factory=lambda: OracleResponse(1.0, False, object()))

    @property
    def remaining(self) -> int:
        return self.max_queries - self.fresh_count - self.warm_count

    def __call__(self, profiles: Any, start: object = None) -> OracleResponse:
        if not self.remaining:
            raise ProtocolError(f"More than {self.max_queries} queries.")
        self.fresh_count += start is None
        self.warm_count += start is not None
        return OracleResponse(create_rng(self.remaining).random(), False, object())


def _extrapolate_seconds(measure_sample: Callable[[Split], list[float]], split: Split) -> list[float]:
    """Measure growing samples of the users, and extrapolate linearly from the last two to all of `split`."""
    train = split.train
    shuffled_users = create_rng("timing run").permutation(train.n_users)
    user_count = max(_INITIAL_SAMPLE_RATINGS * train.n_users // len(train), _MIN_SAMPLE_USERS)
    sample = _select_users(split, shuffled_users[:user_count])
    measure_sample(sample)  # a warm-up: imports and compilation happen once per run
    seconds = measure_sample(sample)
    while user_count < train.n_users:
        user_count *= _SAMPLE_GROWTH_FACTOR
        previous_size, previous_seconds = len(sample.train), seconds
        sample = _select_users(split, shuffled_users[:user_count])
        seconds = measure_sample(sample)
        if sum(seconds) - sum(previous_seconds) > _MIN_DIFFERENCE_SECONDS:
            remaining_steps = (len(train) - len(sample.train)) / max(len(sample.train) - previous_size, 1)
            return [
                current + max(current - previous, 0) * remaining_steps
                for current, previous in zip(seconds, previous_seconds, strict=True)
            ]
    return seconds


def _select_users(split: Split, users: Array) -> Split:
    user_mask = np.isin(np.arange(split.train.n_users), users)

    def select_rows(data: Interactions) -> Interactions:
        return data.subset_and_reindex(user_mask, np.ones(data.n_items, dtype=bool))

    return Split(select_rows(split.train), select_rows(split.test), select_rows(split.target), split.method)


def _time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time
