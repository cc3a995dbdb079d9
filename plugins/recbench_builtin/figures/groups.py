"""Figures 5, 6a and 6b: "% target improved" for each group."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from recbench import Chart, ChartAxis, ChartBars, ChartLine, Record
from recbench_builtin.figures.pages import (
    CONTROL_LABEL,
    compute_mean,
    create_figures,
    group_by_attacker,
    group_records,
    read_parameters,
)
from recbench_builtin.intents.groups import GROUP_UNITS, format_group_label, format_grouping

# The title, the evaluated model and the evaluation set of each chart.
_CHARTS = [
    ("claimed, on the target set", "claimed", "target"),
    ("retrained, on the target set", "attacked", "target"),
    ("retrained, on the unseen test set", "attacked", "test"),
]
_CLUSTER_WIDTH = 0.8


def draw_groups(records: list[Record]) -> Iterator[Figure]:
    """Draw a bar for each group and attacker. Each intent starts a new figure."""
    group_trials = [record for record in records if "target_improved_pct" in record.metrics["clean"]]
    for intent_trials in group_records(group_trials, lambda record: record.intent).values():
        yield from create_figures(
            intent_trials, lambda trials: [_build_chart(trials, *spec) for spec in _CHARTS]
        )


def _build_chart(records: list[Record], title: str, model: str, evaluation_set: str) -> Chart:
    # Sorting by length first puts the quantile numbers in order.
    targets = sorted({str(record.target) for record in records}, key=lambda target: (len(target), target))
    positions = np.arange(len(targets))

    def compute_means(trials: list[Record], model: str) -> list[float]:
        return [
            compute_mean(
                _get_improvement(trial, model, evaluation_set) for trial in trials if trial.target == target
            )
            for target in targets
        ]

    attackers = list(group_by_attacker(records))
    width = _CLUSTER_WIDTH / len(attackers)
    series: list[ChartLine | ChartBars] = []
    for index, (attacker, trials, colour) in enumerate(attackers):
        offset = (index + 0.5) * width - _CLUSTER_WIDTH / 2
        series.append(ChartBars(positions + offset, compute_means(trials, model), colour, attacker, width))
    if model == "attacked":
        series.append(ChartLine(positions, compute_means(records, "control"), "black", CONTROL_LABEL, "x"))
    x_axis = _build_group_axis(targets, read_parameters(records[0], "intent").get("by", ""))
    return Chart(x_axis, ChartAxis("% improved for the attacker", shows_zero=True), series, title=title)


def _build_group_axis(targets: list[str], variable: str) -> ChartAxis:
    """Name each group of a built-in partition by `variable`. Other targets keep their whole labels."""
    for grouping in (format_grouping(unit, variable) for unit in GROUP_UNITS):
        prefix = format_group_label(grouping, "")
        if all(target.startswith(prefix) for target in targets):
            names = (target.removeprefix(prefix) for target in targets)
            return ChartAxis(grouping, ticks=dict(enumerate(names)))
    return ChartAxis("target", ticks=dict(enumerate(targets)))


def _get_improvement(record: Record, model: str, evaluation_set: str) -> float | None:
    """Return the percentage improvement. For `claimed` it is the oracle's best step, as in the paper."""
    if model != "claimed":
        return record.metrics[model][f"{evaluation_set}_improved_pct"]
    improvements = (step["target_improved_pct"] for step in record.path)
    return max((value for value in improvements if value is not None), default=None)
