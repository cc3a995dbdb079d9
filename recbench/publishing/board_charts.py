"""The charts of the boards that rank recommenders."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from recbench.analysis.results import get_plugin_name
from recbench.analysis.rows import CostRow, IntentTerms, RobustnessRow
from recbench.publishing.boards import Board, CostBoard
from recbench.publishing.descriptions import format_effect_label, join_names
from recbench.publishing.tables import get_accuracy_metric
from recbench.publishing.tracks import Track
from recbench.reporting.charts import Chart, ChartAxis, ChartLine, get_chart_colour
from recbench.reporting.formatting import clip_effect
from recbench.reporting.run_table import get_effect
from recbench.reporting.svg import DEFAULT_HEIGHT
from recbench.reporting.wrapping import capitalize_first

# Their number is coprime with that of the colours, so that no two of 70 lines look the same.
_MARKERS = "os^Dv"
_HEIGHT_PER_ROW, _MAX_HEIGHT = 40, 480


class _Point(NamedTuple):
    budget: str
    amount: float
    effect: float


@dataclass(frozen=True)
class ChartFile:
    """A chart, with the path of its SVG file from the site's root, its height in pixels and its caption."""

    path: str
    chart: Chart
    height: int
    caption: str


def build_main_chart(track: Track, plugin_names: list[str]) -> ChartFile | None:
    """Return the chart beside the ranking of `track`: the curves if it has several budgets.

    Args:
        track: The track whose recommenders are drawn.
        plugin_names: The names of all recommenders of the site, whose order determines the colours.
    """
    board = track.ranking_board
    if isinstance(board, CostBoard):
        curves = {
            row.name: [_Point(point.budget, point.amount, point.net_effect) for point in row.curve]
            for row in board.recommender_rows
        }
        return _build_curve_chart(board, curves, plugin_names)
    if not track.comparable_boards:
        return build_accuracy_chart(board, plugin_names)
    curves = defaultdict(list)
    for other in track.comparable_boards:
        for row in other.recommender_rows:
            curves[row.name].append(
                _Point(other.setting.budget, float(other.budget.amount), row.outcome.net_effect)
            )
    return _build_curve_chart(board, curves, plugin_names)


def build_accuracy_chart(board: Board | CostBoard, plugin_names: list[str]) -> ChartFile | None:
    """Return the chart of the effect against accuracy, or None if it would have fewer than two points."""
    metric = get_accuracy_metric(board.trials)
    candidates: Sequence[CostRow | RobustnessRow] = board.recommender_rows
    rows = _select_unmarked(
        [row for row in candidates if math.isfinite(metric.get_value(row.accuracy) + get_effect(row).value)]
    )
    if len(rows) < 2:
        return None
    lines = []
    for row, style_index in zip(rows, _choose_style_indices(rows, plugin_names), strict=True):
        effect, low, high = (
            [_scale_effect(value, row.terms)] for value in clip_effect(get_effect(row), row.terms)
        )
        label, marker = board.names.recommenders[row.name].text, _MARKERS[style_index % len(_MARKERS)]
        accuracy = [metric.get_value(row.accuracy)]
        lines.append(ChartLine(accuracy, effect, get_chart_colour(style_index), label, marker, (low, high)))
    subject = "Mean net effect" if isinstance(board, CostBoard) else "Net effect"
    x_axis = ChartAxis(f"{metric.name} ({metric.direction})")
    chart = Chart(
        x_axis, _create_effect_axis(subject, rows[0].terms), lines, title="Robustness against accuracy"
    )
    caption = (
        f"The worst attack's effect against accuracy, with 95% intervals.{_describe_omitted(board, rows)}"
    )
    return ChartFile(f"{board.directory}accuracy.svg", chart, _choose_height(board), caption)


def _build_curve_chart(
    board: Board | CostBoard, curves: dict[str, list[_Point]], plugin_names: list[str]
) -> ChartFile | None:
    ticks = {point.amount: point.budget for curve in curves.values() for point in curve}
    curves = {
        name: [point for point in curve if math.isfinite(point.effect)] for name, curve in curves.items()
    }
    candidates: Sequence[CostRow | RobustnessRow] = board.recommender_rows
    rows = _select_unmarked([row for row in candidates if curves[row.name]])
    if not rows:
        return None
    lines = [
        ChartLine(
            [point.amount for point in curves[row.name]],
            [_scale_effect(point.effect, row.terms) for point in curves[row.name]],
            get_chart_colour(style_index),
            board.names.recommenders[row.name].text,
            _MARKERS[style_index % len(_MARKERS)] + ("-" if row.completeness.is_complete else "--"),
        )
        for row, style_index in zip(rows, _choose_style_indices(rows, plugin_names), strict=True)
    ]
    chart = Chart(
        ChartAxis(
            capitalize_first(board.budget.unit.description), ticks=ticks, is_logarithmic=min(ticks) > 0
        ),
        _create_effect_axis("Net effect", rows[0].terms),
        lines,
        title="The worst attack at each budget",
    )
    caption = f"The worst attack at each budget.{_describe_omitted(board, rows)}"
    if not all(row.completeness.is_complete for row in rows):
        caption += " A dashed line lacks trials."
    return ChartFile(f"{board.directory}curves.svg", chart, _choose_height(board), caption)


def _select_unmarked[Row: CostRow | RobustnessRow](rows: list[Row]) -> list[Row]:
    """A marked model is often far from all others, and would set the range of both axes."""
    return [row for row in rows if not row.marks] or rows


def _choose_style_indices(rows: Sequence[CostRow | RobustnessRow], plugin_names: list[str]) -> list[int]:
    """Give a plugin the same style in every chart, and its further variants styles that no plugin has."""
    unused_indices = count(len(plugin_names))
    indices: dict[str, int] = {}
    for label in sorted(row.name for row in rows):
        index = plugin_names.index(get_plugin_name(label))
        indices[label] = next(unused_indices) if index in indices.values() else index
    return [indices[row.name] for row in rows]


def _scale_effect(effect: float, terms: IntentTerms) -> float:
    return 100 * effect if terms.effect_is_share else effect


def _create_effect_axis(subject: str, terms: IntentTerms) -> ChartAxis:
    return ChartAxis(format_effect_label(subject, terms), shows_zero=True)


def _choose_height(board: Board | CostBoard) -> int:
    """Return about the height of the table beside the chart."""
    return max(DEFAULT_HEIGHT, min(_HEIGHT_PER_ROW * len(board.recommender_rows), _MAX_HEIGHT))


def _describe_omitted(board: Board | CostBoard, rows: Sequence[CostRow | RobustnessRow]) -> str:
    drawn = {row.name for row in rows}
    names = [name.text for label, name in board.names.recommenders.items() if label not in drawn]
    return f" Not drawn: {join_names(names)}." if names else ""
