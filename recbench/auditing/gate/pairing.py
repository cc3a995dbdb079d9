"""Pairs the trials of the baseline and the candidate, and reports those that have no counterpart."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from recbench.analysis.completeness import (
    RequiredTrials,
    choose_target_column,
    find_skipped_attackers,
    select_common_trials,
)
from recbench.analysis.outcomes import Outcomes
from recbench.analysis.results import get_plugin_name
from recbench.analysis.trials import find_label_indices, list_trial_keys, select_finished
from recbench.auditing.gate.decision import PairedEffects
from recbench.auditing.gate.rows import Caveat
from recbench.data import Array
from recbench.metrics.intervals import compute_seed_means

SETTING_COLUMNS = ["dataset", "intent", "budget", "protocol"]

# What two labels with the same plugin name can differ in.
_VERSION_DIFFERENCES = {
    "dataset": "the data or its split",
    "intent": "parameters or revision",
    "attacker": "parameters, revision or --queries",
}


@dataclass(frozen=True)
class PairedTrials:
    """The trials of both models at one dataset, intent, budget and protocol.

    Attributes:
        trials: All trials, with any status.
        attackers: The attacks that can be compared, in the order of `effects`.
        effects: None if no trial finished on both models.
        pair_count: The number of trials that finished on both.
        caveats: What is missing on either side.
        successes: The success rates in place of the net effects. None if `effects` is.
    """

    trials: pd.DataFrame
    attackers: list[str]
    effects: PairedEffects | None
    pair_count: int
    caveats: list[Caveat]
    successes: PairedEffects | None = None

    @classmethod
    def from_trials(cls, trials: pd.DataFrame) -> Self:
        """Pair one setting's `trials` by attacker, seed and target, or its draw if the model chooses it."""
        columns = ["attacker", "seed", choose_target_column(trials)]
        baseline, candidate = split_sides(trials)
        caveats = []
        # An attack that applies only to the candidate, such as one on its defence, still counts against it.
        skipped_attackers = find_skipped_attackers(baseline) if len(select_finished(baseline)) else set()
        exclusive = select_finished(candidate[candidate["attacker"].isin(skipped_attackers)])
        if exclusive_attackers := sorted(set(exclusive["attacker"])):
            baseline = baseline[~baseline["attacker"].isin(exclusive_attackers)]
            candidate = candidate.drop(index=exclusive.index)
            message = "The baseline skips {}, so the baseline's worst attack is the reference for it."
            caveats += [Caveat(message.format(name), False) for name in exclusive_attackers]
        required = RequiredTrials.from_rows([baseline, candidate], columns)
        caveats += _describe_gaps("baseline", baseline, required)
        caveats += _describe_gaps("candidate", candidate, required)
        baseline, candidate = select_common_trials(
            select_finished(baseline), select_finished(candidate), columns
        )
        if baseline.empty:
            return cls(trials, [], None, 0, caveats)
        if (baseline["target"].to_numpy() != candidate["target"].to_numpy()).any():
            caveats.append(
                Caveat("The targets depend on the model, so trials are paired by their draw.", False)
            )
        seeds = np.unique(trials["seed"].to_numpy(int))
        finished = pd.concat([baseline, candidate, exclusive], ignore_index=True)
        effects, successes = zip(
            *(_tabulate_seed_means(side, seeds) for side in split_sides(finished)), strict=True
        )
        # The exclusive attacks come last, so that they are not named as the baseline's worst.
        attackers = list(effects[0] | effects[1])
        paired_effects, paired_successes = (
            _pair_seed_means(attackers, *means) for means in (effects, successes)
        )
        return cls(trials, attackers, paired_effects, len(baseline), caveats, paired_successes)


def split_sides(trials: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the baseline's and the candidate's rows of `trials`."""
    is_baseline = trials["side"].to_numpy() == "baseline"
    return trials[is_baseline], trials[~is_baseline]


def drop_inapplicable_trials(trials: pd.DataFrame) -> tuple[pd.DataFrame, list[Caveat]]:
    """Return `trials` without those that both models skip, and a caveat that names them."""
    skipped = trials[trials["status"].to_numpy() == "skipped"]
    baseline, candidate = split_sides(skipped)
    columns = [*SETTING_COLUMNS, "attacker", "seed", "slot"]
    common_keys = set(list_trial_keys(baseline, columns)) & set(list_trial_keys(candidate, columns))
    if not common_keys:
        return trials, []
    dropped = skipped.loc[[key in common_keys for key in list_trial_keys(skipped, columns)]]
    names = sorted(
        {f"{attacker} on {intent}" for attacker, intent in list_trial_keys(dropped, ["attacker", "intent"])}
    )
    message = f"Both models skip {len(common_keys):,} trials, which are left out: {', '.join(names)}."
    return trials.drop(index=dropped.index), [Caveat(message, False)]


def describe_matrix_differences(trials: pd.DataFrame) -> list[str]:
    """Return a sentence for each of the dataset, intent, budget, protocol and attacker that differs."""
    sides, sentences = split_sides(trials), []
    for column in (*SETTING_COLUMNS, "attacker"):
        baseline_labels, candidate_labels = (set(side[column]) for side in sides)
        exclusive_labels = {
            "baseline": baseline_labels - candidate_labels,
            "candidate": candidate_labels - baseline_labels,
        }
        clauses = [
            f"only the {side} has {' and '.join(f"'{label}'" for label in sorted(labels))}"
            for side, labels in exclusive_labels.items()
            if labels
        ]
        baseline_names, candidate_names = (
            set(map(get_plugin_name, labels)) for labels in exclusive_labels.values()
        )
        has_versions = column in _VERSION_DIFFERENCES and baseline_names & candidate_names
        if clauses:
            cause = f", in {_VERSION_DIFFERENCES[column]}" if has_versions else ""
            sentences.append(f"The {column}s differ{cause}: {'; '.join(clauses)}.")
    return sentences


def _describe_gaps(side: str, trials: pd.DataFrame, required: RequiredTrials) -> list[Caveat]:
    """Return a caveat for the failed, the skipped and the missing trials of one model."""
    completeness, messages = required.check_row(trials), []
    remedies = {
        "failed": "recbench results gives the reasons.",
        "skipped": "Select attacks that apply to both models with --attacker.",
    }
    for status, remedy in remedies.items():
        if attackers := trials.loc[trials["status"].to_numpy() == status, "attacker"].tolist():
            names = ", ".join(sorted(set(attackers)))
            noun = "trials" if len(attackers) > 1 else "trial"
            messages.append(f"The {side} has {len(attackers):,} {status} {noun}, of {names}. {remedy}")
    unfinished_count = completeness.failed + completeness.skipped
    if completeness.mismatch and len(required.keys) > len(select_finished(trials)) + unfinished_count:
        messages.append(f"The {side} {completeness.mismatch}. Run them.")
    elif trials.empty and not messages:
        messages.append(f"The {side} has no trials. Run them.")
    return [Caveat(message, True) for message in messages]


def _tabulate_seed_means(finished: pd.DataFrame, seeds: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return each attacker's mean net effect and success rate on each seed, or NaN where it has no trial.

    Args:
        finished: The trials of one model.
        seeds: All seeds, sorted.
    """
    all_outcomes, effects, successes = Outcomes.from_trials(finished), {}, {}
    for attacker, indices in find_label_indices(finished, "attacker").items():
        outcomes = all_outcomes.select(np.array(indices))
        means = compute_seed_means(outcomes.net_effects, outcomes.seeds)
        effects[attacker], successes[attacker] = table = np.full((2, len(seeds)), np.nan)
        table[:, np.isin(seeds, outcomes.seeds)] = means, compute_seed_means(outcomes.success, outcomes.seeds)
    return effects, successes


def _pair_seed_means(
    attackers: list[str], baseline: dict[str, Array], candidate: dict[str, Array]
) -> PairedEffects:
    """Pair the means of `attackers`. The baseline's worst attack stands in for one that it lacks."""
    worst = max(baseline.values(), key=np.nanmean)
    return PairedEffects.from_seed_means(
        np.array([baseline.get(name, worst) for name in attackers]),
        np.array([candidate[name] for name in attackers]),
    )
