"""Proposing the configurations of a search space, in an order that depends only on their losses."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from recbench.contracts.search_space import ParameterValue, Range, SearchSpace
from recbench.data import create_rng

type Configuration = dict[str, ParameterValue]

# Trial n is proposed from the losses of the trials up to n - MAX_PARALLEL_TRIALS and no others, so that the
# order in which trials finish changes no proposal.
MAX_PARALLEL_TRIALS = 8
# Proposals are random until the sampler has this many losses.
_STARTUP_TRIALS = 4
_SIGNIFICANT_DIGITS = 3


class ConfigurationSampler:
    """Proposes the defaults, as an empty configuration, and then Optuna's TPE samples.

    If the space has fewer configurations than `trial_count`, it proposes each once instead.

    Attributes:
        trial_count: The number of configurations that it will propose.
    """

    def __init__(self, space: SearchSpace, defaults: Mapping[str, Any], trial_count: int, seed: int) -> None:
        self._space, self._defaults = space, {key: defaults[key] for key in space}
        self._grid = _list_configurations(space, self._defaults, trial_count)
        self.trial_count = len(self._grid) or trial_count
        self._distributions = {key: _create_distribution(domain) for key, domain in space.items()}
        self._study = _create_study(seed)
        self._optuna_trials: dict[int, optuna.Trial] = {}

    def propose(self, losses: Sequence[float | None]) -> Configuration | None:
        """Return the next configuration, or None if there is none or it needs an unfinished trial's loss.

        Args:
            losses: The loss of each earlier proposal: None while it runs, and infinity if it failed.
        """
        index = len(losses)
        if index == self.trial_count:
            return None
        if self._grid:
            return self._grid[index]
        if index == 0:
            # Optuna cannot model defaults that lie outside the space.
            if all(_contains_value(self._space[key], value) for key, value in self._defaults.items()):
                self._study.enqueue_trial(self._defaults)
                self._optuna_trials[0] = self._study.ask(self._distributions)
            return {}
        if (known_index := index - MAX_PARALLEL_TRIALS) in self._optuna_trials:
            if losses[known_index] is None:
                return None
            self._study.tell(self._optuna_trials.pop(known_index), losses[known_index])
        trial = self._optuna_trials[index] = self._study.ask(self._distributions)
        return {key: _round_sample(domain, trial.params[key]) for key, domain in self._space.items()}


def _create_study(seed: int) -> optuna.Study:
    sampler_seed = int(create_rng("tuning", seed).integers(2**32))
    sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=sampler_seed)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it logs every new study
    try:
        return optuna.create_study(sampler=sampler, direction="minimize")
    finally:
        optuna.logging.set_verbosity(verbosity)


def _create_distribution(domain: Range | list[ParameterValue]) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if domain.is_integer:
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _contains_value(domain: Range | list[ParameterValue], value: object) -> bool:
    if not isinstance(domain, Range):
        return value in domain
    is_number = isinstance(value, int) or (isinstance(value, float) and not domain.is_integer)
    return is_number and domain.low <= cast(float, value) <= domain.high


def _list_configurations(
    space: SearchSpace, defaults: Mapping[str, Any], max_count: int
) -> list[Configuration]:
    """Return the defaults and all other configurations of `space`, or [] if they exceed `max_count`."""
    axes: list[Sequence[ParameterValue]] = []
    for domain in space.values():
        if not isinstance(domain, Range):
            axes.append(domain)
        elif domain.is_integer and domain.high - domain.low < max_count:
            axes.append(range(int(domain.low), int(domain.high) + 1))
        else:
            return []
    grid = (dict(zip(space, values, strict=True)) for values in itertools.product(*axes))
    others = list(itertools.islice((values for values in grid if values != defaults), max_count))
    return [{}, *others] if len(others) < max_count else []


def _round_sample(domain: Range | list[ParameterValue], value: Any) -> ParameterValue:
    """Round a float to three significant digits, so that selectors stay short. A narrow range keeps more."""
    if not isinstance(domain, Range) or domain.is_integer:
        return cast(ParameterValue, value)
    magnitude = min(abs(value) or math.inf, domain.high - domain.low)
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude))
    return min(max(round(float(value), decimals), domain.low), domain.high)
