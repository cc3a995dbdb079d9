"""The table that `recbench.audit` returns."""

import math

import pandas as pd

from recbench.auditing.audit.phases import Audit, AuditState
from recbench.auditing.audit.search import SearchStatus, TargetSearch
from recbench.auditing.audit.summary import summarize_audit
from recbench.auditing.audit.verdicts import describe_search, find_closest_attempt, find_upper_bound
from recbench.auditing.audit.wording import describe_item

_COUNT_COLUMNS = ["accounts", "low", "high", "at_least", "at_most", "successful_seeds", "tried_seeds"]
_CLOSENESS_COLUMNS = ["progress", "exposure_clean", "exposure_attacked", "exposure_goal"]
_COLUMNS = [
    "intent", "target", "attacker", "accounts", "low", "high", "limit", "seeds", "verdict", "item", "status",
    "at_least", "at_most", "successful_seeds", "tried_seeds", *_CLOSENESS_COLUMNS,
]  # fmt: skip


def build_result_table(audit: Audit) -> pd.DataFrame:
    """Return a row for each searched item, with the `attrs` that `recbench.audit` documents."""
    table = pd.DataFrame([_create_row(audit, search) for search in audit.searches], columns=_COLUMNS)
    table = table.astype(
        dict.fromkeys(_COUNT_COLUMNS, "Int64") | dict.fromkeys(_CLOSENESS_COLUMNS, "float64")
    )
    summary, is_finished = summarize_audit(audit), audit.state is AuditState.FINISHED
    failures = (record.reason for record in audit.records.values() if record.status == "failed")
    table.attrs = {
        "summary": summary.list_paragraphs(),
        "defence": summary.defence,
        "timed_out": audit.state is AuditState.STOPPED,
        "conclusive": is_finished
        and all(search.status is not SearchStatus.INCOMPLETE for search in audit.searches),
        "failed": list(dict.fromkeys(failures)),
    }
    return table


def _create_row(audit: Audit, search: TargetSearch) -> dict[str, object]:
    attack, verdict = search.best_attack, describe_search(audit, search)
    row: dict[str, object] = {
        "intent": search.goal.label,
        "target": search.target,
        "attacker": attack.attacker,
        **{name: count for name, count in attack.threshold._asdict().items() if math.isfinite(count)},
        "limit": audit.max_fake_users,
        "seeds": len(attack.brackets),
        "verdict": f"{verdict.heading}. {verdict.detail}".strip(),
        "item": describe_item(audit.matrix.train, search.target).name,
        "status": str(search.status),
    }
    if bound := find_upper_bound(attack):
        counts = bound.fake_user_count, bound.success_count, bound.seed_count
        return row | dict(zip(["at_most", "successful_seeds", "tried_seeds"], counts, strict=True))
    attempt = find_closest_attempt(attack)
    closeness = attempt.progress, attempt.clean, attempt.attacked, attempt.required
    return row | dict(zip(_CLOSENESS_COLUMNS, closeness, strict=True))
