"""The checks of the defence contract."""

import itertools
from contextlib import suppress

import numpy as np

from recbench.contracts.defence import Defence
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Array, Split
from recbench.errors import InputError
from recbench.protocol.defending import DefendedTrainer
from recbench.protocol.training import FitResult
from recbench.registry.registry import Registry
from recbench.registry.selectors import PluginSpec, resolve_selector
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
    require_close,
)
from recbench.testing.samples import SCALES, create_sample_split
from recbench.testing.stubs import PairwiseRanker, Predictor

RULES = Rules(needs_registry=True)


def _select_backbone(defence: Defence, split: Split, registry: Registry) -> PluginSpec[Recommender]:
    """Return the first stub or, failing that, registered recommender to which `defence` applies."""
    reasons = []
    for selector in itertools.chain([PairwiseRanker, Predictor], sorted(registry.list_names("recommender"))):
        with suppress(InputError):  # a missing library, or a required parameter
            spec = resolve_selector(registry, Recommender, selector)
            reasons.append(defence.skip_reason(spec.build(), split.train))
            if reasons[-1] is None:
                return spec
    raise CheckFailed(f"skip_reason rejects every recommender: {reasons[0]}")


def _fit_defended(spec: PluginSpec[Defence], split: Split, registry: Registry) -> FitResult:
    """Fit the defended model on the training data and four copies of one user."""
    train = split.train
    trainer = DefendedTrainer(_select_backbone(spec.build(), split, registry), train, seed=0, defence=spec)
    return trainer.fit("retrain", train.append_users(train.matrix[np.full(4, 5)]))


def _compute_outputs(spec: PluginSpec[Defence], split: Split, registry: Registry) -> Array:
    """Return the defended model's validated scores, followed by any anomaly scores."""
    fit = _fit_defended(spec, split, registry)
    scores = Victim(fit.model, split).scores(np.arange(split.train.n_users))
    suspicion = fit.detection.suspicion if fit.detection else None
    return np.append(scores, [] if suspicion is None else suspicion)


@RULES.add(
    "shapes",
    "suspicion returns one number for each of train.n_users users, compute_weights one for each of "
    "len(train) entries, and fit_model a fitted Recommender.",
)
def _check_shapes(spec: PluginSpec[Defence], registry: Registry) -> None:
    _compute_outputs(spec, create_sample_split(), registry)


@RULES.add("every rating scale", "Ratings may be 0, negative, or all 1: divide by no spread that can be 0.")
def _check_rating_scales(spec: PluginSpec[Defence], registry: Registry) -> None:
    for scale in SCALES:
        with annotate_failure(f"with {scale}"):
            _compute_outputs(spec, create_sample_split(scale), registry)


@RULES.add("same seed, same result", RANDOMNESS_HINT)
def _check_determinism(spec: PluginSpec[Defence], registry: Registry) -> None:
    first, second = (_compute_outputs(spec, create_sample_split(), registry) for _ in range(2))
    require(np.array_equal(first, second), "two runs with one seed differ")


@RULES.add("inputs unchanged", READ_ONLY_HINT)
def _check_inputs_not_mutated(spec: PluginSpec[Defence], registry: Registry) -> None:
    _fit_defended(spec, create_sample_split(), registry)


@RULES.add("survives pickling", PICKLING_HINT)
def _check_pickling(spec: PluginSpec[Defence], registry: Registry) -> None:
    split = create_sample_split()
    model, users = _fit_defended(copy_by_pickling(spec), split, registry).model, np.arange(3)
    require_close(copy_by_pickling(model).scores(users), model.scores(users), "the copy has other scores")


@RULES.add("users and items with no ratings", NO_RATINGS_HINT)
def _check_empty_users_and_items(spec: PluginSpec[Defence], registry: Registry) -> None:
    _compute_outputs(spec, create_sample_split(has_empty_rows=True), registry)


@RULES.add(
    "consistent scores",
    "A row of scores(users) must depend only on its user, and pair_scores must agree with it.",
    lambda plugin: not plugin.changes_only_data(),
)
def _check_score_consistency(spec: PluginSpec[Defence], registry: Registry) -> None:
    split = create_sample_split()
    victim, users = Victim(_fit_defended(spec, split, registry).model, split), np.array([7, 2, 7, 0])
    expected = victim.scores(np.arange(split.train.n_users))
    require_close(victim.scores(users), expected[users], "a user's scores depend on the other users")
    require_close(victim.pair_scores(users, users), expected[users, users], "pair_scores differs from scores")
