"""Resolving a suite's selectors and target ids into the parts of a `TrialSpec`."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from recbench.contracts.attacker import Attacker
from recbench.contracts.dataset import Dataset
from recbench.contracts.defence import Defence
from recbench.contracts.intent import Intent
from recbench.contracts.plugin import Plugin
from recbench.contracts.recommender import Recommender
from recbench.data import Interactions
from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec
from recbench.planning.spec import ExplicitTarget, ProtocolSettings, TargetSelector
from recbench.planning.suite import Suite
from recbench.registry.datasets import resolve_dataset
from recbench.registry.registry import Registry
from recbench.registry.selectors import PluginSpec, Selector, resolve_selector

DEFAULT_TARGET_SHARE = 0.1


@dataclass(frozen=True)
class ResolvedSuite:
    """A suite's axes as plugin and budget specs."""

    datasets: list[PluginSpec[Dataset]]
    recommenders: list[PluginSpec[Recommender]]
    attackers: list[PluginSpec[Attacker]]
    # The substitute of each attacker, or None.
    substitutes: dict[PluginSpec[Attacker], PluginSpec[Recommender] | None]
    intents: list[PluginSpec[Intent]]
    # None means no defence.
    defences: list[PluginSpec[Defence] | None]
    budgets: list[BudgetSpec]
    settings: ProtocolSettings


def resolve_suite(registry: Registry, suite: Suite) -> ResolvedSuite:
    """Resolve the suite's selectors and budgets, and drop duplicates. No data is loaded.

    Raises:
        InputError: A selector or budget is invalid, or an untrusted selector would run a program.
    """
    datasets = [resolve_dataset(registry, selector, suite.columns) for selector in suite.datasets]
    recommenders = _resolve_distinct(registry, Recommender, suite.recommenders)
    attackers = _resolve_distinct(registry, Attacker, suite.attackers)
    intents = _resolve_distinct(registry, Intent, suite.intents)
    defences: list[PluginSpec[Defence] | None] = []
    if not suite.defences or "none" in suite.defences:
        defences.append(None)
    defences += _resolve_distinct(registry, Defence, (name for name in suite.defences if name != "none"))
    substitutes = {attacker: resolve_substitute(registry, attacker) for attacker in attackers}
    suite.check_program_permission(
        datasets=datasets,
        recommenders=recommenders,
        attackers=[*attackers, *substitutes.values()],
        intents=intents,
        defences=defences,
    )
    budgets = list(dict.fromkeys(map(BudgetSpec.parse, suite.budgets)))
    settings = ProtocolSettings(
        suite.max_ratings, suite.queries, suite.retrain, suite.device, suite.observed_share, suite.eval_users
    )
    return ResolvedSuite(datasets, recommenders, attackers, substitutes, intents, defences, budgets, settings)


def resolve_substitute(registry: Registry, attacker: PluginSpec[Attacker]) -> PluginSpec[Recommender] | None:
    """Return the recommender that `attacker` queries instead of the victim, if it declares one."""
    selector = attacker.build().substitute()
    return None if selector is None else resolve_selector(registry, Recommender, selector)


def group_intents_by_dataset(
    dataset: PluginSpec[Dataset], intents: list[PluginSpec[Intent]]
) -> list[tuple[PluginSpec[Dataset], list[PluginSpec[Intent]]]]:
    """Pair `intents` with `dataset`, or with a variant that has a target set if they need one."""
    has_target_set = bool(dataset.parameters["target_share"])
    supported = [intent for intent in intents if has_target_set or not intent.plugin.needs_target_set]
    pairs = [(dataset, supported)] if supported else []
    if unsupported := [intent for intent in intents if intent not in supported]:
        pairs.append((dataset.with_parameter("target_share", DEFAULT_TARGET_SHARE), unsupported))
    return pairs


def resolve_targets(
    intent: type[Intent], train: Interactions, target_count: int, target_ids: Sequence[str]
) -> list[TargetSelector]:
    """Return the selectors of `target_ids`, or of `target_count` drawn targets if no ids apply.

    In an entry of `target_ids`, a comma separates targets and a plus joins the ids of one target.
    """
    if not target_ids or intent.target_kind is None:
        return list(range(min(target_count, intent.max_targets or target_count)))
    index_by_id = train.item_index if intent.target_kind == "item" else train.user_index

    def split_unless_id(text: str, separator: str) -> list[str]:
        return [text] if text in index_by_id else [part.strip() for part in text.split(separator)]

    targets = (
        resolve_explicit_target(intent, train, split_unless_id(target_text, "+"))
        for entry in target_ids
        for target_text in split_unless_id(entry, ",")
    )
    return list(dict.fromkeys(targets))


def resolve_explicit_target(intent: type[Intent], train: Interactions, ids: list[str]) -> ExplicitTarget:
    """Return the target that consists of `ids`. Raise InputError if one is not in `train`."""
    kind = intent.target_kind
    index_by_id = train.item_index if kind == "item" else train.user_index
    if missing_ids := [target_id for target_id in ids if target_id not in index_by_id]:
        examples = ", ".join(map(repr, itertools.islice(index_by_id, 3)))
        raise InputError(
            f"{intent.name} targets {kind}s, and the data has no {kind} {missing_ids[0]!r}. "
            f"Its ids look like {examples}."
        )
    sorted_ids = tuple(sorted(set(ids), key=index_by_id.__getitem__))
    return ExplicitTarget(tuple(index_by_id[target_id] for target_id in sorted_ids), sorted_ids)


def _resolve_distinct[P: Plugin](
    registry: Registry, kind: type[P], selectors: Iterable[Selector]
) -> list[PluginSpec[P]]:
    specs: dict[str, PluginSpec[P]] = {}
    for selector in selectors:
        spec = resolve_selector(registry, kind, selector)
        if specs.setdefault(spec.identity, spec).code_hash != spec.code_hash:
            raise InputError(f"Two different {kind.kind}s are named {spec.label}. Rename one of them.")
    return list(specs.values())
