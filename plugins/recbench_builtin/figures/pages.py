"""What the figures share: grouping of trials into rows of charts, and averaging over trials."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from recbench import (
    Array,
    Chart,
    ChartRow,
    InputError,
    Record,
    draw_figures,
    get_chart_colour,
    parse_selector,
)

GREY = "#777777"
CONTROL_LABEL = "retrained with no fake users"


def format_defence_suffix(record: Record) -> str:
    """Return `, defended by NAME`, or an empty string if the trial has no defence."""
    return f", defended by {record.defence}" if record.defence else ""


def format_setting(record: Record) -> str:
    """Return the trial's intent, recommender, dataset, budget and defence as a title."""
    setting = f"{record.intent} against {record.recommender} on {record.dataset}, budget {record.budget}"
    return setting + format_defence_suffix(record)


def read_parameters(record: Record, role: str) -> dict[str, str]:
    """Return every parameter of the plugin in `role`, defaults included, or none if they are ambiguous."""
    try:
        return parse_selector(record.selectors.get(role, ""))[1]
    except InputError:  # a text value contains `,key=` with the name of another parameter
        return {}


def group_records[Key: str | tuple[str, ...]](
    records: Iterable[Record], get_key: Callable[[Record], Key]
) -> dict[Key, list[Record]]:
    """Group `records` by key, in the order of the keys."""
    groups = defaultdict(list)
    for record in records:
        groups[get_key(record)].append(record)
    return dict(sorted(groups.items()))


def group_by_attacker(records: Iterable[Record]) -> Iterator[tuple[str, list[Record], str]]:
    """Yield each attacker's label, records and colour."""
    for index, (attacker, trials) in enumerate(
        group_records(records, lambda record: record.attacker).items()
    ):
        yield attacker, trials, get_chart_colour(index)


def create_figures(
    records: Iterable[Record],
    build_charts: Callable[[list[Record]], Sequence[Chart | None]],
    format_title: Callable[[Record], str] = format_setting,
) -> Iterator[Figure]:
    """Yield figures with one row of charts for each group of records with the same title and protocol."""
    groups = group_records(records, lambda record: f"{format_title(record)}\n({record.protocol})")
    return draw_figures(ChartRow(title, build_charts(trials)) for title, trials in groups.items())


def pad_with_last_value(series: Iterable[Sequence[float | None]]) -> Array:
    """Stack `series` as a trials x steps array. A series that ends early repeats its last value."""
    rows = [np.array(values, dtype=float) for values in series]
    step_count = max(map(len, rows))
    return np.array([np.pad(row, (0, step_count - len(row)), "edge") for row in rows])


def average_divergence_curves(records: Iterable[Record], loss_name: str) -> Array | None:
    """Return the mean logged divergence at each step, or None if no attacker logged one.

    An attacker's pre-training and its search log to the same curve. `loss_name` selects the points of one
    of them, by the name of the loss that it logs.
    """
    curves = [
        [
            point["js_divergence"]
            for point in record.curves["attack"]
            if {"js_divergence", loss_name} <= point.keys()
        ]
        for record in records
    ]
    return np.asarray(pad_with_last_value(filter(None, curves)).mean(axis=0)) if any(curves) else None


def compute_mean(values: Iterable[float | None]) -> float:
    """Return the mean of the values that are not None, or NaN if there are none."""
    numbers = [value for value in values if value is not None]
    return float(np.mean(numbers)) if numbers else np.nan
