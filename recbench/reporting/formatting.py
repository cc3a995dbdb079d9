"""Formatting of the numbers, titles and notes that all boards share."""

import math
from typing import Any

import pandas as pd

from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import AttackCost, Completeness, IntentTerms, Setting
from recbench.metrics.intervals import ZERO_TOLERANCE, Estimate
from recbench.reporting.table import TableCell

PROTOCOL_1_DESCRIPTION = (
    "Under protocol 1, promote-item and demote-item succeed by a change in the target's mean rank, "
    "whatever its exposure. An effect on an item's rank is in log2 ranks: +1 halves or doubles it."
)
# Stands for a number that does not exist, where an empty cell could be read as zero.
NOT_APPLICABLE = "n/a"
_MAX_REASON_LENGTH = 80


def format_setting(setting: Setting) -> str:
    """Return a board's intent, dataset, budget, defence and protocol as a title."""
    defence = format_defence_suffix(setting.defence)
    return f"{setting.intent} on {setting.dataset}, budget {setting.budget}{defence} ({setting.protocol})"


def format_defence_suffix(defence: str | None) -> str:
    """Return `, defended by NAME`, or an empty string if there is no `defence`."""
    return f", defended by {defence}" if defence else ""


def describe_terms(setting: Setting, terms: IntentTerms) -> str:
    """Return sentences that say what a board's effect and success mean."""
    if setting.is_protocol_1:
        return PROTOCOL_1_DESCRIPTION
    sentences = [f"The effect is the {terms.describe_change()}."]
    if terms.goal:
        sentences.append(f"An attack succeeds if {terms.goal}.")
    return " ".join(sentences)


def format_number(value: Any, template: str, *arguments: Any) -> str:
    """Return `template.format(value, *arguments)`, or an empty string if `value` is missing."""
    return "" if pd.isna(value) else template.format(value, *arguments)


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters, including a trailing ellipsis."""
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def format_effect(effect: float, terms: IntentTerms, significant_digits: int = 2) -> str:
    """Return the signed `effect`, times 100 if it is a share, with at least `significant_digits`.

    An effect under `ZERO_TOLERANCE` is only the intent's tie-break, and prints as zero.
    """
    value, decimals = (100 * effect, 1) if terms.effect_is_share else (effect, 2)
    if ZERO_TOLERANCE <= abs(effect) < math.inf:
        decimals = max(decimals, significant_digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:+z.{decimals}f}"


def clip_interval(estimate: Estimate, minimum: float, maximum: float) -> Estimate:
    """Limit the bounds to the possible range. A limit that the value itself exceeds does not apply."""
    value, low, high = estimate
    # An intent's tie-break can put the value just outside the range.
    return Estimate(
        value,
        minimum if low < minimum <= value + ZERO_TOLERANCE else low,
        maximum if value - ZERO_TOLERANCE <= maximum < high else high,
    )


def clip_effect(effect: Estimate, terms: IntentTerms, max_share: float = 1) -> Estimate:
    """Limit the interval of a change of a share to `max_share` in both directions."""
    return clip_interval(effect, -max_share, max_share) if terms.effect_is_share else effect


def create_effect_cell(
    effect: Estimate, terms: IntentTerms, prefix: str = "", *, max_share: float = 1
) -> TableCell:
    """Return a cell with the effect and its unit after `prefix`, and its interval, if any, as the detail.

    `max_share` is the largest possible magnitude of a share's change: 2 for a difference of two effects.
    """
    if math.isnan(effect.value):
        return TableCell()
    text = prefix + format_effect(effect.value, terms) + terms.unit_suffix
    if math.isnan(effect.low):
        return TableCell(text, effect.value)
    bounds = clip_effect(effect, terms, max_share)[1:]
    low, high = (format_effect(bound, terms, significant_digits=1) for bound in bounds)
    if not float(low) <= float(format_effect(effect.value, terms)) <= float(high):  # only by rounding
        low, high = (format_effect(bound, terms) for bound in bounds)
    return TableCell(text, effect.value, detail=f"[{low}, {high}]")


def create_rate_cell(rate: Estimate) -> TableCell:
    """Return a cell with a difference of rates in points, and its interval, if any, as the detail."""
    if math.isnan(rate.value):
        return TableCell()
    text, low, high = (f"{100 * number:+z.0f}" for number in rate)
    return TableCell(text, rate.value, detail="" if math.isnan(rate.low) else f"[{low}, {high}]")


def create_change_cell(change: Estimate, template: str = "{:+z.1f}", prefix: str = "") -> TableCell:
    """Return a cell with a share in percent after `prefix`, and its interval, if any, as the detail."""
    if math.isnan(change.value):
        return TableCell()
    text, low, high = (template.format(100 * number) for number in change)
    detail = "" if math.isnan(change.low) else f"[{low}, {high}]"
    return TableCell(f"{prefix}{text}%", change.value, detail=detail)


def format_cost_budget(amount: float, cost: AttackCost) -> str:
    """Return an `amount` in the unit of `cost`: a percentage or a number of users, or a radius."""
    if cost.budget_unit == "share":
        return f"{float(f'{100 * amount:.3g}'):g}%"
    if cost.budget_unit != "users":
        return f"{cost.budget_unit}:{amount:.3g}"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def create_cost_cell(cost: AttackCost) -> TableCell:
    """Return a cell such as `2.4% [1.2%, 5%]`, `0.5% or less` or `over 8%`, with the interval as detail."""
    if cost.attack_cost_relation is None:
        return TableCell()
    value, low, high = (
        f"over {format_cost_budget(cost.max_budget, cost)}"
        if math.isnan(amount)
        else format_cost_budget(amount, cost)
        for amount in (cost.attack_cost, cost.attack_cost_low, cost.attack_cost_high)
    )
    return TableCell(
        f"{value} or less" if cost.attack_cost_relation == "at most" else value,
        # A cost beyond the grid sorts after every cost on it.
        2 * cost.max_budget if cost.attack_cost_relation == "over" else cost.attack_cost,
        detail="" if math.isnan(cost.attack_cost_low) else f"[{low}, {high}]",
    )


def format_marks(recommender: str, marks: str | None) -> str | None:
    """Return the `marks` of `recommender`. The model that others are compared with is named as that."""
    is_baseline = get_plugin_name(recommender) == "popularity"
    return (
        marks.replace("no better than popularity", "the baseline for accuracy")
        if marks and is_baseline
        else marks
    )


def format_notes(marks: str | None, completeness: Completeness) -> str:
    """Return a row's marks, what it lacks, and its failed and skipped counts."""
    counts = {"failed": completeness.failed, "skipped": completeness.skipped}
    unfinished = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    if unfinished and completeness.reason:
        unfinished += f": {truncate_text(completeness.reason, _MAX_REASON_LENGTH)}"
    return "; ".join(filter(None, [marks, completeness.mismatch, unfinished]))


def describe_excluded_victims(names: str | None) -> str:
    """Return a sentence that names the marked recommenders that pooled rows leave out, if there are any."""
    return f"Pooled rows and ranks leave out the marked recommenders: {names}." if names else ""
