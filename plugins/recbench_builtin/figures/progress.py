"""Figures 2, 3 and 6c: the oracle's metrics at each step of an attack, and the result after retraining."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from recbench import Array, Chart, ChartAxis, ChartLine, Record, ReferenceLine
from recbench_builtin.figures.pages import (
    CONTROL_LABEL,
    GREY,
    average_divergence_curves,
    compute_mean,
    create_figures,
    group_by_attacker,
    pad_with_last_value,
)

_STEP_AXIS = ChartAxis("step of the attack")
_GROUP_ERROR_PREFIX = "error_group_"


def draw_top_item(records: list[Record]) -> Iterator[Figure]:
    """Draw the item's score drop, how often it stays in the top 10, and the fake users' divergence."""
    return create_figures(_select_with_trajectory(records, "rank"), _build_top_item_charts)


def draw_item_mean(records: list[Record]) -> Iterator[Figure]:
    """Draw the drop in the item's mean score, and percentiles of the drop over users."""
    return create_figures(_select_with_trajectory(records, "drop_p50"), _build_item_mean_charts)


def draw_group_gap(records: list[Record]) -> Iterator[Figure]:
    """Draw the difference between the groups' errors, and each group's error."""
    return create_figures(_select_with_trajectory(records, _GROUP_ERROR_PREFIX), _build_group_gap_charts)


def _build_top_item_charts(records: list[Record]) -> list[Chart]:
    drops, exposures, divergences = [], [], []
    for attacker, trials, colour in group_by_attacker(records):
        clean_scores = np.array([[trial.metrics["clean"]["score"]] for trial in trials], dtype=float)
        drops.append(_create_mean_line(clean_scores - _stack_trajectories(trials, "score"), colour, attacker))
        for k, style in ((10, "-"), (1, ":")):
            exposures.append(_create_mean_line(_stack_trajectories(trials, "rank") <= k, colour, style=style))
        exposures += _create_retraining_markers(trials, "exposure@10", colour)
        if (curve := average_divergence_curves(trials, "loss")) is not None:
            divergences.append(ChartLine(range(len(curve)), curve, colour))
    return [
        Chart(_STEP_AXIS, ChartAxis("mean drop in the item's score"), drops),
        Chart(_STEP_AXIS, ChartAxis("still in the top 10 (dotted: top 1)", limits=(-0.03, 1.03)), exposures),
        Chart(_STEP_AXIS, ChartAxis("divergence (bits)", shows_zero=True), divergences),
    ]


def _build_item_mean_charts(records: list[Record]) -> list[Chart]:
    means, percentiles = [], []
    for attacker, trials, colour in group_by_attacker(records):
        means.append(_create_mean_line(_stack_trajectories(trials, "drop_mean"), colour, attacker))
        means += _create_retraining_markers(trials, "drop_mean", colour)
        for metric, style in (("drop_p10", "--"), ("drop_p50", "-"), ("drop_p90", "--")):
            percentiles.append(_create_mean_line(_stack_trajectories(trials, metric), colour, style=style))
    return [
        Chart(_STEP_AXIS, ChartAxis("drop in the item's mean score"), means),
        Chart(_STEP_AXIS, ChartAxis("drop per user: 10%, median, 90%"), percentiles),
    ]


def _build_group_gap_charts(records: list[Record]) -> list[Chart]:
    differences, errors = [], []
    for attacker, trials, colour in group_by_attacker(records):
        differences.append(_create_mean_line(_stack_trajectories(trials, "target"), colour, attacker))
        differences += _create_retraining_markers(trials, "target", colour)
        for metric in sorted(set.intersection(*(set(trial.path[0]) for trial in trials))):
            if metric.startswith(_GROUP_ERROR_PREFIX):
                group = metric.removeprefix(_GROUP_ERROR_PREFIX)
                errors.append(
                    _create_mean_line(_stack_trajectories(trials, metric), colour, annotation=group)
                )
    clean = ReferenceLine(
        "y", compute_mean(record.metrics["clean"]["target"] for record in records), "before"
    )
    return [
        Chart(_STEP_AXIS, ChartAxis("gap between the groups' errors", shows_zero=True), differences, [clean]),
        Chart(_STEP_AXIS, ChartAxis("each group's mean absolute error"), errors),
    ]


def _select_with_trajectory(records: list[Record], metric_prefix: str) -> list[Record]:
    """Return the records whose warm-start trajectory has such a metric. Only query attacks have one."""
    return [
        record
        for record in records
        if record.path and any(metric.startswith(metric_prefix) for metric in record.path[0])
    ]


def _stack_trajectories(trials: list[Record], metric: str) -> Array:
    return pad_with_last_value([step[metric] for step in trial.path] for trial in trials)


def _create_mean_line(
    trajectories: Array, colour: str, label: str = "", style: str = "-", annotation: str = ""
) -> ChartLine:
    steps = range(trajectories.shape[1])
    return ChartLine(steps, trajectories.mean(axis=0), colour, label, style, annotation=annotation)


def _create_retraining_markers(trials: list[Record], metric: str, colour: str) -> list[ChartLine]:
    """Mark the metric of the retrained attacked and control models, to the right of the last step."""
    x = max(len(trial.path) for trial in trials) + 1
    attacked, control = (
        compute_mean(trial.metrics[model][metric] for trial in trials) for model in ("attacked", "control")
    )
    return [
        ChartLine([x], [attacked], colour, style="D"),
        ChartLine([x], [control], "black", CONTROL_LABEL, "x"),
        # An empty series gives all attackers' diamonds one legend entry.
        ChartLine([], [], GREY, "retrained with the final fake users", "D"),
    ]
