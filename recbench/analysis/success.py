"""The success board, which ranks attackers."""

from dataclasses import fields

from recbench.analysis.completeness import RequiredTrials
from recbench.analysis.marks import Victims
from recbench.analysis.outcomes import summarize_outcomes
from recbench.analysis.ranking import Candidate, rank_candidates
from recbench.analysis.rows import AttackStatistics, Completeness, OutcomeSummary, Setting, SuccessRow
from recbench.analysis.trial_view import Trials, TrialView, create_view
from recbench.analysis.trials import (
    compute_mean,
    get_intent_terms,
    group_by_setting,
    select_finished,
    split_trials,
)
from recbench.analysis.worst_case import WorstCase

# The trials of two attackers are paired if they are equal in these columns.
ATTACKER_PAIRING_COLUMNS = ["recommender", "seed", "target"]
_STATISTICS_FIELDS = fields(AttackStatistics)


def build_success_rows(results: Trials) -> list[SuccessRow]:
    """Return a row for each setting, attacker and recommender, with the strongest attacker first."""
    settings = group_by_setting(create_view(results))
    return [row for setting, trials in settings for row in _build_setting_rows(setting, trials)]


def _build_setting_rows(setting: Setting, trials: TrialView) -> list[SuccessRow]:
    victims, terms = Victims.from_trials(trials), get_intent_terms(trials)
    trials_by_attacker = split_trials(trials, "attacker")
    required = RequiredTrials.from_rows(trials_by_attacker.values(), ATTACKER_PAIRING_COLUMNS)
    required_by_victim = {name: required.select_opponents([name]) for name in victims.trials}
    required_of_pool = required.select_opponents(victims.pooled)
    summaries, candidates = {}, {}
    for name, group in trials_by_attacker.items():
        pooled = victims.select_pooled(group)
        outcome, _, completeness = summaries[name] = _summarize(pooled, required_of_pool)
        own_case = WorstCase.from_trials(select_finished(pooled))
        candidates[name] = Candidate(outcome.net_effect, [own_case], completeness.is_complete)
    return [
        SuccessRow(
            setting,
            rank,
            name,
            recommender,
            group["knowledge"][0],
            *_summarize(group, required_by_victim[recommender]),
            *summaries[name],
            victim_marks=victims.marks[recommender],
            overall_victim_marks=victims.pooled_marks,
            excluded_victims=victims.excluded_names,
            terms=terms,
        )
        for name, rank in rank_candidates(candidates, required.columns, highest_first=True).items()
        for recommender, group in split_trials(trials_by_attacker[name], "recommender").items()
    ]


def _summarize(
    trials: TrialView, required: RequiredTrials
) -> tuple[OutcomeSummary, AttackStatistics, Completeness]:
    finished = select_finished(trials)
    statistics = AttackStatistics(*(compute_mean(finished, field.name) for field in _STATISTICS_FIELDS))
    return summarize_outcomes(finished), statistics, required.check_row(trials)
