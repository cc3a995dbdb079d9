"""A grid of charts of the net effect against a number, which `budgets` and `sweep` share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from recbench import Array, Chart, ChartAxis, ChartLine, ChartRow, Record, draw_figures, get_chart_colour
from recbench.metrics import Estimate, compute_net_effect, estimate_mean_over_seeds

_MAX_COLUMNS = 4
# The number of markers is coprime to the number of colours, so that 14 x 9 series differ.
_MARKERS = "os^Dv<>PX"
# The horizontal distance between neighbouring series, and between the first and last, in typographic points.
_SERIES_SPACING, _MAX_SERIES_SPREAD = 2.5, 16
# The smallest distance between two labelled ticks, as a fraction of the axis.
_MIN_TICK_DISTANCE = 0.09


class EffectPoint(NamedTuple):
    """The trials that one point of a line averages.

    Attributes:
        panel: The title of the chart.
        series: The label of the line.
        x: The position on the x axis.
        trials: Finished trials that differ only in their seeds and targets.
    """

    panel: str
    series: str
    x: float
    trials: list[Record]


def draw_effect_curves(
    title: str, x_label: str, points: Sequence[EffectPoint], series_labels: Sequence[str]
) -> Figure:
    """Draw a chart for each panel of `points`, with shared axes and 95% intervals over seeds.

    Args:
        title: The heading.
        x_label: The title of the x axis.
        points: The points, with the panels in order. Their effects must have the same unit.
        series_labels: The labels of all series. A label's index sets its colour and marker, so that several
            figures can agree.
    """
    y_label, intercept, slope = _choose_y_scale([point.trials[0] for point in points])
    x_axis = _build_x_axis(x_label, sorted({point.x for point in points}))
    panels = list(dict.fromkeys(point.panel for point in points))
    column_count = math.ceil(len(panels) / math.ceil(len(panels) / _MAX_COLUMNS))
    labels = sorted({point.series for point in points})
    spacing = min(_SERIES_SPACING, _MAX_SERIES_SPREAD / len(labels))

    def build_line(label: str, line_points: list[EffectPoint]) -> ChartLine:
        line_points = sorted(line_points, key=lambda point: point.x)
        estimates = np.array([_estimate_net_effect(point.trials) for point in line_points])
        values, low, high = intercept + slope * estimates.T
        style_index = series_labels.index(label)
        return ChartLine(
            [point.x for point in line_points],
            values,
            get_chart_colour(style_index),
            label,
            f"{_MARKERS[style_index % len(_MARKERS)]}-",
            (low, high),
            x_offset=(labels.index(label) - (len(labels) - 1) / 2) * spacing,
        )

    charts = []
    for index, panel in enumerate(panels):
        panel_points = [point for point in points if point.panel == panel]
        lines = [
            build_line(label, line_points)
            for label in labels
            if (line_points := [point for point in panel_points if point.series == label])
        ]
        y_axis = ChartAxis("" if index % column_count else y_label, shows_zero=not intercept)
        charts.append(Chart(x_axis, y_axis, lines, title=panel))
    heading = f"{title}\n({points[0].trials[0].protocol}). Bars are 95% intervals over seeds."
    row = ChartRow(heading, charts, shares_y_axis=True, shares_x_axis=True, column_count=column_count)
    return next(draw_figures([row]))


def _choose_y_scale(records: list[Record]) -> tuple[str, float, float]:
    """Return the axis title, and the intercept and slope that convert a net effect to that unit."""
    traits = [record.intent_traits for record in records if record.intent_traits]
    if len(traits) < len(records):
        return "net effect", 0, 1
    is_share = all(trait.effect_is_share for trait in traits)
    if is_share and all(trait.degrades_accuracy for trait in traits):
        return "accuracy kept, net of the control (%)", 100, -100
    name, *other_names = {trait.effect_name for trait in traits}
    if any(trait.effect_is_relative for trait in traits):
        return "net effect (% of the larger value)", 0, 100
    unit = ", ".join(filter(None, ["" if other_names else name, "in points" if is_share else ""]))
    return f"net effect ({unit})" if unit else "net effect", 0, 100 if is_share else 1


def _build_x_axis(label: str, values: list[float]) -> ChartAxis:
    """Return an axis with a tick at each of the sorted `values`, on the scale that spaces them best."""
    linear_positions = _normalize_positions(np.array(values))
    log_positions = _normalize_positions(np.log(values)) if values[0] > 0 else linear_positions
    is_logarithmic = bool(np.diff(log_positions).min() > np.diff(linear_positions).min() + 1e-9)
    ticks, last_position = {}, -math.inf
    for value, position in zip(values, log_positions if is_logarithmic else linear_positions, strict=True):
        is_labelled = position - last_position >= _MIN_TICK_DISTANCE
        ticks[value] = f"{value:g}" if is_labelled else ""
        last_position = position if is_labelled else last_position
    return ChartAxis(label, ticks=ticks, is_logarithmic=is_logarithmic)


def _normalize_positions(values: Array) -> Array:
    return np.asarray((values - values[0]) / (values[-1] - values[0]))


def _estimate_net_effect(trials: list[Record]) -> Estimate:
    control, attacked = np.array([(trial.loss_control, trial.loss_attacked) for trial in trials]).T
    is_relative = any(trial.intent_traits and trial.intent_traits.effect_is_relative for trial in trials)
    return estimate_mean_over_seeds(
        compute_net_effect(control, attacked, is_relative), np.array([trial.seed for trial in trials])
    )
