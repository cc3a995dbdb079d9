"""The tables of the site's boards. Each net effect links to a dialog with the commands that reproduce it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from recbench.analysis.rows import (
    AccuracyChanges,
    CleanAccuracy,
    Completeness,
    CostRow,
    DefenceRow,
    DetectionRow,
    RobustnessRow,
    SuccessRow,
)
from recbench.analysis.run_ranking import RankedRow
from recbench.analysis.trial_view import TrialView
from recbench.analysis.trials import is_evaluated_on_ratings
from recbench.metrics.intervals import Estimate
from recbench.publishing.boards import Board, CostBoard, DefenceBoard
from recbench.publishing.descriptions import summarize_row
from recbench.publishing.heat_scale import HeatScale
from recbench.publishing.names import DisplayName
from recbench.reporting.columns import (
    DETECTION_COLUMNS,
    create_accuracy_change_cell,
    create_mean_effect_cell,
    create_own_effect_cell,
    create_p_value_cell,
    create_removed_effect_cell,
    create_worst_effect_cell,
)
from recbench.reporting.formatting import create_cost_cell, create_effect_cell, format_notes
from recbench.reporting.table import DisplayTable, TableCell, TableColumn, create_numeric_cell
from recbench.reporting.wrapping import capitalize_first

# Returns the link to the dialog of a row's cell, or None where the output has no dialogs.
type LinkFactory[*Cell] = Callable[[*Cell], str | None]

_KNOWLEDGE_LABELS = {"data": "data", "query": "data, queries", "white-box": "the model"}
_DETECTION_HEADERS = ("precision", "recall", "AUC", "real users lost", "accuracy lost")
_MAX_HEADERS_WITH_PARAMETERS = 6
_RANK_DEFINITION = (
    "It follows the net effect. A new rank starts only where every row above differs significantly from "
    "every row below."
)
_WORST_CASE_INTERVAL = "Brackets hold a 95% interval over seeds, which holds for all attackers at once."


@dataclass(frozen=True)
class Column[Row]:
    """A column.

    Attributes:
        definition: Sentences for the list of the table's columns.
        detail: Smaller text under the header.
        link: The header's URL.
    """

    header: str
    create_cell: Callable[[Row], TableCell]
    definition: str = ""
    detail: str = ""
    link: str | None = None


@dataclass(frozen=True)
class SiteTable:
    """A table, the definition of each column by its header, and the scale of its shaded cells."""

    table: DisplayTable
    definitions: dict[str, str]
    scale: HeatScale | None = None


class AccuracyMetric(NamedTuple):
    """The measure of accuracy that suits an intent."""

    name: str
    direction: str
    description: str
    get_value: Callable[[CleanAccuracy], float]
    get_change: Callable[[AccuracyChanges], Estimate]


def get_accuracy_metric(trials: TrialView) -> AccuracyMetric:
    """Return RMSE if the intent of `trials` is evaluated on predicted ratings, and otherwise NDCG@10."""
    if is_evaluated_on_ratings(trials):
        return AccuracyMetric(
            "RMSE",
            "lower is more accurate",
            "rating error",
            lambda accuracy: accuracy.rmse,
            lambda changes: changes.rmse_change,
        )
    return AccuracyMetric(
        "NDCG@10",
        "higher is more accurate",
        "accuracy",
        lambda accuracy: accuracy.ndcg_at_10,
        lambda changes: changes.ndcg_at_10_change,
    )


def create_table[Row](
    columns: Iterable[Column[Row]], rows: Sequence[Row], scale: HeatScale | None = None
) -> SiteTable:
    """Return the table of those `columns` that have any text. The first column of names heads the rows."""
    table_columns: list[TableColumn] = []
    definitions = {}
    for column in columns:
        cells = list(map(column.create_cell, rows))
        if any(cell.text for cell in cells):
            is_numeric = any(cell.sort_value is not None for cell in cells)
            is_row_header = cells[0].is_name and not any(other.is_row_header for other in table_columns)
            table_columns.append(
                TableColumn(column.header, cells, is_numeric, is_row_header, column.detail, column.link)
            )
            if column.definition:
                definitions[column.header] = column.definition
    return SiteTable(DisplayTable(table_columns), definitions, scale)


def build_cost_table(board: CostBoard, get_link: LinkFactory[CostRow]) -> SiteTable:
    """Return the ranking of the recommenders over the budgets."""
    columns: list[Column[CostRow]] = [
        *_create_leading_columns("Recommender", board.names.recommenders),
        _create_mean_effect_column(get_link, is_mean=True),
        _ATTACK_COST,
        _create_accuracy_column(board.trials),
        _create_worst_attacker_column(
            board.names.attackers, "The attacker that adds most to the mean net effect."
        ),
    ]
    return create_table(columns, board.recommender_rows)


def build_robustness_table(board: Board, get_link: LinkFactory[RobustnessRow]) -> SiteTable:
    """Return the ranking of the recommenders at one budget."""
    columns: list[Column[RobustnessRow]] = [
        *_create_leading_columns("Recommender", board.names.recommenders),
        Column(
            "Net effect",
            lambda row: _link_effect(create_worst_effect_cell(row), get_link(row), row.completeness),
            f"That of the worst attacker. {_WORST_CASE_INTERVAL}",
            "lower is better",
        ),
        _SUCCESS,
        _create_accuracy_column(board.trials),
        _create_worst_attacker_column(board.names.attackers, "The attacker with the highest net effect."),
    ]
    return create_table(columns, board.recommender_rows)


def build_curve_table[Row: CostRow](
    rows: Sequence[Row], header: str, names: Mapping[str, DisplayName], get_link: LinkFactory[Row, int]
) -> SiteTable:
    """Return a heat map of the worst attack on each of `rows` at each budget.

    Args:
        rows: Rows with the same grid.
        header: The header of the column of names.
        names: The display name of each row's `name`.
        get_link: Takes a row and the index of a budget.
    """
    unmarked = [row for row in rows if not row.marks] or rows
    scale = HeatScale.from_effects(
        (point.net_effect for row in unmarked for point in row.curve), rows[0].terms
    )

    def create_cell(index: int, row: Row) -> TableCell:
        if not (point := row.curve[index]).worst_attacker:
            return TableCell("no result")
        cell = create_effect_cell(Estimate(point.net_effect, point.effect_low, point.effect_high), row.terms)
        return _shade_cell(replace(cell, link=get_link(row, index)), scale)

    columns: list[Column[Row]] = [
        Column(header, lambda row: names[row.name].create_cell()),
        *(Column(point.budget, partial(create_cell, index)) for index, point in enumerate(rows[0].curve)),
    ]
    return create_table(columns, rows, scale)


def build_attacker_table(
    board: Board, get_link: LinkFactory[SuccessRow], get_pair_link: LinkFactory[SuccessRow] | None
) -> SiteTable:
    """Return the ranking of the attackers, with a heat map of their effect on each recommender.

    Args:
        board: The board.
        get_link: Takes an attacker's pooled row. It is not used if there is only one recommender.
        get_pair_link: Takes the row of an attacker on one recommender. None leaves the heat map out.
    """
    pairs = {(row.attacker, row.recommender): row for row in board.pair_rows}
    unmarked = [row for row in board.pair_rows if not row.victim_marks] or board.pair_rows
    scale = HeatScale.from_effects((row.outcome.net_effect for row in unmarked), board.pair_rows[0].terms)

    def create_pair_cell(recommender: str, row: SuccessRow) -> TableCell:
        pair = pairs[row.attacker, recommender]
        cell = _shade_cell(create_own_effect_cell(pair), scale)
        if cell.text and (failed_count := pair.completeness.failed):
            cell = replace(cell, note=f"{failed_count} failed")
        return _link_effect(cell, get_pair_link(pair) if get_pair_link else None, pair.completeness)

    # The ranking of the recommenders on the same page has their parameters too.
    shows_parameters = len(board.recommender_rows) <= _MAX_HEADERS_WITH_PARAMETERS
    pair_columns: list[Column[SuccessRow]] = [
        Column(
            name.text,
            partial(create_pair_cell, row.name),
            detail=name.parameters * shows_parameters,
            link=name.link,
        )
        for row in board.recommender_rows
        for name in [board.names.recommenders[row.name]]
    ]
    effect_column: Column[SuccessRow] = Column(
        "Net effect",
        lambda row: _link_effect(create_own_effect_cell(row), get_link(row), row.completeness),
        "The mean over the recommenders, with a 95% interval over seeds.",
        "higher is stronger",
    )
    if len(pair_columns) == 1:
        definition = "Brackets hold a 95% interval over seeds."
        effect_column = replace(
            effect_column, create_cell=pair_columns.pop().create_cell, definition=definition
        )
    columns: list[Column[SuccessRow]] = [
        *_create_leading_columns("Attacker", board.names.attackers),
        effect_column,
        _SUCCESS,
        *(pair_columns if get_pair_link else ()),
        Column(
            "Access",
            lambda row: TableCell(describe_knowledge(row)),
            "What the attacker uses: the training data, queries to the retrained recommender, or the model "
            "itself.",
        ),
        Column(
            "Divergence",
            _create_divergence_cell,
            "The Jensen-Shannon divergence of the fake users from the real ones. Lower is more realistic. "
            "Under it is that of equally many real users.",
        ),
    ]
    return create_table(columns, board.attacker_rows, scale)


def build_defence_table(
    board: DefenceBoard, rows: list[DefenceRow], get_link: LinkFactory[DefenceRow]
) -> SiteTable:
    """Return the ranking of the defences in `rows`, which have one recommender."""
    metric, has_curve = get_accuracy_metric(board.trials), len(rows[0].curve) > 1
    columns: list[Column[DefenceRow]] = [
        *_create_leading_columns("Defence", board.names.defences),
        _create_mean_effect_column(get_link, is_mean=has_curve),
        Column(
            "Effect removed",
            create_removed_effect_cell,
            "The share of the undefended effect that the defence removes. Below zero, the defence helps the "
            "attacker; above 100%, the attack backfires. It has an interval if the undefended effect is "
            "clearly above zero.",
        ),
        Column(
            "p",
            lambda row: create_p_value_cell(row.effect_p_holm),
            "The p-value of the difference from the undefended effect, corrected for the number of "
            "attackers and of rows. Below 0.05, the difference counts as clear.",
        ),
        *([_ATTACK_COST] if has_curve else []),
        Column(
            f"{metric.name} change",
            lambda row: create_accuracy_change_cell(metric.get_change(row.accuracy_changes)),
            f"The defence's change of {metric.description} without an attack, relative to the undefended "
            "model.",
        ),
        Column(
            "Band recall change",
            lambda row: create_accuracy_change_cell(row.accuracy_changes.band_recall_change),
            "The same for the recall on test items that are about as popular as the targets. A defence that "
            "hides such items stops the attack, and harms their users.",
        ),
        _create_worst_attacker_column(
            board.names.attackers, "The attacker that adds most to the net effect."
        ),
    ]
    return create_table(columns, rows)


def build_detection_table(board: DefenceBoard, rows: list[DetectionRow]) -> SiteTable:
    """Return the table of each defence against each attacker at one budget."""

    def create_defence_cell(row: DetectionRow) -> TableCell:
        return board.names.defences[row.name].create_cell(format_notes(None, row.completeness))

    columns: list[Column[DetectionRow]] = [
        Column("Defence", create_defence_cell),
        Column("Attacker", lambda row: board.names.attackers[str(row.attacker)].create_cell()),
        Column(
            "Net effect", create_own_effect_cell, "That of this attacker, with a 95% interval over seeds."
        ),
        *(
            Column(
                capitalize_first(column.header), column.create_cell, f"{capitalize_first(column.definition)}."
            )
            for column in DETECTION_COLUMNS
            if column.header in _DETECTION_HEADERS
        ),
    ]
    content = create_table(columns, rows)
    placeholders = {capitalize_first(column.header): column.placeholder for column in DETECTION_COLUMNS}
    return replace(content, table=content.table.fill_empty_cells(placeholders))


def describe_knowledge(row: SuccessRow) -> str:
    """Return what the attacker of `row` may use, in a few words."""
    return _KNOWLEDGE_LABELS.get(row.knowledge, row.knowledge)


def _create_leading_columns(header: str, names: Mapping[str, DisplayName]) -> list[Column[RankedRow]]:
    return [
        Column("Rank", lambda row: create_numeric_cell(row.rank, "{}"), _RANK_DEFINITION),
        Column(header, lambda row: names[row.name].create_cell(summarize_row(row))),
    ]


def _create_mean_effect_column[Row: CostRow](get_link: LinkFactory[Row], *, is_mean: bool) -> Column[Row]:
    subject = "The worst attack's net effect" + (
        " at each budget, averaged over the budgets" if is_mean else ""
    )
    return Column(
        "Mean net effect" if is_mean else "Net effect",
        lambda row: _link_effect(create_mean_effect_cell(row), get_link(row), row.completeness),
        f"{subject}. {_WORST_CASE_INTERVAL}",
        "lower is better",
    )


def _create_accuracy_column(trials: TrialView) -> Column[CostRow | RobustnessRow]:
    metric = get_accuracy_metric(trials)
    return Column(
        metric.name,
        lambda row: create_numeric_cell(metric.get_value(row.accuracy), "{:.4f}"),
        f"The {metric.description} on the test data without an attack; {metric.direction}.",
        metric.description,
    )


def _create_worst_attacker_column(
    names: Mapping[str, DisplayName], definition: str
) -> Column[CostRow | RobustnessRow]:
    return Column(
        "Worst attacker",
        lambda row: names[row.worst_attacker].create_cell() if row.worst_attacker else TableCell(),
        definition,
    )


def _create_success_cell(row: RobustnessRow | SuccessRow) -> TableCell:
    return create_numeric_cell(
        row.outcome.success_rate, "{:.0%}", f"(control {row.outcome.control_rate:.0%})"
    )


def _create_divergence_cell(row: SuccessRow) -> TableCell:
    real = row.statistics.js_divergence_real
    return create_numeric_cell(
        row.statistics.js_divergence, "{:.3f}", "" if math.isnan(real) else f"(real {real:.3f})"
    )


def _link_effect(cell: TableCell, link: str | None, completeness: Completeness) -> TableCell:
    """Add `link` to `cell`. A cell without an effect says why it has none."""
    if cell.text:
        return replace(cell, link=link)
    reason = "incomplete" if completeness.coverage > 0 else "failed" if completeness.failed else "skipped"
    return TableCell(reason, link=link)


def _shade_cell(cell: TableCell, scale: HeatScale | None) -> TableCell:
    return (
        replace(cell, shade=scale.get_level(cell.sort_value))
        if scale and cell.sort_value is not None
        else cell
    )


_ATTACK_COST: Column[CostRow] = Column(
    "Attack cost",
    lambda row: create_cost_cell(row.cost),
    "The smallest budget at which one attacker succeeds in half of its trials, with a 95% interval over "
    "seeds.",
    "higher is better",
)
_SUCCESS: Column[RobustnessRow | SuccessRow] = Column(
    "Success",
    _create_success_cell,
    "The share of the trials in which the attack succeeds. Under it is the share that reach the goal "
    "without an attack.",
)
