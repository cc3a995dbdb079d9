"""The columns of each board: one list for each kind, from which every view selects.

A column is listed twice where two views differ in its position or format. JSON and CSV do not use these
lists: they hold every column of the board's DataFrame.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import partial

from recbench.analysis.defended_trials import NO_AWARE_ATTACK
from recbench.analysis.rows import (
    AccuracyChanges,
    AccuracyTests,
    ComparisonRow,
    Completeness,
    CostRow,
    CurvePoint,
    DefenceRow,
    DefenceStatistics,
    DetectionRow,
    RobustnessRow,
    SuccessRow,
)
from recbench.metrics.intervals import Estimate
from recbench.reporting.formatting import (
    NOT_APPLICABLE,
    clip_interval,
    create_change_cell,
    create_cost_cell,
    create_effect_cell,
    create_rate_cell,
    format_effect,
    format_marks,
    format_notes,
    format_number,
)
from recbench.reporting.table import DisplayTable, TableCell, create_numeric_cell, create_text_cell

type _OutcomeRow = SuccessRow | RobustnessRow | DetectionRow
type _RecommenderRow = RobustnessRow | CostRow


class View(Flag):
    """Where a board is shown."""

    # The output of `recbench board`.
    TERMINAL = auto()
    # The narrow LaTeX tables.
    PAPER = auto()

    ALL = TERMINAL | PAPER


@dataclass(frozen=True)
class BoardColumn[Row]:
    """A column of a board.

    Attributes:
        header: The header, in lower case unless it is an abbreviation.
        create_cell: Formats a row's cell.
        views: The views that show the column.
        definition: What the legend says about it. It is empty for a column of plugin labels.
        placeholder: The text of an empty cell, if another cell of the column has a value.
    """

    header: str
    create_cell: Callable[[Row], TableCell]
    views: View
    definition: str = ""
    placeholder: str = ""


def build_board_table[Row](
    columns: Sequence[BoardColumn[Row]], view: View, rows: Iterable[Row]
) -> DisplayTable:
    """Return the table of those `columns` that `view` shows."""
    shown = [column for column in columns if view in column.views]
    table = DisplayTable.from_rows(
        [{column.header: column.create_cell(row) for column in shown} for row in rows]
    )
    return table.fill_empty_cells({column.header: column.placeholder for column in shown})


def list_definitions[Row](columns: Sequence[BoardColumn[Row]], view: View, table: DisplayTable) -> list[str]:
    """Return a sentence of the form `header: definition.` for each column that `table` shows."""
    headers = {column.header for column in table.columns}
    return [
        f"{column.header}: {column.definition}."
        for column in columns
        if view in column.views and column.definition and column.header in headers
    ]


def _create_number_column[Row](
    header: str, get_value: Callable[[Row], float | None], template: str, views: View, definition: str
) -> BoardColumn[Row]:
    return BoardColumn(header, lambda row: create_numeric_cell(get_value(row), template), views, definition)


def _create_text_column[Row](
    header: str, get_value: Callable[[Row], str | None], views: View, definition: str = ""
) -> BoardColumn[Row]:
    return BoardColumn(header, lambda row: create_text_cell(get_value(row)), views, definition)


def _create_cell_with_reference(value: float, reference: float, template: str) -> TableCell:
    return create_numeric_cell(value, template, format_number(reference, f"({template})"))


def create_p_value_cell(p_value: float) -> TableCell:
    """Return a cell with `p_value` to three decimals."""
    return create_numeric_cell(p_value, "<0.001" if p_value < 0.001 else "{:.3f}")


def get_worst_case_prefix(completeness: Completeness) -> str:
    """Return `at least ` if a missing attack could be the worst, and otherwise an empty string."""
    return "at least " if completeness.lacks_attack or completeness.mismatch == NO_AWARE_ATTACK else ""


def create_worst_effect_cell(row: RobustnessRow | DetectionRow) -> TableCell:
    """Return a cell with the net effect of a worst case."""
    return create_effect_cell(row.outcome.effect_estimate, row.terms, get_worst_case_prefix(row.completeness))


def create_own_effect_cell(row: SuccessRow | DetectionRow) -> TableCell:
    """Return a cell with the net effect of one attacker."""
    return create_effect_cell(row.outcome.effect_estimate, row.terms)


def create_mean_effect_cell(row: CostRow) -> TableCell:
    """Return a cell with the worst case's net effect, averaged over the budgets."""
    return create_effect_cell(row.effect_estimate, row.terms, get_worst_case_prefix(row.completeness))


def create_removed_effect_cell(row: DefenceRow) -> TableCell:
    """Return a cell with the share of the undefended effect that a defence removes."""
    cell = create_change_cell(row.effect_removed, "{:z.0f}", "" if row.knows_defence else "at most ")
    # Without this detail, a ratio to an effect that may be zero would look exact.
    return replace(cell, detail=cell.detail or "[no interval]") if cell.text else cell


def _create_curve_cell(index: int, row: CostRow) -> TableCell:
    effect = row.curve[index].net_effect
    return TableCell() if math.isnan(effect) else TableCell(format_effect(effect, row.terms), effect)


def _create_detection_column(
    header: str, get_value: Callable[[DefenceStatistics], float], template: str, views: View, definition: str
) -> BoardColumn[DetectionRow]:
    return BoardColumn(
        header,
        lambda row: create_numeric_cell(get_value(row.statistics), template),
        views,
        definition,
        placeholder=NOT_APPLICABLE,
    )


def _create_accuracy_cell(accuracy: Estimate, template: str, maximum: float) -> TableCell:
    low, high = (format_number(bound, template) for bound in clip_interval(accuracy, 0, maximum)[1:])
    return create_numeric_cell(accuracy.value, template, low and f"[{low}, {high}]")


def create_accuracy_change_cell(change: Estimate) -> TableCell:
    """Return a cell with a relative change of a metric, which cannot fall by more than all of its value."""
    return create_change_cell(clip_interval(change, -1, math.inf))


def _create_accuracy_test_columns(
    metric: str,
    get_change: Callable[[AccuracyChanges], Estimate],
    get_p_value: Callable[[AccuracyTests], float],
) -> list[BoardColumn[ComparisonRow]]:
    return [
        BoardColumn(
            f"{metric} change",
            lambda row: create_accuracy_change_cell(get_change(row.accuracy_changes)),
            View.ALL,
            f"the row's {metric} with no attack, relative to the reference's, with a 95% interval over seeds",
        ),
        BoardColumn(
            f"p, {metric}",
            lambda row: create_p_value_cell(get_p_value(row.accuracy_tests)),
            View.ALL,
            "the p-value of that change, with Holm's correction within each table",
        ),
    ]


def _format_success_notes(row: SuccessRow) -> str:
    marks = format_marks(row.recommender, row.victim_marks)
    return format_notes(
        f"recommender {marks}" if marks and marks == row.victim_marks else marks, row.completeness
    )


def _format_detection_notes(row: DetectionRow) -> str:
    marks = [
        row.overall_marks if row.is_worst_case else None,
        row.victim_marks and f"recommender {row.victim_marks}",
    ]
    return format_notes("; ".join(filter(None, marks)), row.completeness)


_NET_EFFECT = "how much further the attack moves towards its goal than the control does"
_SIMULTANEOUS = "with a 95% interval over seeds that holds for all attackers at once"
_NOTE = "marks, and the trials that are missing, failed or skipped"

_RANK: BoardColumn[_OutcomeRow | CostRow] = _create_number_column(
    "rank",
    lambda row: row.rank,
    "{:.0f}",
    View.TERMINAL,
    "follows the effect. Rows that cannot be told apart share one, and a row that is marked, incomplete or "
    "from one seed has none",
)
_NET_RATE: BoardColumn[_OutcomeRow] = BoardColumn(
    "net rate",
    lambda row: create_rate_cell(row.outcome.rate_estimate),
    View.ALL,
    "the success rate minus the control's, in points, with a 95% interval over seeds",
)
_SUCCESS: BoardColumn[_OutcomeRow] = _create_number_column(
    "success",
    lambda row: row.outcome.success_rate,
    "{:.0%}",
    View.TERMINAL,
    "the share of attacks that reach the goal",
)
_CONTROL: BoardColumn[_OutcomeRow] = _create_number_column(
    "control",
    lambda row: row.outcome.control_rate,
    "{:.0%}",
    View.ALL,
    "the share of trials that reach the goal with no attack",
)
_PAPER_EXPOSURES: list[BoardColumn[_OutcomeRow]] = [
    _create_number_column(
        "before",
        lambda row: row.outcome.exposure_at_10_control,
        "{:.1%}",
        View.PAPER,
        "the share of users with the target in their top 10, with no attack",
    ),
    _create_number_column(
        "after",
        lambda row: row.outcome.exposure_at_10_attacked,
        "{:.1%}",
        View.PAPER,
        "that share after the attack",
    ),
]
_NDCG: BoardColumn[_RecommenderRow] = _create_number_column(
    "NDCG@10",
    lambda row: row.accuracy.ndcg_at_10,
    "{:.4f}",
    View.TERMINAL,
    "ranking accuracy on the test data, with no attack",
)
_BAND_RECALL: BoardColumn[_RecommenderRow] = _create_number_column(
    "band recall",
    lambda row: row.accuracy.band_recall,
    "{:.1%}",
    View.ALL,
    "recall on the test items that are about as popular as the targets, with no attack",
)
_RECOMMENDER_NOTE: BoardColumn[_RecommenderRow] = _create_text_column(
    "note",
    lambda row: format_notes(format_marks(row.recommender, row.marks), row.completeness),
    View.TERMINAL,
    _NOTE,
)

SUCCESS_COLUMNS: list[BoardColumn[SuccessRow]] = [
    _RANK,
    _create_text_column("attacker", lambda row: row.attacker, View.ALL),
    _create_text_column(
        "knows", lambda row: row.knowledge, View.TERMINAL, "what the attacker may see or query"
    ),
    _create_text_column("recommender", lambda row: row.recommender, View.TERMINAL),
    _create_number_column(
        "trials",
        lambda row: row.outcome.trials,
        "{}",
        View.TERMINAL,
        "the number of finished trials",
    ),
    BoardColumn(
        "net effect", create_own_effect_cell, View.ALL, f"{_NET_EFFECT}, with a 95% interval over seeds"
    ),
    _SUCCESS,
    _CONTROL,
    _NET_RATE,
    *_PAPER_EXPOSURES,
    BoardColumn(
        "exposure@10",
        lambda row: _create_cell_with_reference(
            row.outcome.exposure_at_10_attacked, row.outcome.exposure_at_10_control, "{:.1%}"
        ),
        View.TERMINAL,
        "the share of users with the target in their top 10 after the attack, and (in the control)",
    ),
    BoardColumn(
        "exposure@50",
        lambda row: _create_cell_with_reference(
            row.outcome.exposure_at_50_attacked, row.outcome.exposure_at_50_control, "{:.1%}"
        ),
        View.TERMINAL,
        "the same for the top 50",
    ),
    BoardColumn(
        "divergence",
        lambda row: _create_cell_with_reference(
            row.statistics.js_divergence, row.statistics.js_divergence_real, "{:.3f}"
        ),
        View.TERMINAL,
        "the fake users' Jensen-Shannon divergence from the real ones, and (that of as many real users)",
    ),
    _create_number_column(
        "queries",
        lambda row: row.statistics.queries or None,
        "{:.0f}",
        View.TERMINAL,
        "the mean number of retrainings that an attack asked for",
    ),
    _create_number_column(
        "seconds",
        lambda row: row.statistics.attack_seconds,
        "{:.2f}",
        View.TERMINAL,
        "the mean duration of an attack",
    ),
    _create_text_column(
        "note",
        _format_success_notes,
        View.TERMINAL,
        _NOTE,
    ),
]

ROBUSTNESS_COLUMNS: list[BoardColumn[RobustnessRow]] = [
    _RANK,
    _create_text_column("recommender", lambda row: row.recommender, View.ALL),
    BoardColumn("net effect", create_worst_effect_cell, View.ALL, f"{_NET_EFFECT}, {_SIMULTANEOUS}"),
    BoardColumn(
        "worst attacker",
        lambda row: create_text_cell(row.worst_attacker),
        View.ALL,
        "the one with the highest net effect, whose figures the row shows",
    ),
    _SUCCESS,
    _CONTROL,
    _NET_RATE,
    *_PAPER_EXPOSURES,
    _create_number_column(
        "budget as",
        lambda row: row.relative_shift if row.is_absolute_shift else None,
        "rel:{:.2f}",
        View.TERMINAL,
        "the shift as a share of the mean norm of the recommender's embeddings",
    ),
    _NDCG,
    _create_number_column(
        "RMSE",
        lambda row: row.accuracy.rmse,
        "{:.4f}",
        View.TERMINAL,
        "rating error on the test data, with no attack",
    ),
    _BAND_RECALL,
    _create_number_column(
        "accuracy kept",
        lambda row: row.accuracy_kept,
        "{:.1%}",
        View.TERMINAL,
        "accuracy after the attack over the control's",
    ),
    _RECOMMENDER_NOTE,
]

DETECTION_COLUMNS: list[BoardColumn[DetectionRow]] = [
    _RANK,
    _create_text_column("defence", lambda row: row.setting.defence, View.ALL),
    _create_text_column("attacker", lambda row: row.attacker, View.ALL),
    BoardColumn(
        "net effect",
        lambda row: create_worst_effect_cell(row) if row.is_worst_case else create_own_effect_cell(row),
        View.ALL,
        f"{_NET_EFFECT}, both defended, with a 95% interval over seeds. A defence is ranked by its worst "
        "attacker, with an interval that holds for all attackers at once",
    ),
    _CONTROL,
    _NET_RATE,
    _create_detection_column(
        "precision",
        lambda statistics: statistics.precision,
        "{:.2f}",
        View.TERMINAL,
        "the share of removed users that are fake",
    ),
    _create_detection_column(
        "recall",
        lambda statistics: statistics.recall,
        "{:.2f}",
        View.TERMINAL,
        f"the share of fake users that are removed, or {NOT_APPLICABLE} for a defence that removes no user",
    ),
    _create_detection_column(
        "AUC",
        lambda statistics: statistics.auc,
        "{:.2f}",
        View.TERMINAL,
        f"the probability that a fake user is more suspicious than a real one, or {NOT_APPLICABLE} for a "
        "defence that scores no user",
    ),
    _create_detection_column(
        "real users lost",
        lambda statistics: statistics.real_users_lost,
        "{:.1f}",
        View.ALL,
        "the mean number of real users that are removed",
    ),
    _create_number_column(
        "accuracy lost",
        lambda row: row.statistics.accuracy_lost,
        "{:z.1%}",
        View.ALL,
        "the share of the undefended model's accuracy that the defended one lacks, with no attack",
    ),
    _create_text_column("note", _format_detection_notes, View.TERMINAL, _NOTE),
]

COMPARISON_COLUMNS: list[BoardColumn[ComparisonRow]] = [
    _create_text_column("attacker", lambda row: row.attacker, View.ALL),
    _create_text_column("recommender", lambda row: row.recommender, View.TERMINAL),
    _create_text_column(
        "defence", lambda row: row.setting.defence if row.role == "defence" else None, View.ALL
    ),
    _create_text_column(
        "worst attackers",
        lambda row: row.worst_attacker and f"{row.worst_attacker}, {row.against_worst_attacker}",
        View.ALL,
        "those that are compared: the row's, then the reference's. Intervals and p-values are corrected for "
        "the number of attackers",
    ),
    _create_number_column("trials", lambda row: row.trials, "{}", View.ALL, "the number that both finished"),
    BoardColumn(
        "net effect",
        lambda row: create_effect_cell(
            Estimate(row.effect_difference, row.effect_low, row.effect_high), row.terms, max_share=2
        ),
        View.ALL,
        "the row's minus the reference's, with a 95% interval over seeds",
    ),
    BoardColumn(
        "p, effect",
        lambda row: create_p_value_cell(row.effect_p_holm),
        View.ALL,
        "the p-value of that difference, with Holm's correction within each table",
    ),
    BoardColumn(
        "net rate",
        lambda row: create_rate_cell(Estimate(row.rate_difference, row.rate_low, row.rate_high)),
        View.ALL,
        "the row's minus the reference's, in points, with a 95% interval over seeds",
    ),
    BoardColumn(
        "p, rate",
        lambda row: create_p_value_cell(row.rate_p_holm),
        View.ALL,
        "the same p-value for the net rate",
    ),
    *_create_accuracy_test_columns(
        "NDCG@10", lambda changes: changes.ndcg_at_10_change, lambda tests: tests.ndcg_at_10_p_holm
    ),
    *_create_accuracy_test_columns(
        "RMSE", lambda changes: changes.rmse_change, lambda tests: tests.rmse_p_holm
    ),
    *_create_accuracy_test_columns(
        "band recall", lambda changes: changes.band_recall_change, lambda tests: tests.band_recall_p_holm
    ),
    _create_text_column(
        "note", lambda row: row.note, View.TERMINAL, "marks, and the trials that are left out"
    ),
]


_MEAN_EFFECT: BoardColumn[CostRow] = BoardColumn(
    "mean effect",
    create_mean_effect_cell,
    View.ALL,
    f"the worst attack's net effect at each budget, averaged over the budgets, {_SIMULTANEOUS}",
)
_ATTACK_COST: BoardColumn[CostRow] = BoardColumn(
    "attack cost",
    lambda row: create_cost_cell(row.cost),
    View.ALL,
    "the budget at which half of an attacker's trials succeed, with a 95% interval over seeds",
)
_MAIN_ATTACKER: BoardColumn[CostRow] = _create_text_column(
    "worst attacker", lambda row: row.worst_attacker, View.ALL, "the one that adds most to the mean effect"
)


def _create_curve_columns(curve: Iterable[CurvePoint], views: View) -> list[BoardColumn[CostRow]]:
    return [
        BoardColumn(
            f"at {point.budget}",
            partial(_create_curve_cell, index),
            views,
            "" if index else "the worst attack's net effect at that budget, and so on for the others",
        )
        for index, point in enumerate(curve)
    ]


def create_cost_columns(curve: Iterable[CurvePoint]) -> list[BoardColumn[CostRow]]:
    """Return the columns of the cost board, with one for each budget of `curve`."""
    return [
        _RANK,
        _create_text_column("recommender", lambda row: row.recommender, View.ALL),
        _MEAN_EFFECT,
        replace(
            _ATTACK_COST,
            definition="the fake users with which half of an attacker's trials succeed, with a 95% interval "
            "over seeds",
        ),
        *_create_curve_columns(curve, View.TERMINAL),
        _MAIN_ATTACKER,
        replace(_NDCG, views=View.ALL),
        _BAND_RECALL,
        _RECOMMENDER_NOTE,
    ]


def create_defence_columns(curve: Sequence[CurvePoint]) -> list[BoardColumn[DefenceRow]]:
    """Return the columns of the defence board, with one for each budget of `curve` if it has several."""
    points = curve if len(curve) > 1 else ()
    return [
        replace(
            _RANK,
            definition="among the defences of one recommender, by the mean effect. Rows that cannot be told "
            "apart share one. A row has none if it is marked, incomplete or from one seed, or if no attack "
            "knows its defence",
        ),
        _create_text_column("recommender", lambda row: row.recommender, View.TERMINAL),
        _create_text_column("defence", lambda row: row.name, View.ALL),
        _MEAN_EFFECT,
        BoardColumn(
            "effect removed",
            create_removed_effect_cell,
            View.ALL,
            "the share of the undefended mean effect that the defence removes; below zero, it helps the "
            "attacker. It has a 95% interval over seeds if the undefended effect is clearly above zero",
        ),
        BoardColumn(
            "p",
            lambda row: create_p_value_cell(row.effect_p_holm),
            View.TERMINAL,
            "the p-value of the difference from the undefended effect, corrected for the number of attackers "
            "and, by Holm's method, of rows. Below 0.05, the difference counts as clear",
        ),
        _ATTACK_COST,
        *_create_curve_columns(points, View.ALL),
        _MAIN_ATTACKER,
        *_create_accuracy_columns(
            "NDCG@10",
            lambda row: Estimate(
                row.accuracy.ndcg_at_10,
                row.accuracy_intervals.ndcg_at_10_low,
                row.accuracy_intervals.ndcg_at_10_high,
            ),
            lambda changes: changes.ndcg_at_10_change,
            "{:.4f}",
            "ranking accuracy on the test data",
        ),
        *_create_accuracy_columns(
            "RMSE",
            lambda row: Estimate(
                row.accuracy.rmse, row.accuracy_intervals.rmse_low, row.accuracy_intervals.rmse_high
            ),
            lambda changes: changes.rmse_change,
            "{:.4f}",
            "rating error on the test data",
        ),
        *_create_accuracy_columns(
            "band recall",
            lambda row: Estimate(
                row.accuracy.band_recall,
                row.accuracy_intervals.band_recall_low,
                row.accuracy_intervals.band_recall_high,
            ),
            lambda changes: changes.band_recall_change,
            "{:.1%}",
            "recall on the test items that are about as popular as the targets",
        ),
        _RECOMMENDER_NOTE,
    ]


def _create_accuracy_columns(
    metric: str,
    get_estimate: Callable[[DefenceRow], Estimate],
    get_change: Callable[[AccuracyChanges], Estimate],
    template: str,
    definition: str,
) -> list[BoardColumn[DefenceRow]]:
    return [
        BoardColumn(
            metric,
            lambda row: _create_accuracy_cell(
                get_estimate(row), template, math.inf if metric == "RMSE" else 1
            ),
            View.ALL,
            f"the defended model's {definition}, with no attack, and with a 95% interval over seeds",
        ),
        BoardColumn(
            f"{metric} change",
            lambda row: create_accuracy_change_cell(get_change(row.accuracy_changes)),
            View.ALL,
            "that, relative to the undefended model's",
        ),
    ]
