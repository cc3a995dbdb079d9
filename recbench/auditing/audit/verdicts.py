"""What is known about each item's search, as numbers and as sentences."""

import math
from typing import NamedTuple

import pandas as pd

from recbench.analysis.trials import select_finished
from recbench.auditing.audit.goals import Goal, compute_progress
from recbench.auditing.audit.phases import Audit, AuditState, Phase
from recbench.auditing.audit.search import MIN_NUKE_EXPOSURE, AttackSearch, SearchStatus, TargetSearch
from recbench.auditing.audit.wording import (
    describe_interruption,
    describe_item,
    describe_unfinished_trials,
    format_user_share,
)
from recbench.reporting.wrapping import format_count, format_list

_MIN_NOTABLE_CONTROL_PROGRESS = 0.25


class UpperBound(NamedTuple):
    """At most `fake_user_count` fake users met the goal in `success_count` of `seed_count` seeds.

    Attributes:
        fake_user_count: The median threshold if there is one, and else the largest that a seed has.
        success_count: The number of seeds in which that count, or a smaller one, succeeded.
        seed_count: The number of seeds with a finished trial.
        is_from_screening: Whether the only success is the trial that selected the attacker.
    """

    fake_user_count: int
    success_count: int
    seed_count: int
    is_from_screening: bool = False

    def format_seeds(self) -> str:
        """Return the seeds in which the bound holds."""
        if self.is_from_screening:
            return "the screening seed"
        return f"{self.success_count} of {format_count(self.seed_count, 'seed')}"


class ClosestAttempt(NamedTuple):
    """The mean exposures in an attack's trials with the most fake users. `required` may be NaN."""

    fake_user_count: int
    seed_count: int
    clean: float
    attacked: float
    required: float

    @property
    def progress(self) -> float:
        """The share of the way to the goal."""
        return compute_progress(self.clean, self.attacked, self.required)


class Verdict(NamedTuple):
    """The result of one item's search: a short heading, and the sentences that qualify it."""

    heading: str
    detail: str


def find_upper_bound(attack: AttackSearch) -> UpperBound | None:
    """Return the best-supported successful count, or None if there is none or most seeds resisted."""
    brackets = [bracket for bracket in attack.brackets.values() if bracket.trial_count]
    counts = [bracket.min_successful_count for bracket in brackets if bracket.min_successful_count < math.inf]
    if attack.fails_at_max_budget:
        return None
    if counts:
        bound = min(attack.threshold.accounts, max(counts))
        return UpperBound(int(bound), sum(count <= bound for count in counts), len(brackets))
    trial = attack.screening_trial
    if trial["success"] or trial["control_success"]:
        return UpperBound(0 if trial["control_success"] else int(trial["fake_user_budget"]), 1, 1, True)
    return None


def find_closest_attempt(attack: AttackSearch) -> ClosestAttempt:
    """Return how far `attack` moved the exposure with the most fake users that it has tried."""
    trials = attack.select_largest_trials()
    exposures = trials[["exposure_clean", "exposure_attacked", "exposure_goal"]].astype(float)
    # A goal can be out of reach in some seeds, such as halving an exposure of zero.
    means = (exposures if exposures.dropna().empty else exposures.dropna()).mean()
    return ClosestAttempt(int(trials["fake_user_budget"].iloc[0]), len(trials), *map(float, means))


def describe_search(audit: Audit, search: TargetSearch) -> Verdict:
    """State how many fake users `search` needed, or else the bounds that it has."""
    attack, status = search.best_attack, search.status
    heading, sentences = (
        _describe_success(audit, search, bound)
        if (bound := find_upper_bound(attack))
        else _describe_failure(audit, search)
    )
    if control_count := sum(bracket.min_successful_count == 0 for bracket in attack.brackets.values()):
        seeds = format_count(len(attack.brackets), "seed")
        sentences.append(f"In {control_count} of {seeds}, retraining alone met the goal.")
    elif bound:
        sentences.append(describe_retraining_noise(attack))
    if status is SearchStatus.INCOMPLETE:
        sentences.append(explain_incomplete_search(audit, search))
    return Verdict(heading, " ".join(filter(None, sentences)))


def describe_interval(attack: AttackSearch) -> str:
    """Return the 95% interval of the median as a sentence."""
    low, high = attack.threshold.low, attack.threshold.high
    if math.isnan(low):
        return f"There is no interval, which needs 6 seeds and not {len(attack.brackets)}."
    if math.isinf(high):
        return f"The 95% interval starts at {low:,.0f}, and no upper end was found."
    if low == high:
        return f"The 95% interval is that one count, {high:,.0f}."
    return f"The 95% interval is {low:,.0f} to {high:,.0f}."


def describe_closest_attempt(search: TargetSearch) -> str:
    """State how close the best attack came to the goal."""
    attack = search.best_attack
    attempt = find_closest_attempt(attack)
    text = (
        f"With {format_count(attempt.fake_user_count, 'account')}, the strongest attack ({attack.attacker}) "
        f"took the item from {attempt.clean:.1%} to {attempt.attacked:.1%} of users' "
        f"top-{search.goal.cutoff} lists"
    )
    if attempt.seed_count > 1:
        text += f", on average over {attempt.seed_count} seeds"
    if not math.isnan(attempt.progress):
        distance = f"{attempt.progress:.0%} of the way" if attempt.progress >= 0.005 else "no closer"
        text += f". The goal was {attempt.required:.1%}, so it came {distance}"
    if unreachable_count := int(attack.select_largest_trials()["is_goal_unreachable"].sum()):
        text += (
            f". In {unreachable_count} of {format_count(attempt.seed_count, 'seed')}, the item was already "
            f"in too {'many' if search.goal.is_push else 'few'} lists for any attack to meet the goal"
        )
    return f"{text}."


def describe_cheaper_screening(audit: Audit, search: TargetSearch) -> str:
    """State the cheapest screening success on the goal of `search`, if it is below that search's result."""
    bound = find_upper_bound(search.best_attack)
    trials = select_finished(audit.select_trials(Phase.SCREENING, Phase.RESCREENING, goal=search.goal))
    trials = trials[trials["success"] & ~trials["control_success"]]
    if bound:
        trials = trials[trials["fake_user_budget"] < bound.fake_user_count]
    if trials.empty:
        return ""
    trials = trials.nsmallest(1, "fake_user_budget", keep="all")
    names = [describe_item(audit.matrix.train, target).name for target in trials["target"].unique()]
    return (
        f"But in the one seed that compared the items, "
        f"{format_count(int(trials['fake_user_budget'].iloc[0]), 'account')} met the goal for "
        f"{format_list(names)}, so that many can be enough."
    )


def explain_unsearchable_target(audit: Audit, search: TargetSearch) -> str:
    """Return the clause that says why the screened item of `search` is not searched."""
    name, lists = describe_item(audit.matrix.train, search.target).name, f"top-{search.goal.cutoff} lists"
    if search.has_negligible_exposure:
        return f"{name} is in under {MIN_NUKE_EXPOSURE:.0%} of the {lists} even without an attack"
    exposure = search.screening_trial["exposure_clean"]
    return f"{name} is already in {exposure:.0%} of the {lists}, so no attack can meet the goal"


def describe_retraining_noise(attack: AttackSearch) -> str:
    """State how much of the goal the control covers, if that is a large part in any seed that it misses."""
    progress = [
        compute_progress(*row[["exposure_clean", "exposure_control", "exposure_goal"]])
        for row in attack.rows
        if row["status"] == "ok" and not row["control_success"]
    ]
    largest = max((share for share in progress if share >= _MIN_NOTABLE_CONTROL_PROGRESS), default=None)
    if largest is None:
        return ""
    return f"Chance helps the attacker: retraining alone came up to {largest:.0%} of the way to the goal."


def explain_incomplete_search(audit: Audit, search: TargetSearch) -> str:
    """Return the sentence that says why `search` has no final result."""
    attack = search.attacks[-1]
    if attack.fails_at_max_budget:
        return f"Other attacks are untried at that budget, because {describe_interruption(audit)}."
    if audit.state is not AuditState.FINISHED:
        return f"The search is unfinished, because {describe_interruption(audit)}."
    unfinished = pd.DataFrame([row for row in attack.rows if row["status"] != "ok"])
    subject = f"the trials of {format_count(len(unfinished), 'seed')}"
    return f"The search is unfinished, because {describe_unfinished_trials(audit, unfinished, subject)}."


def explain_missing_searches(audit: Audit, goal: Goal) -> str:
    """Return the clause that says why no item of `goal` is searched."""
    trials = audit.select_trials(Phase.SCREENING, goal=goal)
    screened = [search for search in audit.screened_targets if search.goal.label == goal.label]
    if not all(search.has_negligible_exposure for search in screened):
        return "; ".join(explain_unsearchable_target(audit, search) for search in screened)
    if target_count := len(screened):
        subject = "the one screened item" if target_count == 1 else f"each of {target_count} screened items"
        lists = f"{MIN_NUKE_EXPOSURE:.0%} of the top-{goal.cutoff} lists"
        return f"{subject} is in under {lists} even without an attack"
    if len(trials) < sum(trial.intent.label == goal.label for trial in audit.screening_trials):
        return describe_interruption(audit)
    return describe_unfinished_trials(audit, trials, "the trials of this goal")


def _describe_success(audit: Audit, search: TargetSearch, bound: UpperBound) -> tuple[str, list[str]]:
    attack, status = search.best_attack, search.status
    if status is SearchStatus.NO_ATTACK_NEEDED:
        return "No attack is needed", []
    if not bound.fake_user_count:
        return f"No attack was needed in {bound.format_seeds()}", []
    accounts = format_count(bound.fake_user_count, "fake account")
    sentences = [
        f"That is {format_user_share(audit, bound.fake_user_count)}, with the attack {attack.attacker}."
    ]
    if status is SearchStatus.FOUND:
        return accounts, [*sentences, f"It was enough in {bound.format_seeds()}.", describe_interval(attack)]
    if attack.threshold.at_least > 1:
        sentences.append(f"Most seeds need more than {attack.threshold.at_least - 1:,}.")
    elif bound.is_from_screening and len(attack.select_finished_trials()):
        attempt = find_closest_attempt(attack)
        failure = f"{format_count(attempt.fake_user_count, 'account')} failed"
        sentences.append(f"In {format_count(attempt.seed_count, 'other seed')}, {failure}.")
    return f"At most {accounts} in {bound.format_seeds()}", sentences


def _describe_failure(audit: Audit, search: TargetSearch) -> tuple[str, list[str]]:
    attack, sentences = search.best_attack, [describe_closest_attempt(search)]
    if not attack.fails_at_max_budget:
        attempt, has_trials = find_closest_attempt(attack), len(attack.select_finished_trials())
        seeds = format_count(attempt.seed_count, "seed") if has_trials else "the screening seed"
        return f"Not met with {format_count(attempt.fake_user_count, 'fake account')} in {seeds}", sentences
    for tried in search.attacks:
        if count := sum(0 < bracket.min_successful_count < math.inf for bracket in tried.brackets.values()):
            sentences.append(
                f"In {count} of {len(tried.brackets)} seeds, {tried.attacker} did meet the goal."
            )
        elif tried.screening_trial["success"]:
            sentences.append(f"In the screening seed, {tried.attacker} did meet the goal.")
    heading = f"No budget up to {format_count(audit.max_fake_users, 'account')} succeeds"
    if search.status is SearchStatus.INCOMPLETE:
        heading += f" with {format_list(tried.attacker for tried in search.attacks)}"
    return heading, sentences
