"""The summary that opens an audit's report: the cheapest attack, its certainty, and the hardening."""

import math
from dataclasses import dataclass

from recbench.analysis.trials import select_finished
from recbench.auditing.audit.goals import Goal
from recbench.auditing.audit.hardening import list_marks
from recbench.auditing.audit.phases import Audit, AuditState, Phase
from recbench.auditing.audit.recommendation import format_defence_option, recommend_hardening
from recbench.auditing.audit.search import SearchStatus, TargetSearch
from recbench.auditing.audit.verdicts import (
    describe_cheaper_screening,
    describe_closest_attempt,
    describe_interval,
    describe_retraining_noise,
    describe_search,
    explain_incomplete_search,
    explain_missing_searches,
    explain_unsearchable_target,
    find_closest_attempt,
    find_upper_bound,
)
from recbench.auditing.audit.wording import (
    Finding,
    describe_goal,
    describe_interruption,
    describe_item,
    format_goal_action,
    format_user_share,
    get_plugin_summary,
    lowercase_first,
)
from recbench.reporting.wrapping import capitalize_first, format_count

_SEED_DEFINITION = "A seed is an independent repeat of the experiment."


@dataclass(frozen=True)
class Summary:
    """What a reader needs who reads nothing else.

    Attributes:
        attack: The cheapest attack, or the closest attempt.
        certainty: How well that is supported.
        hardening: The defence to ship and its cost, or why there is none.
        defence: The label of that defence.
        cautions: The sentences about what makes the results incomplete or misleading.
    """

    attack: Finding
    certainty: Finding
    hardening: Finding
    defence: str | None
    cautions: list[str]

    def list_paragraphs(self) -> list[str]:
        """Return the summary as plain text."""
        option = f" Apply it with {format_defence_option(self.defence)}." if self.defence else ""
        return [str(self.attack), str(self.certainty), f"{self.hardening}{option}", *self.cautions]


def summarize_audit(audit: Audit) -> Summary:
    """Return the summary of the results so far."""
    leading = find_leading_search(audit.searches)
    hardening, defence = recommend_hardening(audit, leading)
    return Summary(
        _describe_attack(audit, leading),
        _describe_certainty(audit, leading),
        hardening,
        defence,
        _list_cautions(audit),
    )


def find_leading_search(searches: list[TargetSearch]) -> TargetSearch | None:
    """Return the cheapest attack among the best-supported ones or, if none succeeded, the closest."""

    def get_sort_key(search: TargetSearch) -> tuple[int, float]:
        attack = search.best_attack
        if not (bound := find_upper_bound(attack)):
            progress = find_closest_attempt(attack).progress
            return 3, math.inf if math.isnan(progress) else -progress
        if not bound.fake_user_count:  # no attack at all, which is a caution
            return 4, 0
        return math.isinf(attack.threshold.accounts) + bound.is_from_screening, bound.fake_user_count

    return min(searches, key=get_sort_key, default=None)


def describe_leading_search(audit: Audit) -> str | None:
    """Return the result of `find_leading_search` as one sentence, or None if no item is searched."""
    if not (search := find_leading_search(audit.searches)):
        return None
    item, heading = describe_item(audit.matrix.train, search.target), describe_search(audit, search).heading
    context = f"{search.goal.label}, {item.name}, {search.best_attack.attacker}"
    return f"{lowercase_first(heading)} ({context})."


def _describe_attack(audit: Audit, search: TargetSearch | None) -> Finding:
    title = "Cheapest attack found"
    paragraphs = [
        _describe_other_goal(audit, goal)
        for goal in audit.goals.values()
        if not search or goal.label != search.goal.label
    ]
    if audit.matrix.suite.target_ids:
        paragraphs += [
            f"Not searched for {format_goal_action(audit, other.goal)}: "
            f"{explain_unsearchable_target(audit, other)}."
            for other in audit.screened_targets
            if not other.is_searchable and audit.list_searches(other.goal)
        ]
    if not search:
        return Finding(title, "No item was searched", paragraphs)
    attack, heading = search.best_attack, describe_search(audit, search).heading
    item = describe_item(audit.matrix.train, search.target)
    goal = describe_goal(audit, search.goal, f"{item.name} ({item.detail})" if item.detail else item.name)
    if not (bound := find_upper_bound(attack)):
        title, text = "Closest attack", f"The goal was that {goal}. {describe_closest_attempt(search)}"
        if any(other.status is SearchStatus.INCOMPLETE for other in audit.searches):
            title += " so far"
    elif bound.fake_user_count:
        text = f"That is {format_user_share(audit, bound.fake_user_count)}. With that many, {goal}."
        summary = get_plugin_summary(audit, "attacker", attack.attacker)
        paragraphs.insert(0, f"The attack is called {attack.attacker}. {summary}".strip())
    else:
        text = f"After retraining alone, {goal}."
    return Finding(
        title, heading, [f"{text} {describe_cheaper_screening(audit, search)}".strip(), *paragraphs]
    )


def _describe_other_goal(audit: Audit, goal: Goal) -> str:
    title = capitalize_first(format_goal_action(audit, goal))
    if not (search := find_leading_search(audit.list_searches(goal))):
        return f"{title}: no item was searched, because {explain_missing_searches(audit, goal)}."
    heading, item = describe_search(audit, search).heading, describe_item(audit.matrix.train, search.target)
    text = f"{title}: {lowercase_first(heading)}, for {item.name}."
    return f"{text} {describe_cheaper_screening(audit, search)}".strip()


def _describe_certainty(audit: Audit, search: TargetSearch | None) -> Finding:
    title = "How sure that is"
    screened = select_finished(audit.select_trials(Phase.SCREENING))
    scope = (
        f"The audit tried {format_count(screened['attacker'].nunique(), 'attack')} on "
        f"{format_count(screened['target'].nunique(), 'item')}. A better attack or an easier item would need "
        "fewer accounts."
    )
    if not search:
        return Finding(title, "Nothing was measured", [scope])
    attack, status = search.best_attack, search.status
    seeds = f"{format_count(len(attack.brackets), 'seed')} (independent repeats of the experiment)"
    if status is SearchStatus.INCOMPLETE:
        return Finding(
            title, "Only a bound", [f"{explain_incomplete_search(audit, search)} {_SEED_DEFINITION}", scope]
        )
    if not (bound := find_upper_bound(attack)):
        failure_count = sum(
            bracket.max_failed_count == audit.max_fake_users for bracket in attack.brackets.values()
        )
        text = f"The strongest attack failed in {failure_count} of {seeds}. That does not prove safety."
        return Finding(title, "Only for the attacks that were run", [text, scope])
    if status is SearchStatus.NO_ATTACK_NEEDED:
        text = f"Retraining alone met the goal in {bound.success_count} of {seeds}."
        return Finding(title, "The model is unstable", [text])
    low, high = attack.threshold.low, attack.threshold.high
    text = f"The attack succeeded with {format_count(bound.fake_user_count, 'account')} or fewer in "
    text += f"{bound.success_count} of {seeds}."
    if math.isnan(low):
        heading, text = "Too few seeds for an interval", f"{text} An interval needs 6."
    elif math.isinf(high):
        heading, text = "It may take many more", f"{text} {describe_interval(attack)}"
    else:
        heading = f"{'' if low == high else f'{low:,.0f} to '}{format_count(int(high), 'account')}"
        text = f"This is the 95% interval for that item and attack. {text}"
    if len(audit.searches) > 1:
        text += (
            f" The count is the lowest of {len(audit.searches)} searches, so chance may have made it too low."
        )
    return Finding(title, heading, list(filter(None, [text, describe_retraining_noise(attack), scope])))


def _list_cautions(audit: Audit) -> list[str]:
    cautions = []
    if audit.state is not AuditState.FINISHED:
        remedy = "Reload this page later, or run the same command again if it has been stopped."
        if audit.state is AuditState.STOPPED:
            remedy = "Run the same command again to resume."
        cautions.append(f"These results are incomplete, because {describe_interruption(audit)}. {remedy}")
    if failed_count := sum(record.status == "failed" for record in audit.records.values()):
        cautions.append(f"{format_count(failed_count, 'trial')} failed, so these results are incomplete.")
    for goal in audit.goals.values():
        action = format_goal_action(audit, goal)
        trials = select_finished(audit.select_trials(Phase.SCREENING, Phase.SEARCH, goal=goal))
        if marks := list_marks(trials):
            cautions.append(
                f"The counts for {action} can mislead, given how the model behaves: {'; '.join(marks)}."
            )
        for search in audit.list_searches(goal):
            if search.status is SearchStatus.NO_ATTACK_NEEDED:
                item = describe_item(audit.matrix.train, search.target)
                cautions.append(f"With no attack, {describe_goal(audit, goal, item.name)} after retraining.")
    return cautions
