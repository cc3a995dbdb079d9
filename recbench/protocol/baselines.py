"""The steps that a group's trials share: the clean model, the targets and the control."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from recbench.contracts.attacker import Threat
from recbench.contracts.context import ComputationCache
from recbench.contracts.intent import Intent, Target
from recbench.contracts.recommender import Recommender
from recbench.contracts.victim import Victim
from recbench.data import Split, compute_hash
from recbench.planning.spec import ExplicitTarget, TargetSelector, TrialGroup, TrialSpec
from recbench.protocol.defending import DefendedTrainer
from recbench.protocol.diagnostics import (
    MIN_DIAGNOSTIC_USERS,
    measure_band,
    measure_covered_share,
    measure_usefulness,
    reads_rating_values,
)
from recbench.protocol.intent_evaluation import IntentResult, evaluate_intent
from recbench.protocol.sampling import sample_evaluated_users
from recbench.protocol.training import ModelTrainer
from recbench.registry.selectors import PluginSpec
from recbench.storage.failure import Failure
from recbench.storage.record import IntentTraits


@dataclass(frozen=True)
class Baseline:
    """A target, and the results without an attack that an attack on it is compared with."""

    target: Target
    clean: IntentResult
    control: IntentResult
    # The accuracy metrics of the models `clean`, `control` and, with a defence, `undefended`.
    accuracy: dict[str, dict[str, float]]
    # The metrics of `diagnostics.py`, for the clean model.
    diagnostics: dict[str, float]
    intent_traits: IntentTraits
    # The number of real users that the defence removed before the control was trained.
    control_removed_count: int


def create_trainer(group: TrialGroup, split: Split, cache: ComputationCache) -> ModelTrainer:
    """Create the trainer for the group's recommender, defence, seed and device."""
    arguments = group.recommender, split.train, group.seed, group.settings.device, cache
    return DefendedTrainer(*arguments, defence=group.defence) if group.defence else ModelTrainer(*arguments)


def compute_baselines(
    trials: list[TrialSpec], split: Split, cache: ComputationCache
) -> list[Baseline | Failure]:
    """Fit the clean model and the control of one group, and evaluate both on each trial's target.

    Returns:
        An entry for each of `trials`. It is a Failure if the trial's intent raised or has too few targets.
    """
    group = trials[0].group
    trainer = create_trainer(group, split, cache)
    clean_model = _fit_clean_model(trials, trainer)
    sampled_split = sample_evaluated_users(group, split)
    clean = Victim(clean_model, sampled_split)
    diagnosed = _widen_sample(clean, clean_model, group, split)
    references, diagnosed_undefended = {"clean": clean}, None
    if group.defence:
        undefended_model = trainer.undefended.get_clean_model()
        undefended = references["undefended"] = Victim(undefended_model, sampled_split)
        diagnosed_undefended = _widen_sample(undefended, undefended_model, group, split)
    model_diagnostics = {}
    controls = {"perturbation": (clean, 0)}
    if any(trial.threat == "poisoning" for trial in trials):
        fit = trainer.retrain(split.train, is_warm_start=group.settings.retrain == "warm")
        removed_count = len(fit.detection.removed_users) if fit.detection else 0
        controls["poisoning"] = Victim(fit.model, sampled_split), removed_count
        # Attackers rely on the declared feedback. Testing it takes a fit, so only the first seed does.
        if (
            group.seed == 0
            and group.recommender.plugin.feedback == "explicit"
            and np.ptp(split.train.ratings)
        ):
            reads_ratings = reads_rating_values(references.get("undefended", clean), trainer.undefended)
            model_diagnostics["reads_ratings"] = float(reads_ratings)
    # Computed lazily: on large data, the first intent evaluation ranks the test set in the same pass.
    get_accuracy = functools.cache(Victim.accuracy)
    get_usefulness = functools.cache(functools.partial(measure_usefulness, diagnosed))
    band_metrics: dict[str, dict[str, float]] = {}

    def compute_baseline(
        intent_spec: PluginSpec[Intent], selector: TargetSelector, threat: Threat
    ) -> Baseline | Failure:
        intent = intent_spec.build()
        if group.defence and (
            reason := _find_defended_skip_reason(clean_model, group, intent, threat, split)
        ):
            return Failure("skipped", f"with {group.defence.label}, {reason}")
        if isinstance(selector, ExplicitTarget):
            target = intent.target_for(clean, np.array(selector.indices))
        else:
            # One stream for all intents, so that those with the same candidates draw the same targets.
            rng = trainer.create_rng("targets", "targets")
            targets = list(itertools.islice(intent.targets(clean, rng), selector + 1))
            if len(targets) <= selector:
                return Failure("skipped", f"{intent_spec.label} has only {len(targets)} targets in this data")
            target = targets[selector]
        control, removed_count = controls[threat]
        clean_result = evaluate_intent(intent, clean, target)
        control_result = evaluate_intent(intent, control, target, clean_result.metrics)
        accuracy = {
            name: get_accuracy(victim) for name, victim in (references | {"control": control}).items()
        }
        traits = _describe_intent(intent, clean_model)
        diagnostics = model_diagnostics | get_usefulness(clean.predicts_ratings and not traits.judges_ranks)
        band, cutoff = intent.get_target_band(split.train, target), intent.get_cutoff()
        if cutoff and traits.effect_is_share:
            diagnostics["covered_share"] = measure_covered_share(clean, cutoff)
        if band is not None and cutoff:
            if (key := compute_hash(band, cutoff)) not in band_metrics:
                band_metrics[key] = measure_band(diagnosed, band, cutoff)
                if diagnosed_undefended and "band_recall" in band_metrics[key]:
                    undefended_metrics = measure_band(diagnosed_undefended, band, cutoff)
                    band_metrics[key]["undefended_band_recall"] = undefended_metrics["band_recall"]
            diagnostics |= band_metrics[key]
        return Baseline(target, clean_result, control_result, accuracy, diagnostics, traits, removed_count)

    keys = [(trial.intent, trial.target_selector, trial.threat) for trial in trials]
    baselines = {key: Failure.capture(compute_baseline, *key) for key in dict.fromkeys(keys)}
    return [baselines[key] for key in keys]


def _widen_sample(victim: Victim, model: Recommender, group: TrialGroup, split: Split) -> Victim:
    """Return `victim`, or an evaluator of its `model` on enough users for the diagnostics."""
    if len(victim.users) >= min(MIN_DIAGNOSTIC_USERS, split.train.n_users):
        return victim
    return Victim(model, sample_evaluated_users(group, split, min_count=MIN_DIAGNOSTIC_USERS))


def _find_defended_skip_reason(
    model: Recommender, group: TrialGroup, intent: Intent, threat: Threat, split: Split
) -> str | None:
    """Repeat the planner's checks on the defended `model`, which may lack capabilities of the recommender."""
    if threat == "perturbation" and "embeddings" not in model.capabilities():
        return f"{model.name} has no embeddings to perturb"
    if intent.judges_ranks(model) != intent.judges_ranks(group.recommender.build()):
        return f"{intent.name} would use another metric; keep predicts_ratings, as recbench.ModelWrapper does"
    return intent.skip_reason(model, split)


def _describe_intent(intent: Intent, model: Recommender) -> IntentTraits:
    return IntentTraits(
        effect_name=intent.describe_effect(),
        effect_is_share=intent.has_share_loss(),
        effect_is_relative=intent.has_relative_goal(),
        goal=intent.describe_goal(),
        judges_ranks=intent.judges_ranks(model),
        degrades_accuracy=intent.degrades_accuracy,
    )


def _fit_clean_model(trials: list[TrialSpec], trainer: ModelTrainer) -> Recommender:
    """Cache the model only if a trial will use it, so that most models are never pickled."""
    is_warm = trials[0].group.settings.retrain == "warm"
    if is_warm or any(trial.has_oracle or trial.threat == "perturbation" for trial in trials):
        return trainer.get_clean_model()
    return trainer.fit("clean", trainer.clean_train).model
