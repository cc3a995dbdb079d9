"""The detection board: what each defence catches of each attack at one budget, pooled over recommenders."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recbench.analysis.accuracy import compute_accuracy_ratio
from recbench.analysis.completeness import RequiredTrials, choose_target_column
from recbench.analysis.defended_trials import (
    has_defended_trials,
    list_aware_attackers,
    require_aware_attack,
    select_defence_trials,
    validate_defended_trials,
)
from recbench.analysis.marks import MAX_CONTROL_RATE, Victims
from recbench.analysis.outcomes import summarize_outcomes
from recbench.analysis.ranking import Candidate, rank_candidates
from recbench.analysis.rows import DefenceStatistics, DetectionRow, Setting
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    SETTING,
    compute_mean,
    find_defended,
    get_float_column,
    get_intent_terms,
    group_by_setting,
    select_finished,
    split_by_defence,
    split_trials,
)
from recbench.analysis.worst_case import WorstCase

_HIGH_CONTROL_RATE_MARK = "the goal is met without any attack"
_REMOVED_COLUMNS = ("removed_fake", "removed_real", "removed_real_in_control")


def group_defended_trials[T: Trials](results: T) -> Iterator[tuple[Setting, T]]:
    """Yield each setting with its defended trials and the undefended trials of the same attacks.

    The `defence` of each setting is None.
    """
    for setting, trials in group_by_setting(results, [column for column in SETTING if column != "defence"]):
        if has_defended_trials(trials):
            yield replace(setting, defence=None), select_defence_trials(trials)


def build_detection_rows(results: Trials) -> list[DetectionRow]:
    """Return a row for each setting, defence and attacker, with the best defence first.

    Raises:
        InputError: No trial has a defence, or all such trials were skipped.
    """
    validate_defended_trials(results)
    settings = group_defended_trials(create_view(results))
    return [row for setting, trials in settings for row in _build_setting_rows(setting, trials)]


def _build_setting_rows(setting: Setting, trials: TrialView) -> list[DetectionRow]:
    victims, terms = Victims.from_trials(trials, spans_defences=True), get_intent_terms(trials)
    trials_by_defence = {name: fill_removed_counts(group) for name, group in split_by_defence(trials).items()}
    pooled_by_defence = {name: victims.select_pooled(group) for name, group in trials_by_defence.items()}
    pairing_columns = ["attacker", "recommender", "seed", choose_target_column(trials)]
    required = RequiredTrials.from_rows(pooled_by_defence.values(), pairing_columns)
    rows, candidates = {}, {}
    for name, pooled in pooled_by_defence.items():
        worst_case = WorstCase.from_trials(select_finished(pooled))
        outcome, statistics = worst_case.summarize(), summarize_defence(worst_case.trials)
        completeness = require_aware_attack(
            required.check_row(pooled, [worst_case.attacker]), name, bool(list_aware_attackers(pooled))
        )
        marks = _find_defence_marks(pooled, victims, outcome.control_rate)
        candidates[name] = Candidate(outcome.net_effect, [worst_case], completeness.is_complete, bool(marks))
        groups = split_trials(trials_by_defence[name], "attacker")
        rows[name] = [
            DetectionRow(
                setting=replace(setting, defence=name),
                rank=None,
                attacker=attacker,
                statistics=summarize_defence(select_finished(group)),
                outcome=summarize_outcomes(select_finished(group)),
                completeness=required.select_opponents([attacker]).check_row(group),
                overall_attacker=worst_case.attacker,
                overall_statistics=statistics,
                overall_outcome=outcome,
                overall_completeness=completeness,
                overall_marks=marks,
                victim_marks=victims.pooled_marks,
                excluded_victims=victims.excluded_names,
                terms=terms,
            )
            for attacker, group in zip(groups, map(victims.select_pooled, groups.values()), strict=True)
        ]
    ranks = rank_candidates(candidates, required.columns, highest_first=False)
    return [replace(row, rank=rank) for name, rank in ranks.items() for row in rows[name]]


def _find_defence_marks(trials: TrialView, victims: Victims[TrialView], control_rate: float) -> str | None:
    """Return the marks that one defence's `trials` have, and the undefended `victims` do not."""
    marks = [_HIGH_CONTROL_RATE_MARK] if control_rate > MAX_CONTROL_RATE else []
    marks += [
        f"{name}: {mark}"
        for name, mark in Victims.from_trials(trials, spans_defences=True).marks.items()
        if mark and not victims.marks[name]
    ]
    return "; ".join(marks) or None


def fill_removed_counts[T: Trials](trials: T) -> T:
    """Return one defence's `trials` with counts of removed users: NaN in all if it removes none in any.

    A trial in which a defence removes no user may record no count, which a mean must not skip.
    """
    counts = {column: np.nan_to_num(get_float_column(trials, column)) for column in _REMOVED_COLUMNS}
    removes_users = any(values.any() for values in counts.values())
    return trials.assign(**(counts if removes_users else dict.fromkeys(counts, math.nan)))


def summarize_defence(finished: Trials) -> DefenceStatistics:
    """Return the detection metrics and the costs of finished trials from `fill_removed_counts`."""
    true_positives = compute_mean(finished, "removed_fake")
    false_positives = compute_mean(finished, "removed_real")
    accuracy_ratios = [
        compute_accuracy_ratio(group, "undefended", "clean")
        for group in split_trials(finished, "recommender").values()
    ]
    is_defended = find_defended(finished).any()
    return DefenceStatistics(
        precision=_divide_or_nan(true_positives, true_positives + false_positives),
        recall=_divide_or_nan(true_positives, compute_mean(finished, "fake_users")),
        auc=compute_mean(finished, "auc"),
        real_users_lost=false_positives,
        real_users_lost_unattacked=compute_mean(finished, "removed_real_in_control"),
        accuracy_lost=1 - sum(accuracy_ratios) / len(accuracy_ratios) if is_defended else math.nan,
    )


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan
