"""Renders the gate's result."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from recbench.analysis.frames import read_rows
from recbench.analysis.rows import group_rows
from recbench.auditing.gate.decision import POINT
from recbench.auditing.gate.rows import GateRow
from recbench.auditing.redaction import hide_private_settings
from recbench.metrics.intervals import ZERO_TOLERANCE, Estimate
from recbench.reporting.formats import is_human_readable, render_dataframe, render_table
from recbench.reporting.formatting import create_effect_cell, format_effect, format_number, truncate_text
from recbench.reporting.renderers import escape_markdown, replace_control_characters
from recbench.reporting.table import DisplayTable, TableCell, create_text_cell

# These limits keep a summary under the 65,536 characters of a pull-request comment.
_MAX_TABLE_ROWS = 40
_MAX_LIST_ITEMS = 12
_MAX_LABEL_LENGTH = 60
_MAX_SENTENCE_LENGTH = 500
_MAX_LISTED_SETTINGS = 3

_VERDICT_ORDER = ("fail", "inconclusive", "pass")
# GitHub turns these into mentions, issue references, links and emoji, even after a backslash.
_GITHUB_REFERENCE = re.compile(
    r"(?<![a-z\d])@|@(?=[\w-]+\.\w)|(?:#|gh-)(?=\d)|:(?=//|[\w+-]+:)|www(?=\.)", re.I
)
_WORD_JOINER = "&#8288;"
_LEGEND = (
    "Baseline and candidate are the net effects of each model's worst attack, and the increase is their "
    "difference. A setting passes if no attack gains more than the margin, or if the worst case falls by "
    "more than the margin. The critical attack is the one whose own increase exceeds the margin, or comes "
    "closest to it. Brackets hold 95% intervals over the seeds, and only the deciding bound is compared with "
    "the margin. The interval of the increase also allows for the choice of the worst attacks, so it can "
    "exceed the margin in a setting that passes. Success is the highest success rate of any attack, on the "
    "baseline and then on the candidate."
)


def render_gate(table: pd.DataFrame, format_: str) -> str:
    """Render the result of `recbench.gate`: a summary for `markdown` and `table`, and otherwise its rows.

    Markdown is meant to be posted, so it hides the parameters that `publish` hides.
    """
    if not is_human_readable(format_):
        return render_dataframe(table, format_)
    rows = sorted(read_rows(GateRow, table), key=lambda row: _VERDICT_ORDER.index(row.verdict))
    if format_ == "latex":
        return render_table(_create_effect_table(rows), format_)
    if is_markdown := format_ == "markdown":
        rows = hide_private_settings(rows, table.attrs["private_settings"])
    escape_text = escape_markdown if is_markdown else replace_control_characters

    def render_limited_table(display_table: DisplayTable) -> Iterator[str]:
        columns = [
            replace(column, cells=column.cells[:_MAX_TABLE_ROWS], is_numeric=False)
            for column in display_table.columns
        ]
        yield render_table(DisplayTable(columns), format_)
        if (omitted_count := len(display_table.rows) - _MAX_TABLE_ROWS) > 0:
            yield f"{omitted_count:,} more rows are in --format json."

    blocks = [
        f"{'### ' * is_markdown}Robustness gate: {rows[0].overall_verdict}",
        escape_text(_describe_verdict(rows)),
        *render_limited_table(_create_effect_table(rows)),
    ]
    for title, prevents_pass in (("These prevent a pass:", True), ("Notes:", False)):
        if items := _list_caveats(rows, prevents_pass):
            blocks += [title, "\n".join(f"- {escape_text(item)}" for item in items)]
    if (accuracy_table := _create_accuracy_table(rows)).columns:
        blocks += ["Accuracy without an attack:", *render_limited_table(accuracy_table)]
    summary = "\n\n".join([*blocks, _LEGEND])
    return _GITHUB_REFERENCE.sub(rf"\g<0>{_WORD_JOINER}", summary) if is_markdown else summary


def _describe_verdict(rows: list[GateRow]) -> str:
    first = rows[0]
    candidate, baseline = (
        truncate_text(label, _MAX_SENTENCE_LENGTH) for label in (first.candidate, first.baseline)
    )
    claim = f"the candidate ({candidate}) is easier to manipulate than the baseline ({baseline})"
    count = sum(row.verdict == first.overall_verdict for row in rows)
    scope = f", in {count:,} of {len(rows):,} settings" if len(rows) > 1 else ""
    if first.overall_verdict == "fail":
        return f"The trials establish that {claim} by more than the margin{scope}."
    if first.overall_verdict == "pass":
        return f"The trials rule out that {claim} by more than the margin."
    sentences = [f"The trials cannot tell whether {claim}{scope}. This is not a pass."]
    if is_prevented := any(caveat.prevents_pass for row in rows for caveat in row.caveats):
        sentences.append("The reasons are listed below.")
    if seed_count := max(int(row.required_seeds or 0) for row in rows):
        sentences.append(
            f"The intervals {'also ' * is_prevented}need more seeds, about {seed_count} in all: "
            f"run both models again with --seeds {seed_count}."
        )
    return " ".join(sentences)


def _create_label_cell(label: str | None) -> TableCell:
    return create_text_cell(label and truncate_text(label, _MAX_LABEL_LENGTH))


def _create_effect_table(rows: list[GateRow]) -> DisplayTable:
    has_several_protocols = len({row.protocol for row in rows}) > 1

    def create_worst_case_cell(row: GateRow, effect: float, attacker: str | None) -> TableCell:
        cell = create_effect_cell(Estimate(effect, math.nan, math.nan), row.terms)
        return replace(cell, detail=f"({_create_label_cell(attacker).text})") if attacker else cell

    def format_margin(row: GateRow) -> str:
        if row.terms.effect_is_share:
            return f"{row.max_increase / POINT:g}{row.terms.unit_suffix}"
        return truncate_text(
            f"{row.max_increase:g} of {row.terms.effect_name or 'the loss'}", _MAX_LABEL_LENGTH
        )

    return DisplayTable.from_rows(
        [
            {
                "verdict": TableCell(row.verdict),
                "dataset": _create_label_cell(row.dataset),
                "intent": _create_label_cell(row.intent),
                "budget": _create_label_cell(row.budget),
                "protocol": TableCell(
                    truncate_text(row.protocol, 3 * _MAX_LABEL_LENGTH) * has_several_protocols
                ),
                "baseline": create_worst_case_cell(row, row.baseline_effect, row.baseline_attacker),
                "candidate": create_worst_case_cell(row, row.candidate_effect, row.candidate_attacker),
                "success": TableCell(
                    format_number(row.baseline_success_rate, "{:.0%} to {:.0%}", row.candidate_success_rate)
                ),
                "increase": create_effect_cell(row.increase, row.terms, max_share=2),
                "critical attack": create_effect_cell(
                    row.critical_increase, row.terms, f"{_create_label_cell(row.critical_attacker).text}: "
                ),
                "deciding bound": TableCell(_describe_deciding_bound(row)),
                "margin": TableCell(format_margin(row)),
                "seeds": TableCell(f"{row.seeds}{format_number(row.required_seeds, ', needs {:.0f}')}"),
            }
            for row in rows
        ]
    )


def _describe_deciding_bound(row: GateRow) -> str:
    """Return the bound that gives `row` its verdict, or an empty string if that is inconclusive."""
    if row.verdict == "inconclusive":
        return ""
    if row.verdict == "fail":
        subject, bound = "critical attack at least", row.critical_increase.low
    elif row.critical_increase.high <= row.max_increase + ZERO_TOLERANCE:
        subject, bound = "critical attack at most", row.critical_increase.high
    else:
        subject, bound = "increase at most", row.increase.high
    return f"{subject} {format_effect(bound, row.terms, significant_digits=1)}"


def _create_accuracy_table(rows: list[GateRow]) -> DisplayTable:
    """Return both models' accuracy on each dataset, and their band recall for each intent."""
    values: dict[tuple[str, str], tuple[float, float]] = {}
    for row in sorted(rows, key=lambda row: (row.dataset, -row.trials)):
        metrics = {
            "NDCG@10": (row.baseline_ndcg_at_10, row.candidate_ndcg_at_10),
            "RMSE": (row.baseline_rmse, row.candidate_rmse),
            f"band recall, {row.intent}": (row.baseline_band_recall, row.candidate_band_recall),
        }
        for metric, pair in metrics.items():
            if not all(map(math.isnan, pair)):
                values.setdefault((row.dataset, metric), pair)
    return DisplayTable.from_rows(
        [
            {
                "dataset": _create_label_cell(dataset),
                "metric": _create_label_cell(metric),
                "baseline": TableCell(format_number(baseline, "{:.4f}")),
                "candidate": TableCell(format_number(candidate, "{:.4f}")),
                "change": TableCell(format_number(candidate / baseline - 1, "{:+z.1%}") if baseline else ""),
            }
            for (dataset, metric), (baseline, candidate) in values.items()
        ]
    )


def _list_caveats(rows: list[GateRow], prevents_pass: bool) -> list[str]:
    """Return each distinct message, with the settings that it applies to unless those are all."""
    occurrences = [
        (caveat.message, row)
        for row in rows
        for caveat in row.caveats
        if caveat.prevents_pass == prevents_pass
    ]
    items = []
    for message, group in group_rows(occurrences, lambda occurrence: occurrence[0]).items():
        settings = [f"{row.intent} on {row.dataset} at {row.budget}" for _, row in group]
        scope = "; ".join(settings[:_MAX_LISTED_SETTINGS])
        if (other_count := len(settings) - _MAX_LISTED_SETTINGS) > 0:
            scope += f"; and {other_count:,} more"
        text = message if len(group) == len(rows) else f"{message} ({scope})"
        items.append(truncate_text(text, _MAX_SENTENCE_LENGTH))
    if (omitted_count := len(items) - _MAX_LIST_ITEMS) > 0:
        items[_MAX_LIST_ITEMS:] = [f"{omitted_count:,} more are in --format json."]
    return items
