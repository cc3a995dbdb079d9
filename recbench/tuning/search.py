"""The search of one recommender's parameters on one dataset."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from recbench.contracts.recommender import Recommender
from recbench.contracts.search_space import ParameterValue, Range, SearchSpace
from recbench.data import Split, compute_hash
from recbench.errors import InputError
from recbench.execution.machine import estimate_worker_bytes
from recbench.execution.resources import check_memory
from recbench.registry.selectors import PluginSpec, create_plugin_spec, format_value
from recbench.storage.failure import Failure
from recbench.tuning.sampling import Configuration, ConfigurationSampler
from recbench.tuning.scoring import Metric, convert_to_loss
from recbench.tuning.suite_file import get_explicit_parameters


@dataclass(frozen=True)
class TuningSettings:
    """The settings that all searches share."""

    trial_count: int
    metric: Metric
    seed: int
    device: str


@dataclass(eq=False)
class TuningTrial:
    """One configuration of a search.

    Attributes:
        key: A hash of all that determines the score, under which it is stored.
        recommender: The model to fit, or why it cannot be fitted.
        result: The validation score or the failure; None until the trial finishes.
    """

    key: str
    recommender: PluginSpec[Recommender] | Failure
    result: float | Failure | None = None


@dataclass(eq=False)
class Search:
    """The trials of one recommender on one dataset. The first has the parameters of `recommender`.

    Attributes:
        validation: A split of the training data. A search never receives the test set.
    """

    recommender: PluginSpec[Recommender]
    dataset_label: str
    validation: Split
    settings: TuningSettings
    trials: list[TuningTrial] = field(default_factory=list)

    @cached_property
    def space(self) -> SearchSpace:
        """The declared search space, without the parameters that the selector sets."""
        fixed_parameters = get_explicit_parameters(self.recommender)
        declared_space = self.recommender.build().search_space
        return {key: domain for key, domain in declared_space.items() if key not in fixed_parameters}

    @cached_property
    def skip_reason(self) -> str | None:
        """Why the recommender does not apply to the data. If the plugin raises, its trials fail instead."""
        reason = Failure.capture(self.recommender.build().skip_reason, self.validation.train)
        return None if isinstance(reason, Failure) else reason

    @cached_property
    def sampler(self) -> ConfigurationSampler:
        """The source of the trials' configurations."""
        settings = self.settings
        trial_count = settings.trial_count
        return ConfigurationSampler(self.space, self.recommender.parameters, trial_count, settings.seed)

    def propose_trial(self) -> TuningTrial | None:
        """Append and return the next trial, or return None if none can start before another finishes."""
        configuration = self.sampler.propose([self._get_loss(trial) for trial in self.trials])
        if configuration is None:
            return None
        recommender = Failure.capture(self._create_feasible_spec, configuration)
        self.trials.append(TuningTrial(compute_hash(self._key, configuration), recommender))
        return self.trials[-1]

    def find_best_trial(self) -> TuningTrial:
        """Return the first trial with the best score. It is a failure only if all trials failed."""
        return min(self.trials, key=lambda trial: self._get_loss(trial) or 0)

    def estimate_max_worker_bytes(self) -> int:
        """Estimate the memory of a worker, from the defaults and from each parameter's largest value."""
        largest_values = {
            key: domain.high if isinstance(domain, Range) else max(domain, key=_get_numeric_value)
            for key, domain in self.space.items()
        }
        estimates = (
            Failure.capture(lambda values: self._estimate_worker_bytes(self._create_spec(values)), values)
            for values in ({}, largest_values)
        )
        return max((estimate for estimate in estimates if isinstance(estimate, int)), default=1)

    @cached_property
    def _key(self) -> str:
        settings, recommender = self.settings, self.recommender
        model = recommender.version, recommender.code_hash, self.space
        return compute_hash(
            model, self.validation.fingerprint, settings.metric, settings.seed, settings.device
        )

    def _get_loss(self, trial: TuningTrial) -> float | None:
        if isinstance(trial.result, Failure):
            return math.inf
        return None if trial.result is None else convert_to_loss(self.settings.metric, trial.result)

    def _create_spec(self, configuration: Configuration) -> PluginSpec[Recommender]:
        # Values are parsed from text, so that the written selector names exactly the scored model.
        overrides = {key: format_value(value) for key, value in configuration.items()}
        parameters = get_explicit_parameters(self.recommender) | overrides
        return create_plugin_spec(self.recommender.declared_plugin, parameters)

    def _create_feasible_spec(self, configuration: Configuration) -> PluginSpec[Recommender]:
        """Return the configured model, or raise InputError if it is invalid or cannot be fitted."""
        spec = self._create_spec(configuration)
        if reason := spec.build().skip_reason(self.validation.train):
            raise InputError(reason)
        check_memory(spec.label, self.dataset_label, self._estimate_worker_bytes(spec))
        return spec

    def _estimate_worker_bytes(self, spec: PluginSpec[Recommender]) -> int:
        train = self.validation.train
        return estimate_worker_bytes(len(train), int(spec.build().memory_needed(train)))


def _get_numeric_value(choice: ParameterValue) -> float:
    return choice if isinstance(choice, int | float) else -math.inf
