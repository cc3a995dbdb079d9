"""The ranked table that `recbench run` prints, and the definitions of its columns."""

import math
import string
from dataclasses import dataclass, replace

from recbench.analysis.defended_trials import NO_AWARE_ATTACK
from recbench.analysis.rows import CostRow, DefenceRow, RobustnessRow, SuccessRow
from recbench.analysis.run_ranking import RankedRow, RunRanking
from recbench.analysis.trials import is_evaluated_on_ratings
from recbench.metrics.intervals import Estimate
from recbench.reporting.columns import create_removed_effect_cell
from recbench.reporting.formatting import create_cost_cell, create_effect_cell, format_marks
from recbench.reporting.renderers import render_text
from recbench.reporting.table import DisplayTable, TableCell, create_numeric_cell, create_text_cell
from recbench.reporting.wrapping import MAX_WIDTH, shorten_labels

ROLES_BY_KIND = {
    "cost": "recommender",
    "robustness": "recommender",
    "success": "attacker",
    "defence": "defence",
}
_WORST_ATTACKER = "worst attacker"
_MAX_LABEL_LENGTH, _MAX_ATTACKER_LENGTH, _MIN_LABEL_LENGTH = 60, 24, 16
# In the order in which they are dropped from a table that is too wide.
_OPTIONAL_HEADERS = ("control", _WORST_ATTACKER, "NDCG@10", "RMSE", "attack cost")
_OPTIONAL_DEFENCE_HEADERS = ("attack cost", _WORST_ATTACKER, "recall")
_DEFINITIONS = {
    "rank": "Rank: a new one starts where all rows above clearly differ from all below.",
    "attack cost": "Attack cost: the budget at which half of the trials succeed.",
    "success": "Success: the share of trials that succeed.",
    "control": "Control: the same without the attack.",
    _WORST_ATTACKER: "Worst attacker: the one with the largest effect.",
    "NDCG@10": "NDCG@10: accuracy without an attack.",
    "RMSE": "RMSE: rating error without an attack.",
    "removed": "Removed: the share of the undefended effect; unclear if that may be zero.",
    "NDCG": "NDCG: the defence's change of NDCG@10, without an attack.",
    "error": "Error: the defence's change of RMSE, without an attack.",
    "recall": "Recall: its change of the recall on items as popular as the targets.",
}


@dataclass(frozen=True)
class RunTable:
    """The lines of a table, with its column definitions and the reasons why rows have no rank.

    Attributes:
        labels: The text that stands for each label in the table.
    """

    lines: list[str]
    definitions: str
    footnotes: str
    labels: dict[str, str]


def get_effect(row: RankedRow) -> Estimate:
    """Return the net effect that `row` is ranked by."""
    return (row if isinstance(row, CostRow) else row.outcome).effect_estimate


def build_run_table(ranking: RunRanking, indices: list[int]) -> RunTable:
    """Return the table for the rows of `ranking` at `indices`. A line of dots stands for the rows between."""
    role, rows = ROLES_BY_KIND[ranking.kind], [ranking.rows[index] for index in indices]
    reasons = dict.fromkeys(filter(None, map(_get_unranked_reason, rows)))
    letters = dict(zip(reasons, string.ascii_letters, strict=False))
    shows_rmse = is_evaluated_on_ratings(ranking.trials)
    names = {role: [row.name for row in ranking.rows]}
    if role == "defence":
        names["recommender"] = [row.recommender for row in ranking.rows]
    shows_recommender = len(set(names.get("recommender", ()))) > 1
    cell_rows = [
        {
            "rank": TableCell(_format_rank(row, letters)),
            "recommender": TableCell(row.recommender if shows_recommender else ""),
            role: TableCell(row.name),
            "effect": create_effect_cell(get_effect(row), row.terms),
            **_create_detail_cells(row, shows_rmse),
        }
        for row in rows
    ]
    headers = [column.header for column in DisplayTable.from_rows(cell_rows).columns]
    lines, labels, headers = _fit_to_width(cell_rows, headers, names)
    header_line_count = len(lines) - len(rows)
    for position in reversed(range(1, len(indices))):
        if omitted_count := indices[position] - indices[position - 1] - 1:
            lines.insert(header_line_count + position, f"...   {omitted_count:,} rows left out")
    definitions = _DEFINITIONS | {"effect": _define_effect(ranking)}
    if role == "defence" and shows_recommender:
        definitions["rank"] = "Rank: among the defences of one recommender."
    return RunTable(
        lines,
        " ".join(definitions[header] for header in headers if header in definitions),
        " ".join(f"({letter}) No rank: {reason}." for reason, letter in letters.items()),
        labels,
    )


def _fit_to_width(
    cell_rows: list[dict[str, TableCell]], headers: list[str], names: dict[str, list[str]]
) -> tuple[list[str], dict[str, str], list[str]]:
    """Shorten the labels, and then drop columns, until the lines fit. Return lines, labels and headers.

    `names` has the labels of all rows, shown or not, for each column of plugins.
    """
    attackers = [cells[_WORST_ATTACKER].text for cells in cell_rows if _WORST_ATTACKER in cells]
    optional_headers = _OPTIONAL_DEFENCE_HEADERS if "defence" in names else _OPTIONAL_HEADERS
    droppable = [header for header in optional_headers if header in headers]
    label_length = _MAX_LABEL_LENGTH
    while True:
        texts = {
            **{header: shorten_labels(labels, label_length) for header, labels in names.items()},
            _WORST_ATTACKER: shorten_labels(
                attackers, min(max(label_length // 2, len(_WORST_ATTACKER)), _MAX_ATTACKER_LENGTH)
            ),
        }
        table = DisplayTable.from_rows(
            [
                {
                    key: TableCell(texts[key][cells[key].text]) if key in texts else cells[key]
                    for key in headers
                }
                for cells in cell_rows
            ]
        )
        # Cells with and without an interval share a column, so only left alignment lines up their values.
        lines = render_text(
            DisplayTable([replace(column, is_numeric=False) for column in table.columns])
        ).splitlines()
        excess_width = max(map(len, lines)) - MAX_WIDTH
        if excess_width <= 0 or (label_length == _MIN_LABEL_LENGTH and not droppable):
            return lines, {label: text for header in names for label, text in texts[header].items()}, headers
        if label_length > _MIN_LABEL_LENGTH:
            label_length = max(label_length - math.ceil(excess_width / 2), _MIN_LABEL_LENGTH)
        else:
            dropped_header, label_length = droppable.pop(0), _MAX_LABEL_LENGTH
            headers = [header for header in headers if header != dropped_header]


def _create_detail_cells(row: RankedRow, shows_rmse: bool) -> dict[str, TableCell]:
    if isinstance(row, CostRow):
        cells = {"attack cost": create_cost_cell(row.cost)}
    else:
        cells = {"success": create_numeric_cell(row.outcome.success_rate, "{:.0%}")}
    match row:
        case SuccessRow():
            return cells | {"control": create_numeric_cell(row.outcome.control_rate, "{:.0%}")}
        case DefenceRow(accuracy_changes=changes):
            header, change = (
                ("error", changes.rmse_change) if shows_rmse else ("NDCG", changes.ndcg_at_10_change)
            )
            return {
                "removed": _create_removed_cell(row),
                **cells,
                _WORST_ATTACKER: create_text_cell(row.worst_attacker),
                header: create_numeric_cell(change.value, "{:+z.1%}"),
                "recall": create_numeric_cell(changes.band_recall_change.value, "{:+z.1%}"),
            }
        case CostRow() | RobustnessRow():
            header, accuracy = "NDCG@10", row.accuracy.ndcg_at_10
            if shows_rmse:
                header, accuracy = "RMSE", row.accuracy.rmse
            return cells | {
                _WORST_ATTACKER: create_text_cell(row.worst_attacker),
                header: create_numeric_cell(accuracy, "{:.3f}"),
            }


def _create_removed_cell(row: DefenceRow) -> TableCell:
    """The table has no room for the interval, so a share that lacks one is not shown."""
    text = create_removed_effect_cell(row).text
    return TableCell("unclear" if text and math.isnan(row.effect_removed.low) else text)


def _get_unranked_reason(row: RankedRow) -> str | None:
    marks = None if isinstance(row, SuccessRow) else format_marks(row.recommender, row.marks)
    if not marks and row.completeness.mismatch == NO_AWARE_ATTACK:
        return f"{NO_AWARE_ATTACK}; add one that does, such as adaptive"
    if marks or row.completeness.is_complete:
        return marks
    return (
        "some trials failed, were skipped or are missing"
        if row.completeness.coverage > 0
        else "no trial finished"
    )


def _format_rank(row: RankedRow, letters: dict[str, str]) -> str:
    if row.rank is not None:
        return str(row.rank)
    reason = _get_unranked_reason(row)
    return f"({letters[reason]})" if reason in letters else ""


def _define_effect(ranking: RunRanking) -> str:
    terms = ranking.rows[0].terms
    row, subject = ranking.rows[0], "the attack's" if ranking.kind == "success" else "the worst attack's"
    if isinstance(row, CostRow) and len(row.curve) > 1:
        subject = f"the mean over the budgets of {subject}"
    return (
        f"Effect: {subject} {terms.describe_change()}, net of a control "
        "without the attack; positive favours the attacker. Brackets are 95% intervals over seeds."
    )
