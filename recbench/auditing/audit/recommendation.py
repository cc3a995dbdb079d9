"""The defence that an audit recommends, with its cost and its evidence, or why it recommends none."""

import math
import shlex

from recbench.auditing.audit.hardening import (
    DefenceCost,
    DefenceResult,
    evaluate_defences,
    explain_missing_defences,
)
from recbench.auditing.audit.phases import Audit, AuditState
from recbench.auditing.audit.search import TargetSearch
from recbench.auditing.audit.wording import (
    Finding,
    format_goal_action,
    get_plugin_summary,
)
from recbench.metrics.intervals import Estimate
from recbench.reporting.wrapping import capitalize_first, format_count, format_list

_MIN_NOTABLE_PROGRESS = 0.25
# The ratio to a shorter fit is mostly the defence's fixed overhead.
_MIN_SECONDS_FOR_RATIO = 1.0


def recommend_hardening(audit: Audit, leading: TargetSearch | None) -> tuple[Finding, str | None]:
    """Return the finding, and the label of the defence that helps on the most goals, if any helps.

    Args:
        audit: The results so far.
        leading: The search with the cheapest attack.
    """
    title, goals = "Hardening to ship", list(audit.goals.values())
    # The cheapest attack's goal comes first, and so decides between defences that help equally often.
    goals.sort(key=lambda goal: not leading or goal.label != leading.goal.label)
    results = [result for goal in goals for result in evaluate_defences(audit, goal)]
    missing_reasons = {result.missing_reason for result in results} or {
        explain_missing_defences(audit, goals)
    }
    if len(missing_reasons) == 1 and (reason := missing_reasons.pop()):
        return Finding(title, "No defence was evaluated", [f"{capitalize_first(reason)}."]), None
    if not (helpful := [result for result in results if result.helps]):
        return Finding(title, *_describe_unhelpful_defences(audit, results)), None
    best = max(helpful, key=lambda result: sum(other.defence == result.defence for other in helpful))
    own_results = [result for result in results if result.defence == best.defence]
    outcomes = [
        _describe_goal_outcome(audit, result, helpful)
        for result in sorted(own_results, key=lambda result: not result.helps)
    ]
    heading = best.defence if own_results[0].helps else f"{best.defence}, but not against the cheapest attack"
    if own_results[0].missing_reason:
        heading = f"{best.defence}, untested against the cheapest attack"
    paragraphs = [
        get_plugin_summary(audit, "defence", best.defence),
        *outcomes,
        f"Cost: {_describe_cost(audit, best.measure_cost(), own_results)}",
        _describe_defence_evidence([result for result in own_results if result.helps], results),
    ]
    return Finding(title, heading, list(filter(None, paragraphs))), best.defence


def format_defence_option(defence: str) -> str:
    """Return the command-line option that applies `defence`."""
    return f"--defence {shlex.quote(defence)}"


def describe_defence_result(result: DefenceResult) -> str:
    """Return the clause that says whether the defence helps."""
    if result.missing_reason:
        return f"was not evaluated, because {result.missing_reason}"
    if objection := result.find_objection():
        return f"does not help: {objection}"
    text = (
        f"helps: {result.success_count} of {format_count(len(result.trials), 'attack')} succeeded with it, "
        f"and {result.undefended_success_count} without it"
    )
    if result.attack_progress >= _MIN_NOTABLE_PROGRESS:
        text += f", but they still came {result.attack_progress:.0%} of the way to the goal"
    return text


def _describe_cost(audit: Audit, cost: DefenceCost, results: list[DefenceResult]) -> str:
    """Return the measured `cost` of a defence as sentences, with its band recall in each of its `results`."""
    changes = {"Ranking accuracy (NDCG@10)": cost.ndcg_change, "The rating error (RMSE)": cost.rmse_change}
    sentences = [
        f"{name} {_describe_change(change)}."
        for name, change in changes.items()
        if not math.isnan(change.value)
    ]
    sentences += _describe_band_recall(audit, results)
    if cost.removed_user_count:
        share = cost.removed_user_count / audit.matrix.train.n_users
        users = format_count(round(cost.removed_user_count), "real user")
        sentences.append(f"It removes {users} ({share:.1%}) from training, even with no attack.")
    else:
        sentences.append("It removes no real user.")
    return " ".join([*sentences, _describe_training_time(cost)])


def _describe_band_recall(audit: Audit, results: list[DefenceResult]) -> list[str]:
    """Return a sentence for each direction of attack, since pushed items are less popular than nuked ones."""
    changes: dict[bool, Estimate] = {}
    for result in results:
        if not result.missing_reason and not math.isnan(
            (change := result.measure_cost().band_recall_change).value
        ):
            changes.setdefault(result.goal.is_push, change)
    sentences = ["Its effect on recommending the less popular items was not measured."]
    if True in changes:
        sentences = [
            "How often it finds the less popular items that users go on to choose (recall on items like the "
            f"promoted one) {_describe_change(changes[True])}."
        ]
    if False in changes:
        sentences.append(f"Recall on popular items like the demoted one {_describe_change(changes[False])}.")
    return sentences


def _describe_training_time(cost: DefenceCost) -> str:
    defended, undefended = cost.fit_seconds, cost.undefended_fit_seconds
    if undefended < _MIN_SECONDS_FOR_RATIO:
        return (
            f"Training takes {defended:,.2f} s instead of {undefended:.2f} s, which is too short to predict "
            "the time on a larger log."
        )
    seconds = f"{defended:,.1f} s instead of {undefended:,.1f} s"
    return f"Training takes about {defended / undefended:.1f} times as long: {seconds}."


def _describe_change(change: Estimate) -> str:
    text = f"{'rises' if change.value > 0 else 'falls'} by {abs(change.value):.1%}"
    if not round(change.value, 3):
        text = "is unchanged"
    if math.isnan(change.low):
        return text
    return f"{text} (95% interval: {change.low:+z.1%} to {change.high:+z.1%})"


def _describe_goal_outcome(audit: Audit, result: DefenceResult, helpful: list[DefenceResult]) -> str:
    attack = format_goal_action(audit, result.goal)
    if len(budgets := result.trials["fake_user_budget"]):
        attack += f" with {'up to ' * (budgets.nunique() > 1)}{format_count(int(budgets.max()), 'account')}"
    text = f"Against {attack}, it {describe_defence_result(result)}."
    alternative = next((other for other in helpful if other.goal.label == result.goal.label), None)
    return f"{text} Against that, {alternative.defence} helps." if alternative and not result.helps else text


def _describe_defence_evidence(helpful: list[DefenceResult], results: list[DefenceResult]) -> str:
    seeds = {seed for result in helpful for seed in result.trials["seed"]}
    attackers = sorted({attacker for result in helpful for attacker in result.trials["attacker"]})
    text = (
        f"This is little evidence: {format_count(len(seeds), 'seed')}, against only "
        f"{format_list(attackers)}. More accounts or other attacks may get past it."
    )
    if not all(result.is_known_to_attacks for result in helpful):
        text += " Not all of these attacks knew the defence, and one that does may get past it."
    evaluated = {result.defence for result in results if not result.missing_reason}
    if missing := list(
        dict.fromkeys(result.defence for result in results if result.defence not in evaluated)
    ):
        text += f" It was not compared with {format_list(missing)}."
    return text


def _describe_unhelpful_defences(audit: Audit, results: list[DefenceResult]) -> tuple[str, list[str]]:
    defences_by_outcome: dict[tuple[str, str], list[str]] = {}
    for result in results:
        key = format_goal_action(audit, result.goal), describe_defence_result(result)
        defences_by_outcome.setdefault(key, []).append(result.defence)
    paragraphs = [
        f"Against {action}, {'each of ' * (len(defences) > 1)}{format_list(defences)} {outcome}."
        for (action, outcome), defences in defences_by_outcome.items()
    ]
    if all(result.missing_reason for result in results):
        return "No defence was evaluated", paragraphs
    is_complete = audit.state is AuditState.FINISHED or not any(result.missing_reason for result in results)
    return "None of the defences helped" if is_complete else "No defence has helped so far", paragraphs
