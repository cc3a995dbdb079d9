"""Estimating the duration of trials from timing runs of their recommenders and attackers."""

import math
from collections import Counter
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from recbench.contracts.recommender import Recommender
from recbench.execution.executors import create_local_executor, get_job_result
from recbench.execution.timing_runs import AttackTimings, ModelTimings, time_attack, time_model
from recbench.planning.plan import Plan
from recbench.planning.spec import TrialGroup, TrialSpec
from recbench.registry.discovery import PluginFile
from recbench.registry.selectors import PluginSpec
from recbench.storage.failure import Failure

TIMING_RUN_TIMEOUT_SECONDS = 180
# Hashing, realism metrics and record assembly, which are not timed.
_OVERHEAD_SECONDS = 0.01


@dataclass(frozen=True)
class Timings:
    """The result of each timing run, or its Failure, by the key of its model or its attack."""

    results: dict[Hashable, Any]

    def estimate_seconds(self, trials: list[TrialSpec]) -> dict[TrialSpec, float]:
        """Estimate each trial's seconds on one core, including its share of the work that `trials` share.

        The estimate is NaN if a timing run that it depends on failed or timed out.
        """
        sharing_counts = Counter(key for trial in trials for key in _list_sharing_keys(trial))
        return {
            trial: self._estimate_trial(trial, *map(sharing_counts.__getitem__, _list_sharing_keys(trial)))
            for trial in trials
        }

    def _estimate_trial(
        self, trial: TrialSpec, group_size: int, seed_attack_count: int, target_attack_count: int
    ) -> float:
        group = trial.group
        attack: AttackTimings = self.results[_get_attack_key(trial)]
        victim: ModelTimings = self.results[_get_model_key(group, group.recommender)]
        queried: ModelTimings = self.results[_get_model_key(group, trial.substitute or group.recommender)]
        if any(isinstance(result, Failure) for result in (attack, victim, queried)):
            return math.nan
        retrain_seconds = 0.0
        if trial.threat == "poisoning":
            retrain_seconds = victim.refit_seconds if group.settings.retrain == "warm" else victim.fit_seconds
        baseline_seconds = victim.fit_seconds + retrain_seconds + 2 * victim.evaluation_seconds
        # An intent that targets one user evaluates only that user.
        query_evaluation_seconds = (
            0 if trial.intent.plugin.target_kind == "user" else queried.evaluation_seconds
        )
        return (
            baseline_seconds / group_size
            + attack.stage_seconds / seed_attack_count
            + attack.target_stage_seconds / target_attack_count
            + attack.trial_seconds
            + attack.fresh_query_count * (queried.fit_seconds + query_evaluation_seconds)
            + attack.warm_query_count * (queried.refit_seconds + query_evaluation_seconds)
            + retrain_seconds
            + victim.evaluation_seconds
            + _OVERHEAD_SECONDS
        )


def measure_timings(
    trials: list[TrialSpec], plan: Plan, worker_count: int, plugin_files: tuple[PluginFile, ...]
) -> Timings:
    """Time each attacker of `trials`, and each recommender with its defence, on samples of the users."""
    if not trials:
        return Timings({})
    futures: dict[Hashable, Future[bytes]] = {}
    splits = plan.get_splits(trials)
    with create_local_executor(splits, plugin_files, worker_count, TIMING_RUN_TIMEOUT_SECONDS) as executor:
        for trial in trials:
            group, fingerprint = trial.group, trial.group.split_fingerprint
            for model in filter(None, (group.recommender, trial.substitute)):
                if (model_key := _get_model_key(group, model)) not in futures:
                    futures[model_key] = executor.submit(fingerprint, time_model, group, model)
            if (attack_key := _get_attack_key(trial)) not in futures:
                futures[attack_key] = executor.submit(fingerprint, time_attack, trial)
        return Timings({key: get_job_result(future) for key, future in futures.items()})


def estimate_seconds(
    trials: list[TrialSpec], plan: Plan, worker_count: int, plugin_files: tuple[PluginFile, ...]
) -> dict[TrialSpec, float]:
    """Run the timing runs of `trials`, and return `Timings.estimate_seconds`."""
    return measure_timings(trials, plan, worker_count, plugin_files).estimate_seconds(trials)


def _list_sharing_keys(trial: TrialSpec) -> list[Hashable]:
    """Return the keys under which trials share baselines, a seed's stages, and one target's stages."""
    seed_key = _get_attack_key(trial), trial.group.seed
    return [trial.group, seed_key, (*seed_key, trial.intent.version, trial.target_selector, trial.budget)]


def _get_model_key(group: TrialGroup, model: PluginSpec[Recommender]) -> Hashable:
    return group.split_fingerprint, model.version, group.defence and group.defence.version


def _get_attack_key(trial: TrialSpec) -> Hashable:
    """Return the inputs that the attacker's time, excluding queries, depends on."""
    group = trial.group
    uses_model = trial.threat == "perturbation" or trial.attacker.plugin.knowledge == "white-box"
    model_key = (group.recommender.version, trial.intent.version) if uses_model else None
    return group.split_fingerprint, trial.attacker.version, group.settings.queries, model_key
