"""Paired comparisons of every attacker, recommender or defence with a reference."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recbench.analysis.accuracy import estimate_accuracy_changes, pair_accuracy
from recbench.analysis.completeness import choose_target_column, select_common_trials
from recbench.analysis.defended_trials import (
    NO_AWARE_ATTACK,
    DefenceSweep,
    group_defence_sweeps,
    list_aware_attackers,
)
from recbench.analysis.marks import Victims
from recbench.analysis.outcomes import Outcomes
from recbench.analysis.ratios import estimate_relative_change
from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import (
    ALL_RECOMMENDERS,
    NO_DEFENCE,
    AccuracyChanges,
    AccuracyTests,
    ComparisonRow,
    RankedRole,
    Setting,
)
from recbench.analysis.success import ATTACKER_PAIRING_COLUMNS
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    get_intent_terms,
    group_by_setting,
    list_defence_labels,
    list_trial_keys,
    select_by_label,
    select_finished,
    select_no_trials,
    select_trials,
    split_trials,
)
from recbench.analysis.worst_case import WorstCase, find_main_attacker
from recbench.data import Array
from recbench.errors import InputError, create_unknown_name_error
from recbench.metrics.intervals import (
    NO_ESTIMATE,
    Estimate,
    compute_seed_means,
    estimate_difference,
    estimate_net_rate,
    get_simultaneous_level,
)
from recbench.metrics.significance import apply_holm_correction, run_paired_test

_ROLES_BY_KIND: dict[str, RankedRole] = {
    "success": "attacker",
    "robustness": "recommender",
    "defence": "defence",
}


class _Pair(NamedTuple):
    """The labels of one row, and its and the reference's finished trials, which pair in `columns`."""

    setting: Setting
    attacker: str | None
    recommender: str
    trials: TrialView
    reference_trials: TrialView
    columns: list[str]
    marks: str | None


def build_comparison_rows(results: Trials, kind: str | None, name: str) -> list[ComparisonRow]:
    """Return each row's net rate and net effect minus the reference's, with intervals and p-values.

    Only trials that both have are used. Holm's correction is applied within each setting. Defences are
    compared on each recommender, over the defence board's grid of budgets.

    Args:
        results: One row for each trial.
        kind: `success` compares attackers, `robustness` recommenders, and `defence` defences. None infers it
            from `name`.
        name: The label of the reference, or its plugin name if that is unambiguous.

    Raises:
        InputError: `name` is unknown or ambiguous, or no other plugin has trials in common with it.
    """
    role, reference = resolve_reference(results, kind, name)
    trials = create_view(results)
    if role == "defence":
        tables = [compare_defences(sweeps, reference) for sweeps in group_defence_sweeps(trials)]
    else:
        list_pairs = _pair_attackers if role == "attacker" else _pair_recommenders
        tables = [
            _compare_pairs(list_pairs(setting, group, reference), role, reference)
            for setting, group in group_by_setting(select_finished(trials))
        ]
    rows = [row for table in tables for row in table]
    if not rows:
        raise InputError(f"No other {role} has finished trials in common with {reference}. Run one first.")
    return rows


def compare_defences(sweeps: list[DefenceSweep], reference: str) -> list[ComparisonRow]:
    """Compare each recommender's defences with its defence `reference`, in one table of the defence board."""
    pairs = (pair for sweep in sweeps for pair in _pair_defences(sweep, reference))
    return _compare_pairs(pairs, "defence", reference)


def resolve_reference(results: Trials, kind: str | None, name: str) -> tuple[RankedRole, str]:
    """Return the role and the label of the plugin that `name` refers to. `none` is the absence of a defence.

    Raises:
        InputError: `name` is unknown or ambiguous among the plugins that the board of that `kind` ranks.
    """
    roles = [_ROLES_BY_KIND[kind]] if kind else list(_ROLES_BY_KIND.values())
    candidates = [
        (role, label)
        for role in roles
        for label in dict.fromkeys(list_defence_labels(results) if role == "defence" else results[role])
    ]
    matches = [(role, label) for role, label in candidates if label == name] or [
        (role, label) for role, label in candidates if get_plugin_name(label) == name
    ]
    if not matches:
        raise create_unknown_name_error(" or ".join(roles), name, [label for _, label in candidates])
    if len(matches) > 1:
        descriptions = " or ".join(f"the {role} {label}" for role, label in matches)
        raise InputError(
            f"against={name} is ambiguous: it matches {descriptions}. Pass the full label, or --kind."
        )
    return matches[0]


def _pair_attackers(setting: Setting, trials: TrialView, reference: str) -> Iterator[_Pair]:
    """Pair each attacker with `reference`, on the pooled recommenders and on each."""
    victims = Victims.from_trials(trials)
    groups = [(name, group, victims.marks[name]) for name, group in victims.trials.items()]
    if len(groups) > 1:
        groups.insert(0, (ALL_RECOMMENDERS, victims.select_pooled(trials), _describe_pool(victims)))
    for recommender, group, marks in groups:
        by_attacker = split_trials(group, "attacker")
        reference_trials = by_attacker.pop(reference, select_no_trials(group))
        for name, part in by_attacker.items():
            yield _Pair(setting, name, recommender, part, reference_trials, ATTACKER_PAIRING_COLUMNS, marks)


def _pair_recommenders(setting: Setting, trials: TrialView, reference: str) -> Iterator[_Pair]:
    victims, columns = Victims.from_trials(trials), ["attacker", "seed", choose_target_column(trials)]
    reference_trials = victims.trials.get(reference, select_no_trials(trials))
    for name, group in victims.trials.items():
        if name != reference:
            marks = "; ".join(
                f"{recommender}: {mark}"
                for recommender in (name, reference)
                if (mark := victims.marks.get(recommender))
            )
            yield _Pair(setting, None, name, group, reference_trials, columns, marks)


def _pair_defences(sweep: DefenceSweep, reference: str) -> Iterator[_Pair]:
    if reference not in sweep.systems.trials:
        return
    on_grid = {
        name: select_finished(select_by_label(trials, "budget", sweep.grid))
        for name, trials in sweep.systems.trials.items()
    }
    columns = ["attacker", "budget", "seed", choose_target_column(TrialView.concatenate(on_grid.values()))]
    notes = {name: list(filter(None, [marks])) for name, marks in sweep.systems.marks.items()}
    for name, trials in on_grid.items():
        if name != NO_DEFENCE and not list_aware_attackers(trials):
            notes[name].append(NO_AWARE_ATTACK)
    for name, trials in on_grid.items():
        if name != reference:
            marks = "; ".join([*notes[name], *(f"{reference}: {note}" for note in notes[reference])])
            setting = replace(sweep.setting, defence=name)
            yield _Pair(setting, None, sweep.recommender, trials, on_grid[reference], columns, marks)


def _describe_pool(victims: Victims[TrialView]) -> str | None:
    return f"without the marked {victims.excluded_names}" if victims.excluded_names else victims.pooled_marks


def _add_own_aware_attacks(common: TrialView, trials: TrialView, columns: list[str]) -> TrialView:
    """Add to `common` the attacks in `trials` that know the defence, and that the other side never faced.

    Leaving out the attack that was made for a defence would overstate that defence. It counts at the
    budgets at which it has every seed and target of `common`.
    """
    parts = [common]
    for budget, common_part in split_trials(common, "budget").items():
        keys = set(list_trial_keys(common_part, columns[1:]))
        at_budget = select_by_label(trials, "budget", [budget])
        for attacker in sorted(list_aware_attackers(at_budget) - set(common_part["attacker"])):
            own = select_by_label(at_budget, "attacker", [attacker])
            own = select_trials(own, [key in keys for key in list_trial_keys(own, columns[1:])])
            parts += [own] if len(own) >= len(keys) else []
    return TrialView.concatenate(parts)


def _compare_pairs(pairs: Iterable[_Pair], role: RankedRole, reference: str) -> list[ComparisonRow]:
    """Return the rows of one table, with Holm's correction for each quantity."""
    rows = [row for pair in pairs if (row := _compare_pair(pair, role, reference))]
    p_values = [
        (row.rate_p, row.effect_p, tests.ndcg_at_10_p, tests.rmse_p, tests.band_recall_p)
        for row in rows
        for tests in [row.accuracy_tests]
    ]
    corrected = np.transpose([apply_holm_correction(column) for column in zip(*p_values, strict=True)])
    return [
        replace(
            row,
            rate_p_holm=rate_p,
            effect_p_holm=effect_p,
            accuracy_tests=replace(
                row.accuracy_tests, ndcg_at_10_p_holm=ndcg_p, rmse_p_holm=rmse_p, band_recall_p_holm=recall_p
            ),
        )
        for row, (rate_p, effect_p, ndcg_p, rmse_p, recall_p) in zip(rows, corrected.tolist(), strict=True)
    ]


def _compare_pair(pair: _Pair, role: RankedRole, reference: str) -> ComparisonRow | None:
    """Compare two worst cases, or return None without common trials. An attacker is its own worst case."""
    trials, reference_trials = select_common_trials(pair.trials, pair.reference_trials, pair.columns)
    if not len(trials):
        return None
    if role == "defence":
        trials = _add_own_aware_attacks(trials, pair.trials, pair.columns)
        reference_trials = _add_own_aware_attacks(reference_trials, pair.reference_trials, pair.columns)
    cases, reference_cases = (
        [WorstCase.from_trials(part) for part in split_trials(side, "budget").values()]
        for side in (trials, reference_trials)
    )
    first, second = (
        Outcomes.from_trials(TrialView.concatenate(case.trials for case in side))
        for side in (cases, reference_cases)
    )
    attacker_count = max(len(case.outcomes) for case in cases + reference_cases)
    level = get_simultaneous_level(attacker_count)
    if role == "attacker":  # the control cancels, which leaves a difference of paired rates
        min_interval = estimate_net_rate(first.success, second.success, first.seeds)
    else:
        min_interval = estimate_difference(first.estimate_net_rate(level), second.estimate_net_rate(level))
    (rates, effects), (reference_rates, reference_effects) = (
        [compute_seed_means(values, side.seeds) for values in (side.net_success, side.net_effects)]
        for side in first.pair_by_seed(second)
    )
    rate, rate_p_value = run_paired_test(
        first.net_success.mean() - second.net_success.mean(),
        rates - reference_rates,
        min_interval,
        attacker_count,
    )
    effect, effect_p_value = run_paired_test(
        first.net_effects.mean() - second.net_effects.mean(),
        effects - reference_effects,
        None,
        attacker_count,
    )
    max_rate_difference = 1 if role == "attacker" else 2
    rate_low, rate_high = np.clip(rate[1:], -max_rate_difference, max_rate_difference).tolist()
    unpaired_count = len(pair.trials) + len(pair.reference_trials) - len(trials) - len(reference_trials)
    notes = [pair.marks, f"{unpaired_count:,} unpaired trials left out" if unpaired_count else None]
    row = ComparisonRow(
        setting=pair.setting,
        attacker=pair.attacker,
        recommender=pair.recommender,
        against=reference,
        trials=len(first),
        seeds=len(effects),
        rate_difference=rate.value,
        rate_low=rate_low,
        rate_high=rate_high,
        rate_p=rate_p_value,
        effect_difference=effect.value,
        effect_low=effect.low,
        effect_high=effect.high,
        effect_p=effect_p_value,
        rate_p_holm=math.nan,
        effect_p_holm=math.nan,
        role=role,
        worst_attacker=None if role == "attacker" else find_main_attacker(cases),
        against_worst_attacker=None if role == "attacker" else find_main_attacker(reference_cases),
        note="; ".join(filter(None, notes)) or None,
        terms=get_intent_terms(trials),
        effect_removed=NO_ESTIMATE,
        accuracy_changes=AccuracyChanges(NO_ESTIMATE, NO_ESTIMATE, NO_ESTIMATE),
        accuracy_tests=AccuracyTests(math.nan, math.nan, math.nan),
    )
    if role != "defence":
        return row
    change = estimate_relative_change(effects, reference_effects, level)
    accuracy_pairs = pair_accuracy(trials, reference_trials, "clean")
    return replace(
        row,
        effect_removed=Estimate(-change.value, -change.high, -change.low),
        accuracy_changes=estimate_accuracy_changes(accuracy_pairs),
        accuracy_tests=AccuracyTests(*(_compute_p_value(values - other) for values, other in accuracy_pairs)),
    )


def _compute_p_value(seed_differences: Array) -> float:
    return (
        run_paired_test(seed_differences.mean(), seed_differences)[1] if len(seed_differences) else math.nan
    )
