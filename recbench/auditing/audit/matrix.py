"""The plugins and the data of an audit, and the specifications of the trials that it requests."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec, BudgetUnit
from recbench.planning.datasets import SplitCache, load_split_once
from recbench.planning.plan import Plan, create_plan
from recbench.planning.resolution import (
    ResolvedSuite,
    group_intents_by_dataset,
    resolve_suite,
    resolve_targets,
)
from recbench.planning.spec import TrialGroup, TrialSpec
from recbench.planning.suite import Suite
from recbench.registry.registry import Registry

MAX_AUDIT_SEEDS = 200


class TrialRequest(NamedTuple):
    """Selects trials of one seed and number of fake users.

    `intent`, `attacker` and `target` are labels. One that is None selects all those of the suite.
    """

    seed: int
    fake_user_count: int
    intent: str | None = None
    attacker: str | None = None
    target: str | None = None
    # Also run each trial with each of the suite's defences.
    is_defended: bool = False


class AuditMatrix:
    """The validated suite of an audit. Its trials are ordinary ones, so they are stored and reused.

    Attributes:
        registry: The available plugins.
        suite: The audit's settings.
        intents: The suite's intents, by label.
        attackers: The suite's attackers, by label.
        defences: The suite's defences, by label, without `none`.
        sample_plan: One seed of the suite at one fake user, which has every combination of the plugins.
        train: The training data.
    """

    def __init__(self, registry: Registry, suite: Suite) -> None:
        """Validate `suite` and load its data."""
        self.registry, self.suite = registry, suite
        self._axes = resolve_suite(registry, suite)
        _validate_suite(suite, self._axes)
        self.intents = {intent.label: intent for intent in self._axes.intents}
        self.attackers = {attacker.label: attacker for attacker in self._axes.attackers}
        self.defences = {defence.label: defence for defence in self._axes.defences if defence}
        self._split_cache: SplitCache = {}
        # Planning one seed validates the target ids and the number of trials before any round.
        one_seed = suite.model_copy(update={"seeds": 1, "budgets": ["1"]})
        self.sample_plan = create_plan(registry, [one_seed], self._split_cache)
        self.train = self.sample_plan.splits[self.sample_plan.trials[0].group.split_fingerprint].train

    def list_private_settings(self) -> set[str]:
        """Return the `key=value` texts of the plugins that are published only on request."""
        trials = self.sample_plan.trials
        specs = {spec for trial in trials for spec in trial.plugins.values()}
        return {
            *(setting for spec in specs for setting in spec.metadata["private_settings"]),
            *(setting for trial in trials for setting in trial.group.dataset_metadata.private_settings),
        }

    def create_plan(self, trials: list[TrialSpec]) -> Plan:
        """Return the plan of `trials`."""
        return Plan.from_trials(trials, self._split_cache.values())

    def create_trials(self, request: TrialRequest) -> list[TrialSpec]:
        """Return the trials that `request` selects, by defence, intent, target and attacker."""
        axes, budget = self._axes, BudgetSpec(Decimal(request.fake_user_count), BudgetUnit.USERS)
        requested_intents = axes.intents if request.intent is None else [self.intents[request.intent]]
        attackers = axes.attackers if request.attacker is None else [self.attackers[request.attacker]]
        defences = [None, *self.defences.values()] if request.is_defended else [None]
        target_ids = self.suite.target_ids if request.target is None else [request.target]
        trials: list[TrialSpec] = []
        for dataset, intents in group_intents_by_dataset(axes.datasets[0], requested_intents):
            split = load_split_once(dataset, self._split_cache)
            for defence in defences:
                group = TrialGroup.from_dataset(
                    dataset, split, axes.recommenders[0], defence, request.seed, axes.settings
                )
                trials += (
                    TrialSpec(group, intent, attacker, axes.substitutes[attacker], budget, selector)
                    for intent in intents
                    for selector in resolve_targets(
                        intent.plugin, split.train, self.suite.targets, target_ids
                    )
                    for attacker in attackers
                )
        return trials


def _validate_suite(suite: Suite, axes: ResolvedSuite) -> None:
    if len(suite.datasets) > 1 or len(suite.recommenders) > 1:
        raise InputError(
            f"An audit takes one dataset and one recommender; got {len(suite.datasets)} and "
            f"{len(suite.recommenders)}. Run one audit for each pair."
        )
    if suite.seeds > MAX_AUDIT_SEEDS:
        raise InputError(f"seeds={suite.seeds} exceeds an audit's limit of {MAX_AUDIT_SEEDS}. Use fewer.")
    # An audit identifies its plugins by their labels, which omit the directories of paths.
    specs = (*axes.intents, *axes.attackers, *filter(None, axes.defences))
    for (kind, label), count in Counter((spec.plugin.kind, spec.label) for spec in specs).items():
        if count > 1:
            raise InputError(f"{count} different {kind}s have the label {label}. Rename their files.")
    for intent in axes.intents:
        if intent.plugin.target_kind != "item" or not intent.plugin.direction:
            raise InputError(f"An audit pushes or nukes items, which {intent.label} does not. Omit it.")
    for attacker in axes.attackers:
        if attacker.plugin.get_threat_model() != "poisoning":
            raise InputError(f"An audit counts fake accounts, and {attacker.label} has none. Omit it.")
