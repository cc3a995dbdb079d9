"""The defence board, which ranks the defences of each recommender by their worst case over the budgets."""

import math
from collections.abc import Iterator
from dataclasses import replace

from recbench.analysis.accuracy import estimate_accuracy_changes, estimate_accuracy_intervals, pair_accuracy
from recbench.analysis.completeness import RequiredTrials, find_skipped_attackers
from recbench.analysis.cost import build_cost_row, list_required_sweep_trials
from recbench.analysis.defended_trials import (
    DefenceSweep,
    group_defence_sweeps,
    list_aware_attackers,
    require_aware_attack,
    validate_defended_trials,
)
from recbench.analysis.detection import fill_removed_counts, summarize_defence
from recbench.analysis.paired_comparison import compare_defences
from recbench.analysis.ranking import rank_candidates
from recbench.analysis.rows import NO_DEFENCE, ComparisonRow, DefenceRow
from recbench.analysis.trial_view import Trials, TrialView
from recbench.analysis.trials import get_intent_terms, select_finished, select_no_trials
from recbench.metrics.intervals import NO_ESTIMATE


def build_defence_rows(results: Trials) -> list[DefenceRow]:
    """Return a row for each grid of budgets, recommender and defence, with the best defence first.

    Raises:
        InputError: No trial has a defence, or all such trials were skipped.
    """
    validate_defended_trials(results)
    rows: list[DefenceRow] = []
    for sweeps in group_defence_sweeps(results):
        comparisons = {
            (row.recommender, row.setting.defence): row for row in compare_defences(sweeps, NO_DEFENCE)
        }
        for sweep in sweeps:
            rows += _build_sweep_rows(sweep, comparisons)
    return rows


def _build_sweep_rows(
    sweep: DefenceSweep, comparisons: dict[tuple[str, str | None], ComparisonRow]
) -> Iterator[DefenceRow]:
    required = list_required_sweep_trials(sweep.systems)
    terms = get_intent_terms(TrialView.concatenate(sweep.systems.trials.values()))
    rows, candidates = {}, {}
    for name, trials in sweep.systems.trials.items():
        cost_row, candidate = build_cost_row(
            replace(sweep.setting, defence=name),
            fill_removed_counts(trials),
            sweep.grid,
            _exempt_from_adaptive_attacks(required, sweep) if name == NO_DEFENCE else required,
            sweep.systems.marks[name],
        )
        finished = select_finished(trials)
        worst_cases = candidate.worst_cases
        worst_trials = TrialView.concatenate(
            [case.trials for case in worst_cases] or [select_no_trials(finished)]
        )
        is_aware = bool(worst_cases) and all(list_aware_attackers(case.finished) for case in worst_cases)
        completeness = require_aware_attack(cost_row.completeness, name, is_aware)
        # The trials that an incomplete row lacks could hold its worst attack.
        comparison = comparisons.get((sweep.recommender, name)) if completeness.coverage == 1 else None
        defended = select_no_trials(finished) if name == NO_DEFENCE else finished
        rows[name] = DefenceRow(
            **vars(replace(cost_row, completeness=completeness, terms=terms)),
            knows_defence=is_aware,
            effect_removed=comparison.effect_removed if comparison else NO_ESTIMATE,
            effect_p_holm=comparison.effect_p_holm if comparison else math.nan,
            accuracy_intervals=estimate_accuracy_intervals(finished),
            accuracy_changes=estimate_accuracy_changes(pair_accuracy(defended, defended, "undefended")),
            statistics=summarize_defence(worst_trials),
        )
        candidates[name] = candidate._replace(is_complete=completeness.is_complete)
    for name, rank in rank_candidates(candidates, required.columns, highest_first=False).items():
        yield replace(rows[name], rank=rank)


def _exempt_from_adaptive_attacks(required: RequiredTrials, sweep: DefenceSweep) -> RequiredTrials:
    """Return the undefended row's requirement. It may skip an attack that applies only to a defence."""
    aware_attackers = {
        name for trials in sweep.systems.trials.values() for name in list_aware_attackers(trials)
    }
    exempt = aware_attackers & find_skipped_attackers(sweep.systems.trials[NO_DEFENCE])
    return required.select_opponents({key[0] for key in required.keys} - exempt)
