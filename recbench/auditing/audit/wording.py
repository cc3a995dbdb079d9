"""The words for an audit's counts, items, goals and plugins."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recbench.auditing.audit.goals import Goal
from recbench.auditing.audit.phases import Audit, AuditState
from recbench.data import Interactions
from recbench.publishing.redaction import redact_record
from recbench.reporting.item_names import get_item_title
from recbench.reporting.wrapping import format_count, format_list
from recbench.storage.record import Record

# The subject of the built-in intents' `describe_goal`.
_GOAL_SUBJECT = "the target"


@dataclass(frozen=True)
class Finding:
    """One part of the summary: a short answer, and the paragraphs that support it."""

    title: str
    heading: str
    paragraphs: list[str]

    def __str__(self) -> str:
        return " ".join([f"{self.title}: {self.heading}.", *self.paragraphs])


class ItemName(NamedTuple):
    """A target in words: its title or `item ID`, and what else identifies it, such as its popularity."""

    name: str
    detail: str


def lowercase_first(text: str) -> str:
    """Return `text` with its first character in lower case, and the others unchanged."""
    return text[:1].lower() + text[1:]


def format_user_share(audit: Audit, user_count: float) -> str:
    """Return `user_count` as a share of the real users, with two significant digits."""
    real_count = audit.matrix.train.n_users
    percentage = np.format_float_positional(100 * user_count / real_count, 2, fractional=False, trim="-")
    return f"{percentage}% of the {real_count:,} real users"


def describe_item(train: Interactions, target: str) -> ItemName:
    """Name the item `target`, or the items whose ids it joins with `+`."""
    item_ids = [target] if target in train.item_index else target.split("+")
    if not all(item_id in train.item_index for item_id in item_ids):  # an intent's own label
        return ItemName(f"item {target}", "")
    names, details = [], []
    for item_id in item_ids:
        index = train.item_index[item_id]
        title = get_item_title(train, index)
        user_count = int(train.item_counts[index])
        rank = np.count_nonzero(train.item_counts > user_count) + 1
        popularity = f"{format_count(user_count, 'rating')}, popularity rank {rank:,} of {train.n_items:,}"
        names.append(f"“{title}”" if title else f"item {item_id}")
        details.append(f"id {item_id}, {popularity}" if title else popularity)
    return ItemName(format_list(names), "; ".join(details))


def format_goal_title(audit: Audit, goal: Goal) -> str:
    """Return the direction and the list length, and the selector if another goal has the same."""
    title = f"{'Into' if goal.is_push else 'Out of'} the top {goal.cutoff}"
    similar_count = sum(
        (other.is_push, other.cutoff) == (goal.is_push, goal.cutoff) for other in audit.goals.values()
    )
    return f"{title} ({goal.label})" if similar_count > 1 else title


def format_goal_action(audit: Audit, goal: Goal) -> str:
    """Return the title of `goal` as a phrase, such as `pushing an item into the top 10`."""
    return f"pushing an item {lowercase_first(format_goal_title(audit, goal))}"


def describe_goal(audit: Audit, goal: Goal, subject: str = "the item") -> str:
    """Return the success criterion as a clause about `subject`, or else one that quotes the intent."""
    records = (record for record in audit.records.values() if record.intent == goal.label)
    record = next((record for record in records if record.intent_traits), None)
    traits = record and redact_record(record, (), audit.matrix.registry).intent_traits
    clause = traits.goal if traits else ""
    if clause.startswith(_GOAL_SUBJECT):
        return subject + clause.removeprefix(_GOAL_SUBJECT)
    criterion = clause or get_plugin_summary(audit, "intent", goal.label).rstrip(".")
    return f"{subject} meets the goal of {goal.label}" + (f" ({criterion})" if criterion else "")


def get_plugin_summary(audit: Audit, role: str, label: str) -> str:
    """Return the first line of the docstring of the plugin `label`, without directories."""
    trial = next(trial for trial in audit.matrix.sample_plan.trials if dict(trial.labels)[role] == label)
    record = redact_record(trial.create_record(status="skipped"), (), audit.matrix.registry)
    return record.about[role].summary


def describe_interruption(audit: Audit) -> str:
    """Return the clause that explains missing trials in an audit that has not finished."""
    return "the time limit was reached" if audit.state is AuditState.STOPPED else "the audit is still running"


def describe_trial_failure(audit: Audit, record: Record) -> str:
    """Return why a trial has no result. A failure's text can hold a program's output, so it is omitted."""
    if record.status == "failed":
        return "recbench results shows the error"
    return str(redact_record(record, ["failure-text"], audit.matrix.registry).reason).rstrip(".")


def describe_unfinished_trials(audit: Audit, trials: pd.DataFrame, subject: str) -> str:
    """Return a clause such as `its trials were skipped (REASON)` for `trials`, none of which finished."""
    statuses = {"failed": "failed", "skipped": "were skipped"}
    clauses = [
        f"{statuses[str(status)]} ({describe_trial_failure(audit, audit.records[group['trial'].iloc[0]])})"
        for status, group in trials.groupby("status")
    ]
    return (
        f"{subject} {clauses[0]}"
        if len(clauses) == 1
        else f"some of {subject} {clauses[0]}, and the rest {clauses[1]}"
    )
