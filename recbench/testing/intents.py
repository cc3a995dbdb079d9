"""The checks of the intent contract."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from recbench.contracts.context import Context
from recbench.contracts.intent import Intent, Target
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Array, Split, compute_hash, create_rng
from recbench.planning.budgets import BudgetSpec
from recbench.protocol.intent_evaluation import evaluate_intent
from recbench.registry.selectors import PluginSpec
from recbench.testing.rules import (
    NO_RATINGS_HINT,
    PICKLING_HINT,
    READ_ONLY_HINT,
    Rules,
    copy_by_pickling,
    require,
)
from recbench.testing.samples import ITEM_COUNT, USER_COUNT, create_sample_split
from recbench.testing.stubs import Predictor, Ranker

RULES = Rules()

_DEFAULT_TARGET_COUNT = 5


def _fit_victims(intent: Intent, split: Split) -> list[Victim]:
    models = [model for model in (Predictor(), Ranker()) if not intent.skip_reason(model, split)]
    require(models, "skip_reason rules out both a rating predictor and a ranker on the data of the checks")
    for model in models:
        model.fit(split.train, Context(split.train))
    return [Victim(model, split) for model in models]


def _draw_targets(intent: Intent, victim: Victim) -> list[Target]:
    return list(
        islice(intent.targets(victim, create_rng("targets")), intent.max_targets or _DEFAULT_TARGET_COUNT)
    )


def _generate_cases(spec: PluginSpec[Intent], split: Split) -> Iterator[tuple[Intent, Victim, Target]]:
    intent = spec.build()
    for victim in _fit_victims(intent, split):
        yield from ((intent, victim, target) for target in _draw_targets(intent, victim))


def _hash_results(spec: PluginSpec[Intent], split: Split) -> str:
    return compute_hash(
        [
            (target.label, evaluate_intent(intent, victim, target))
            for intent, victim, target in _generate_cases(spec, split)
        ]
    )


@RULES.add(
    "shapes", "targets(clean, rng) yields distinct recbench.Target objects that hold indices, not ids."
)
def _check_shapes(spec: PluginSpec[Intent]) -> None:
    intent = spec.build()
    for budget in intent.list_default_budgets():
        BudgetSpec.parse(budget)
    for victim in _fit_victims(intent, create_sample_split()):
        targets = _draw_targets(intent, victim)
        require(targets and all(isinstance(target, Target) for target in targets), "it yields no Target")
        require(all(isinstance(target.label, str) for target in targets), "a label is not a str")
        require(len({target.label for target in targets}) == len(targets), "two targets have one label")
        for target in targets:
            is_in_range = set(target.items) <= set(range(ITEM_COUNT)) and set(target.users) <= set(
                range(USER_COUNT)
            )
            require(is_in_range, f"the target {target.label} has an index outside the data")


@RULES.add("finite loss", "measure returns named numbers, and loss a finite number from them.")
def _check_finite_loss(spec: PluginSpec[Intent]) -> None:
    _hash_results(spec, create_sample_split())


@RULES.add(
    "no success without a change",
    "success(current_metrics, clean_metrics) must be false if both are equal.",
)
def _check_clean_model_is_no_success(spec: PluginSpec[Intent]) -> None:
    for intent, victim, target in _generate_cases(spec, create_sample_split()):
        require(
            not evaluate_intent(intent, victim, target).success,
            f"the clean model already counts as a success for {target.label}",
        )


@RULES.add(
    "the loss follows the direction",
    "A lower loss must be better for the attacker. Negate it, or correct direction.",
    lambda plugin: plugin.direction is not None,
)
def _check_loss_direction(spec: PluginSpec[Intent]) -> None:
    for intent, victim, target in _generate_cases(spec, create_sample_split()):
        clean = evaluate_intent(intent, victim, target).metrics
        favourable, unfavourable = (
            evaluate_intent(
                intent,
                _shift_target_scores(victim, target, shift if intent.direction == "push" else -shift),
                target,
                clean,
            )
            for shift in (100, -100)
        )
        problem = f"to {intent.direction} {target.label} raises the loss, and the opposite lowers it"
        require(favourable.loss <= unfavourable.loss, problem)


@RULES.add("same seed, same result", "Draw all randomness from the rng argument of targets.")
def _check_determinism(spec: PluginSpec[Intent]) -> None:
    require(
        _hash_results(spec, create_sample_split()) == _hash_results(spec, create_sample_split()),
        "two runs with one seed differ",
    )


@RULES.add("inputs unchanged", READ_ONLY_HINT)
def _check_inputs_not_mutated(spec: PluginSpec[Intent]) -> None:
    split = create_sample_split()
    _hash_results(spec, split)
    require(
        split.train.compute_checksum() == create_sample_split().train.compute_checksum(),
        "the intent changes the training data",
    )


@RULES.add(
    "survives pickling",
    f"A new instance does the measuring, so put what it needs in the target's details. {PICKLING_HINT}",
)
def _check_pickling(spec: PluginSpec[Intent]) -> None:
    for intent, victim, target in _generate_cases(spec, create_sample_split()):
        unpickled_result = evaluate_intent(copy_by_pickling(spec).build(), victim, copy_by_pickling(target))
        require(
            compute_hash(unpickled_result) == compute_hash(evaluate_intent(intent, victim, target)),
            "a pickled target gives a different result",
        )


@RULES.add("users and items with no ratings", NO_RATINGS_HINT)
def _check_empty_users_and_items(spec: PluginSpec[Intent]) -> None:
    _hash_results(spec, create_sample_split(has_empty_rows=True))


@RULES.add(
    "named targets",
    "target_for(clean, indices) returns the Target of those items or users, as target_kind says.",
    lambda plugin: plugin.target_kind is not None,
)
def _check_explicit_targets(spec: PluginSpec[Intent]) -> None:
    intent = spec.build()
    for victim in _fit_victims(intent, create_sample_split()):
        target = intent.target_for(victim, np.array([3]))
        require(
            3 in (target.items if intent.target_kind == "item" else target.users),
            "target_for([3]) returns a target without index 3",
        )
        evaluate_intent(intent, victim, target)


def _shift_target_scores(victim: Victim, target: Target, shift: float) -> Victim:
    """Return `victim` with `shift` added to the scores of the target items."""

    class ShiftedRecommender(Recommender):
        name = "shifted"
        predicts_ratings = victim.predicts_ratings

        def scores(self, users: Array) -> Array:
            scores = victim.scores(users)
            scores[:, target.items] += shift
            return scores

    return Victim(ShiftedRecommender(), victim.split)
