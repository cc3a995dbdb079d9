"""Step 3 of a poisoning trial: the attacker crafts fake users."""

from dataclasses import dataclass, replace
from functools import partial

import cloudpickle
import numpy as np

from recbench.contracts.attacker import Oracle, Task
from recbench.contracts.intent import Target
from recbench.data import FakeProfiles, Interactions, Split, compute_hash
from recbench.planning.spec import TrialSpec
from recbench.protocol.attack_log import AttackLog, call_attacker, create_attack_inputs
from recbench.protocol.oracle import OracleReport, RetrainingOracle
from recbench.protocol.sampling import sample_evaluated_users
from recbench.protocol.training import ModelTrainer
from recbench.storage.profiles import MAX_PUBLISHED_RATINGS, encode_profiles, resembles_real_profile


@dataclass(frozen=True)
class PoisoningAttack:
    """The validated fake users of one attack."""

    profiles: FakeProfiles
    # The profiles as text for the record, or None if they must not be published.
    encoded_profiles: str | None
    log: AttackLog
    oracle_report: OracleReport


def get_or_craft_profiles(
    trial: TrialSpec, target: Target, split: Split, trainer: ModelTrainer
) -> PoisoningAttack:
    """Call `craft_profiles`, through the trainer's cache if the attacker declares `caches_profiles`."""
    craft = partial(craft_profiles, trial, target, split, trainer)
    if not trial.attacker.plugin.caches_profiles:
        return craft()
    return trainer.cache(_compute_cache_key(trial, target), craft)


def craft_profiles(trial: TrialSpec, target: Target, split: Split, trainer: ModelTrainer) -> PoisoningAttack:
    """Run the attacker. Raise ProtocolError if its profiles exceed the budget."""
    group, train = trial.group, split.train
    attacker = trial.attacker.build()
    budget = trial.budget.to_poisoning_budget(train, group.settings.max_ratings)
    observed, context = create_attack_inputs(trial, target, trainer)
    oracle = None
    if trial.has_oracle:
        oracle_trainer = replace(trainer, recommender=trial.substitute or group.recommender)
        # The attacker trains a substitute itself, and so only on the data that it observes.
        oracle_split = replace(split, train=observed) if trial.substitute else split
        oracle = RetrainingOracle(group, oracle_trainer, oracle_split, trial.intent.build(), target, budget)
    task = create_poisoning_task(trial, target, trainer, observed, oracle)

    crafted, log = call_attacker(partial(attacker.craft, task, context), attacker.name, observed, context)
    profiles = budget.validate_profiles(crafted)

    # An attack on one user is optimised on that user's ratings, so its profiles can reveal them.
    targets_private_users = len(target.users) > 0 and group.user_id_salt is not None
    is_publishable = (
        attacker.allows_publishing_profiles()
        and profiles.matrix.nnz <= MAX_PUBLISHED_RATINGS
        and not targets_private_users
        and not resembles_real_profile(profiles.matrix, train)
    )
    report = (
        oracle.create_report(profiles, sample_evaluated_users(group, split)) if oracle else OracleReport()
    )
    if trial.substitute:
        # An intent's metrics may be relative to the victim's clean scores, and so invalid for a substitute.
        report = replace(report, trajectory=[])
    return PoisoningAttack(profiles, encode_profiles(profiles) if is_publishable else None, log, report)


def create_poisoning_task(
    trial: TrialSpec, target: Target, trainer: ModelTrainer, observed: Interactions, oracle: Oracle | None
) -> Task:
    """Create the attacker's `Task`. `target.details` is removed, and the model is a copy."""
    intent = trial.intent.build()
    return Task(
        observed,
        replace(target, details={}),
        intent.direction,
        trial.budget.to_poisoning_budget(trainer.clean_train, trial.group.settings.max_ratings),
        trial.group.recommender.plugin.feedback,
        oracle,
        trainer.get_clean_model() if trial.attacker.plugin.knowledge == "white-box" else None,
        intent.get_cutoff(),
        trial.group.defence.build() if trial.group.defence and trial.knows_defence else None,
        (trial.substitute or trial.group.recommender).build() if trial.has_oracle else None,
    )


def _compute_cache_key(trial: TrialSpec, target: Target) -> str:
    """Hash the inputs of `craft_profiles`.

    Of a victim that the attacker can neither query nor read, only the feedback type is an input. The defence
    is one only if the attacker knows it.
    """
    group, victim = trial.group, trial.group.recommender
    accesses_victim = trial.attacker.plugin.knowledge == "white-box" or (
        trial.has_oracle and not trial.substitute
    )
    defence = group.defence if trial.knows_defence else None
    plugins = trial.attacker, trial.intent, trial.substitute, defence
    # The oracle's losses depend on `target.details`, which can hold the victim's clean scores.
    details = np.frombuffer(cloudpickle.dumps(target.details), np.uint8) if trial.has_oracle else None
    return compute_hash(
        "attack",
        group.split_fingerprint,
        group.user_id_salt,
        group.seed,
        [(spec.version, spec.code_hash) for spec in plugins if spec],
        (victim.version, victim.code_hash) if accesses_victim else victim.plugin.feedback,
        target.label,
        target.items,
        target.users,
        details,
        str(trial.budget),
        vars(replace(group.settings, retrain="fresh")),
    )
