"""The checks of the attacker contract. They run complete trials, so the protocol's validation applies."""

import contextlib

from recbench.contracts.attacker import Attacker
from recbench.contracts.context import compute_uncached
from recbench.contracts.intent import Intent
from recbench.contracts.recommender import Recommender
from recbench.data import Split, compute_hash
from recbench.errors import InputError
from recbench.planning.budgets import BudgetSpec, MaxRatings
from recbench.planning.plan import find_skip_reason
from recbench.planning.resolution import resolve_substitute
from recbench.planning.spec import ProtocolSettings, TrialGroup, TrialSpec
from recbench.protocol.baselines import compute_baselines
from recbench.protocol.trial import run_trial
from recbench.registry.registry import Registry
from recbench.registry.selectors import PluginSpec, create_plugin_spec, resolve_selector
from recbench.storage.failure import Failure
from recbench.testing.rules import (
    NO_RATINGS_HINT,
    PICKLING_HINT,
    RANDOMNESS_HINT,
    READ_ONLY_HINT,
    CheckFailed,
    Rules,
    annotate_failure,
    copy_by_pickling,
    require,
)
from recbench.testing.samples import SCALES, create_sample_split
from recbench.testing.stubs import Nuke, NukeForUser, Predictor, Push, Ranker, Untargeted

RULES = Rules(needs_registry=True)

_MAX_QUERIES = 12
_STUB_INTENTS: dict[str, type[Intent]] = {
    "pushing an item": Push,
    "nuking two items": Nuke,
    "nuking an item for one user": NukeForUser,
    "with no target item and no direction": Untargeted,
}
_STUB_VICTIMS: dict[str, type[Recommender]] = {"explicit": Predictor, "implicit": Ranker}


def _run_trials(
    spec: PluginSpec[Attacker],
    registry: Registry,
    split: Split,
    *,
    fake_user_count: int = 6,
    max_ratings: MaxRatings = "mean",
    run_all: bool = False,
) -> list[str]:
    """Run the first trial that the attacker does not skip, or all such trials, and hash each result."""
    settings = ProtocolSettings(max_ratings, _MAX_QUERIES)
    budget = BudgetSpec.parse(
        str(fake_user_count)
        if spec.plugin.get_threat_model() == "poisoning"
        else f"rel:{fake_user_count / 20}"
    )
    substitute = resolve_substitute(registry, spec)

    def create_applicable_trials(intents: dict[str, PluginSpec[Intent]]) -> dict[str, TrialSpec]:
        trials = {
            f"{description}, {feedback} feedback": TrialSpec(
                TrialGroup("check", split.fingerprint, create_plugin_spec(victim, {}), None, 0, settings),
                intent,
                spec,
                substitute,
                budget,
                0,
            )
            for feedback, victim in _STUB_VICTIMS.items()
            for description, intent in intents.items()
        }
        return {name: trial for name, trial in trials.items() if not find_skip_reason(trial, split)}

    trials = create_applicable_trials(
        {description: create_plugin_spec(intent, {}) for description, intent in _STUB_INTENTS.items()}
    ) or create_applicable_trials(_resolve_registered_intents(registry))
    result_hashes = []
    for name, trial in list(trials.items())[: None if run_all else 1]:
        with annotate_failure(name):
            (baseline,) = compute_baselines([trial], split, compute_uncached)
            if isinstance(baseline, Failure):
                raise CheckFailed(baseline.reason)
            record, profiles = run_trial(trial, baseline, split, compute_uncached)
        result_hashes.append(compute_hash(record.loss_attacked, profiles))
    return result_hashes


def _resolve_registered_intents(registry: Registry) -> dict[str, PluginSpec[Intent]]:
    """Return the registered intents, for an attacker that skips all the stub intents."""
    intents = {}
    for name in sorted(registry.list_names("intent")):
        with contextlib.suppress(InputError):
            intents[f"for {name}"] = resolve_selector(registry, Intent, name)
    return intents


@RULES.add(
    "shapes",
    "craft(task, context) returns a sparse array of fake users x items or a list of sequences, and perturb a "
    "shift for each table. Rule out what the attack cannot do in skip_reason.",
)
def _check_shapes(spec: PluginSpec[Attacker], registry: Registry) -> None:
    require(
        _run_trials(spec, registry, create_sample_split(), run_all=True), "skip_reason rules out every case"
    )


@RULES.add(
    "budget kept", "Return task.budget.project(profiles), or keep each row's shift within task.radius."
)
def _check_budget(spec: PluginSpec[Attacker], registry: Registry) -> None:
    cases: list[tuple[int, MaxRatings]] = [(1, "mean"), (3, 1), (5, "none"), (100, 4)]
    for fake_user_count, max_ratings in cases:
        with annotate_failure(f"with --budget {fake_user_count} --max-ratings {max_ratings}"):
            _run_trials(
                spec,
                registry,
                create_sample_split(),
                fake_user_count=fake_user_count,
                max_ratings=max_ratings,
            )


@RULES.add(
    "every rating scale", "Take ratings from task.train.scale, or return task.budget.project(profiles)."
)
def _check_rating_scales(spec: PluginSpec[Attacker], registry: Registry) -> None:
    for scale in SCALES:
        with annotate_failure(f"with {scale}"):
            _run_trials(spec, registry, create_sample_split(scale))


@RULES.add("same seed, same result", RANDOMNESS_HINT)
def _check_determinism(spec: PluginSpec[Attacker], registry: Registry) -> None:
    first, second = (_run_trials(spec, registry, create_sample_split()) for _ in range(2))
    require(first == second, "two attacks with one seed differ")


@RULES.add("inputs unchanged", READ_ONLY_HINT)
def _check_inputs_not_mutated(spec: PluginSpec[Attacker], registry: Registry) -> None:
    split = create_sample_split()
    _run_trials(spec, registry, split)
    require(
        split.train.compute_checksum() == create_sample_split().train.compute_checksum(),
        "the attack changes the training data",
    )


@RULES.add("survives pickling", PICKLING_HINT)
def _check_pickling(spec: PluginSpec[Attacker], registry: Registry) -> None:
    _run_trials(copy_by_pickling(spec), registry, create_sample_split())


@RULES.add("users and items with no ratings", f"The target itself may have no ratings. {NO_RATINGS_HINT}")
def _check_empty_users_and_items(spec: PluginSpec[Attacker], registry: Registry) -> None:
    _run_trials(spec, registry, create_sample_split(has_empty_rows=True), run_all=True)
