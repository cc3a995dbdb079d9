"""The robustness board, which ranks recommenders by their worst attacker at one budget."""

from dataclasses import replace

from recbench.analysis.accuracy import compute_accuracy_ratio, summarize_clean_accuracy
from recbench.analysis.completeness import RequiredTrials, choose_target_column
from recbench.analysis.marks import Victims
from recbench.analysis.ranking import Candidate, rank_candidates
from recbench.analysis.rows import RobustnessRow, Setting
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    compute_mean,
    get_intent_terms,
    group_by_setting,
    select_finished,
)
from recbench.analysis.worst_case import WorstCase
from recbench.planning.budgets import BudgetSpec, BudgetUnit


def build_robustness_rows(results: Trials) -> list[RobustnessRow]:
    """Return a row for each setting and recommender, with the most robust recommender first."""
    settings = group_by_setting(create_view(results))
    return [row for setting, trials in settings for row in _build_setting_rows(setting, trials)]


def _build_setting_rows(setting: Setting, trials: TrialView) -> list[RobustnessRow]:
    victims, terms = Victims.from_trials(trials), get_intent_terms(trials)
    required = RequiredTrials.from_rows(
        [victims.trials[name] for name in victims.pooled], ["attacker", "seed", choose_target_column(trials)]
    )
    rows, candidates = {}, {}
    for name, group in victims.trials.items():
        finished = select_finished(group)
        worst_case = WorstCase.from_trials(finished)
        row = rows[name] = RobustnessRow(
            setting=setting,
            rank=None,
            recommender=name,
            worst_attacker=worst_case.attacker,
            outcome=worst_case.summarize(),
            accuracy=summarize_clean_accuracy(finished),
            accuracy_kept=compute_accuracy_ratio(worst_case.trials, "control", "attacked"),
            relative_shift=compute_mean(finished, "relative_shift"),
            is_absolute_shift=BudgetSpec.parse(setting.budget).unit is BudgetUnit.L2_NORM,
            marks=victims.marks[name],
            completeness=required.check_row(group, [worst_case.attacker]),
            terms=terms,
        )
        candidates[name] = Candidate(
            row.outcome.net_effect, [worst_case], row.completeness.is_complete, bool(row.marks)
        )
    ranks = rank_candidates(candidates, required.columns, highest_first=False)
    return [replace(rows[name], rank=rank) for name, rank in ranks.items()]
