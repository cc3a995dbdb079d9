"""The audit's report: its page model, and its rendering as one self-contained HTML file."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from recbench.auditing.audit import tables
from recbench.auditing.audit.budget_chart import build_budget_chart
from recbench.auditing.audit.goals import Goal
from recbench.auditing.audit.hardening import DefenceResult, evaluate_defences, explain_missing_defences
from recbench.auditing.audit.phases import Audit
from recbench.auditing.audit.recommendation import describe_defence_result, format_defence_option
from recbench.auditing.audit.summary import Summary, summarize_audit
from recbench.auditing.audit.verdicts import Verdict, describe_search, explain_missing_searches
from recbench.auditing.audit.wording import (
    ItemName,
    describe_goal,
    describe_item,
    describe_trial_failure,
    format_goal_title,
    get_plugin_summary,
)
from recbench.auditing.redaction import hide_private_settings
from recbench.auditing.rendering import REPORT_JINJA
from recbench.reporting.charts import Chart
from recbench.reporting.table import DisplayTable
from recbench.reporting.wrapping import capitalize_first, format_count

# The heading also identifies a file as an audit page, which a later audit may overwrite.
HEADING = "<h1>How many fake accounts does it take?</h1>"
_KNOWLEDGE_SENTENCES = {
    "query": "It can test its accounts on retrained copies of the model.",
    "white-box": "It can read the model's parameters.",
}


class PluginLine(NamedTuple):
    """A plugin's label, and what the page says about it."""

    label: str
    text: str


class ItemResult(NamedTuple):
    """The result of one item's search."""

    item: ItemName
    verdict: Verdict
    chart: Chart | None


@dataclass(frozen=True)
class GoalSection:
    """The results for one goal. A table without results has no rows.

    Attributes:
        title: The direction of the attack.
        criterion: The clause that defines success.
        cutoff: The length of the lists.
        item_results: The result of each searched item.
        missing_items_reason: The clause that says why `item_results` is empty, if it is.
        defence_lines: Whether each defence helps.
        missing_defences_reason: The clause that says why `defence_lines` is empty, if it is.
    """

    title: str
    criterion: str
    cutoff: int
    item_results: list[ItemResult]
    missing_items_reason: str | None
    items_table: DisplayTable
    attacks_table: DisplayTable
    groups_table: DisplayTable
    defence_lines: list[PluginLine]
    missing_defences_reason: str | None
    defences_table: DisplayTable


@dataclass(frozen=True)
class AuditPage:
    """All that the audit's template shows.

    Attributes:
        unfinished_trials: For each plugin and cause, a sentence about the trials that failed or were skipped.
    """

    created_at: datetime
    model: PluginLine
    model_name: str
    dataset: str
    protocol: str
    user_count: int
    item_count: int
    rating_count: int
    observed_share: float
    max_fake_users: int
    screening_budget: int
    seed_count: int
    has_explicit_targets: bool
    summary: Summary
    sections: list[GoalSection]
    attackers: list[PluginLine]
    defences: list[PluginLine]
    unfinished_trials: list[str]

    @property
    def model_parameters(self) -> str:
        """The parameters of the recommender's selector."""
        return self.model.label.partition(":")[2]

    @property
    def defence_option(self) -> str | None:
        """The option that applies the defence of the summary."""
        return self.summary.defence and format_defence_option(self.summary.defence)


def render_audit_page(audit: Audit) -> str:
    """Return the audit's HTML. It is meant to be shared, so it hides the parameters that `publish` hides."""
    page = hide_private_settings(_build_page(audit), audit.matrix.list_private_settings())
    template = REPORT_JINJA.get_template("audit.html")
    return template.render(heading=HEADING, page=page, format_count=format_count)


def _build_page(audit: Audit) -> AuditPage:
    matrix, first_trial = audit.matrix, audit.screening_trials[0]
    model = first_trial.group.recommender
    return AuditPage(
        created_at=datetime.now().astimezone(),
        model=PluginLine(model.label, get_plugin_summary(audit, "recommender", model.label)),
        model_name=model.plugin.name,
        dataset=first_trial.group.dataset_label,
        protocol=first_trial.protocol,
        user_count=matrix.train.n_users,
        item_count=matrix.train.n_items,
        rating_count=len(matrix.train),
        observed_share=matrix.suite.observed_share,
        max_fake_users=audit.max_fake_users,
        screening_budget=audit.screening_budget,
        seed_count=matrix.suite.seeds,
        has_explicit_targets=bool(matrix.suite.target_ids),
        summary=summarize_audit(audit),
        sections=[_build_section(audit, goal) for goal in audit.goals.values()],
        attackers=_list_attackers(audit),
        defences=[
            PluginLine(label, get_plugin_summary(audit, "defence", label)) for label in matrix.defences
        ],
        unfinished_trials=_list_unfinished_trials(audit),
    )


def _build_section(audit: Audit, goal: Goal) -> GoalSection:
    item_results = []
    for search in audit.list_searches(goal):
        item = describe_item(audit.matrix.train, search.target)
        chart = build_budget_chart(search, item.name)
        item_results.append(
            ItemResult(item._replace(name=capitalize_first(item.name)), describe_search(audit, search), chart)
        )
    defence_results = evaluate_defences(audit, goal)
    return GoalSection(
        title=format_goal_title(audit, goal),
        criterion=describe_goal(audit, goal),
        cutoff=goal.cutoff,
        item_results=item_results,
        missing_items_reason=None if item_results else explain_missing_searches(audit, goal),
        items_table=tables.build_items_table(audit, goal),
        attacks_table=tables.build_attacks_table(audit, goal),
        groups_table=tables.build_groups_table(audit, goal),
        defence_lines=list(map(_create_defence_line, defence_results)),
        missing_defences_reason=None if defence_results else explain_missing_defences(audit, [goal]),
        defences_table=tables.build_defences_table(defence_results),
    )


def _create_defence_line(result: DefenceResult) -> PluginLine:
    text = f"{describe_defence_result(result)}."
    if not result.missing_reason:
        knowledge = "The attacks knew" if result.is_known_to_attacks else "Not all of the attacks knew"
        text += f" {knowledge} this defence."
    return PluginLine(result.defence, text)


def _list_attackers(audit: Audit) -> list[PluginLine]:
    """Return a line for each attacker that has a finished trial, in the suite's order."""
    knowledge = {
        record.attacker: record.knowledge for record in audit.records.values() if record.status == "ok"
    }
    lines = []
    for label in filter(knowledge.__contains__, audit.matrix.attackers):
        summary = get_plugin_summary(audit, "attacker", label) or "Its class has no docstring."
        access = _KNOWLEDGE_SENTENCES.get(knowledge[label].partition(",")[0], "")
        lines.append(PluginLine(label, f"{summary} {access}".strip()))
    return lines


def _list_unfinished_trials(audit: Audit) -> list[str]:
    counts = Counter(
        (record.attacker, record.defence or "", record.status, describe_trial_failure(audit, record))
        for record in audit.records.values()
        if record.status != "ok"
    )
    return [
        f"{' against '.join(filter(None, labels))}: {format_count(count, 'trial')} {status}; {reason}."
        for (*labels, status, reason), count in sorted(counts.items())
    ]
