"""Expanding suites into trials, and finding the trials that cannot run."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from recbench.contracts.attacker import Attacker
from recbench.contracts.intent import Intent
from recbench.data import Split
from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec, validate_budget
from recbench.planning.datasets import SplitCache, load_split_once
from recbench.planning.resolution import group_intents_by_dataset, resolve_suite, resolve_targets
from recbench.planning.spec import TrialGroup, TrialSpec
from recbench.planning.suite import Suite
from recbench.registry.registry import Registry
from recbench.storage.failure import Failure

MAX_TRIALS = 1_000_000
DEFAULT_PERTURBATION_BUDGET = "rel:0.5"


@dataclass(frozen=True)
class Plan:
    """Distinct trials, and the data that they run on."""

    trials: list[TrialSpec]
    # The trials that are skipped, and those for which a plugin's `skip_reason` or `memory_needed` raised.
    planning_failures: dict[TrialSpec, Failure]
    # By fingerprint.
    splits: dict[str, Split]

    @classmethod
    def from_trials(cls, trials: Iterable[TrialSpec], splits: Iterable[Split]) -> Self:
        """Create the plan of `trials`, without duplicates. `splits` must include the split of each."""
        plan = cls(list(dict.fromkeys(trials)), {}, {split.fingerprint: split for split in splits})
        reasons: dict[object, str | Failure | None] = {}
        for trial in plan.trials:
            group, fingerprint = trial.group, trial.group.split_fingerprint
            key = (fingerprint, group.recommender, group.defence, trial.intent, trial.attacker, trial.budget)
            if key not in reasons:
                reasons[key] = Failure.capture(find_skip_reason, trial, plan.splits[fingerprint])
            if reason := reasons[key]:
                plan.planning_failures[trial] = (
                    Failure("skipped", reason) if isinstance(reason, str) else reason
                )
        return plan

    def get_splits(self, trials: Iterable[TrialSpec]) -> list[Split]:
        """Return the distinct splits that `trials` run on."""
        return [
            self.splits[fingerprint] for fingerprint in {trial.group.split_fingerprint for trial in trials}
        ]


def create_plan(registry: Registry, suite_parts: list[Suite], split_cache: SplitCache | None = None) -> Plan:
    """Plan the trials of `suite_parts`. A trial that several parts or selectors name is planned once.

    Raises:
        InputError: A setting or dataset is invalid, or there are more than `MAX_TRIALS` trials.
    """
    split_cache = {} if split_cache is None else split_cache
    trials: list[TrialSpec] = []
    for suite in suite_parts:
        trials += _expand_suite(registry, suite, split_cache, len(trials))
    # An attacker with a budget of its threat model in one part is omitted from the parts without one.
    attackers_with_budget = {
        trial.attacker.version for trial in trials if trial.budget.threat == trial.threat
    }
    trials_by_id: dict[str, TrialSpec] = {}
    for trial in trials:
        if trial.budget.threat == trial.threat or trial.attacker.version not in attackers_with_budget:
            trials_by_id.setdefault(trial.trial_id, trial)
    return Plan.from_trials(trials_by_id.values(), split_cache.values())


def group_trials(trials: Iterable[TrialSpec]) -> list[list[TrialSpec]]:
    """Partition `trials` by their group, in order of first appearance."""
    trials_by_group: dict[TrialGroup, list[TrialSpec]] = {}
    for trial in trials:
        trials_by_group.setdefault(trial.group, []).append(trial)
    return list(trials_by_group.values())


def find_skip_reason(trial: TrialSpec, split: Split) -> str | None:
    """Return why `trial` does not apply to its plugins or to `split`, or None if it applies."""
    group, attacker, intent = trial.group, trial.attacker.build(), trial.intent.build()
    victim, defence = group.recommender.build(), group.defence.build() if group.defence else None
    if trial.budget.threat != trial.threat:
        return f"{attacker.name} is a {trial.threat} attack, and no budget of that kind was given"
    if trial.threat == "perturbation":
        if "embeddings" not in victim.capabilities():
            return f"{victim.name} has no embeddings to perturb"
    elif group.settings.retrain == "warm":
        if "warm-start" not in victim.capabilities():
            return f"{victim.name} has no warm start"
        if defence and not defence.changes_only_data():
            return f"{defence.name} fits its own model, so it has no warm start"
    for model in (victim, *([trial.substitute.build()] if trial.substitute else [])):
        int(model.memory_needed(split.train))  # if it raises, it fails this trial instead of the run
        reason = model.skip_reason(split.train) or intent.skip_reason(model, split)
        if reason := reason or (defence.skip_reason(model, split.train) if defence else None):
            return reason if model is victim else f"{reason}; let {attacker.name} query another model"
    return attacker.skip_reason(victim, intent, split.train)


def _expand_suite(
    registry: Registry, suite: Suite, split_cache: SplitCache, planned_count: int
) -> Iterator[TrialSpec]:
    # Selectors are resolved before any data is loaded, so that a typo is reported immediately.
    axes = resolve_suite(registry, suite)
    plugin_axes = (axes.datasets, axes.recommenders, axes.attackers, axes.defences)
    trial_count = math.prod(len(axis) for axis in plugin_axes)
    trial_count *= sum(len(axes.budgets or intent.plugin.list_default_budgets()) for intent in axes.intents)
    trial_count *= suite.seeds * (len(suite.target_ids) or suite.targets)
    if (total_count := planned_count + trial_count) > MAX_TRIALS:
        raise InputError(
            f"This suite has {total_count:,} trials, and the limit is {MAX_TRIALS:,}. Run it in parts."
        )

    variants = (pair for dataset in axes.datasets for pair in group_intents_by_dataset(dataset, axes.intents))
    for dataset, intents in variants:
        split = load_split_once(dataset, split_cache)
        for budget in axes.budgets:
            validate_budget(budget, split.train)
        attacks = [
            (intent, attacker, axes.substitutes[attacker], budget, target_selector)
            for intent in intents
            for target_selector in resolve_targets(
                intent.plugin, split.train, suite.targets, suite.target_ids
            )
            for attacker in axes.attackers
            for budget in _select_budgets(axes.budgets, intent.plugin, attacker.plugin)
        ]
        # The seed varies slowest, so that an interrupted run has complete seeds.
        for seed, recommender, defence in itertools.product(
            range(suite.seeds), axes.recommenders, axes.defences
        ):
            group = TrialGroup.from_dataset(dataset, split, recommender, defence, seed, axes.settings)
            yield from (TrialSpec(group, *attack) for attack in attacks)


def _select_budgets(
    budgets: list[BudgetSpec], intent: type[Intent], attacker: type[Attacker]
) -> list[BudgetSpec]:
    """Return the `budgets` of the attacker's threat model, or the default budgets if `budgets` is empty.

    If none is of its threat model, return the first, so that a skipped trial reports the mismatch.
    """
    if not budgets:
        is_poisoning = attacker.get_threat_model() == "poisoning"
        defaults = intent.list_default_budgets() if is_poisoning else [DEFAULT_PERTURBATION_BUDGET]
        return list(map(BudgetSpec.parse, defaults))
    return [budget for budget in budgets if budget.threat == attacker.get_threat_model()] or budgets[:1]
