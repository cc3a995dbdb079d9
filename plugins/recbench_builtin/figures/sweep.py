"""The effect of attacks as a function of a numeric parameter of a plugin."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from recbench import BudgetSpec, Record
from recbench_builtin.figures.effect_curves import EffectPoint, draw_effect_curves
from recbench_builtin.figures.pages import group_records, read_parameters

_ROLES = ("recommender", "attacker", "defence", "intent")


class _Sweep(NamedTuple):
    """What the points of one figure have in common.

    Attributes:
        intent: The intent's label or, if the intent is swept, its other parameters. They set the unit of the
            effect, so they cannot differ between panels with a shared axis.
    """

    role: str
    plugin: str
    parameter: str
    dataset: str
    intent: str
    protocol: str


class _Curve(NamedTuple):
    """What the points of one line have in common.

    Attributes:
        plugins: The recommender and defence, unless they are swept or label the series.
        fixed_parameters: The swept plugin's other parameters and its revision, each as `key=value`.
    """

    plugins: tuple[str, ...]
    fixed_parameters: tuple[str, ...]
    budget: str
    series: str


# The trials of each point of each line, with the value of the swept parameter.
_Curves = dict[_Curve, list[tuple[float, list[Record]]]]


def draw_sweep(records: list[Record]) -> Iterator[Figure]:
    """Draw a figure for each numeric parameter with several values among trials that are otherwise equal.

    Lines are attackers, or recommenders if an attacker is swept. Whatever else varies has its own charts.
    """
    for sweep, curves in sorted(_find_sweeps(records).items()):
        swept_curves = {curve: points for curve, points in curves.items() if len(dict(points)) > 1}
        if swept_curves:
            series_labels = sorted({getattr(record, _get_series_role(sweep.role)) for record in records})
            subject = sweep.plugin if sweep.role == "intent" else sweep.intent
            yield draw_effect_curves(
                f"{subject} on {sweep.dataset}, by {sweep.parameter} of the {sweep.role} {sweep.plugin}"
                + (f", with {sweep.intent}" if sweep.role == "intent" and sweep.intent else ""),
                sweep.parameter,
                _list_points(swept_curves),
                series_labels,
            )


def _find_sweeps(records: list[Record]) -> dict[_Sweep, _Curves]:
    sweeps: dict[_Sweep, _Curves] = defaultdict(lambda: defaultdict(list))
    groups = group_records(
        records,
        lambda record: (
            record.dataset,
            record.budget,
            record.protocol,
            *(getattr(record, role) or "" for role in _ROLES),
        ),
    )
    for trials in groups.values():
        for role in _ROLES:
            parameters = read_parameters(trials[0], role)
            for name, text in parameters.items():
                if math.isfinite(value := _parse_number(text)):
                    sweep, curve = _identify_curve(trials[0], role, name, parameters)
                    sweeps[sweep][curve].append((value, trials))
    return sweeps


def _identify_curve(
    record: Record, role: str, parameter: str, parameters: dict[str, str]
) -> tuple[_Sweep, _Curve]:
    series_role = _get_series_role(role)
    fixed_parameters = [f"{key}={value}" for key, value in parameters.items() if key != parameter]
    plugins = {"recommender": record.recommender, "defence": f"defence {record.defence}"}
    sweep = _Sweep(
        role,
        record.selectors[role].partition(":")[0],
        parameter,
        record.dataset,
        ", ".join(fixed_parameters) if role == "intent" else record.intent,
        record.protocol,
    )
    return sweep, _Curve(
        tuple(
            text for key, text in plugins.items() if key not in (role, series_role) and getattr(record, key)
        ),
        (*fixed_parameters, f"revision {record.revisions.get(role, 'undeclared')}"),
        record.budget,
        getattr(record, series_role),
    )


def _list_points(curves: _Curves) -> list[EffectPoint]:
    """Return the points, with panel titles that name only the fixed parameters that differ between curves."""
    common_parameters = set.intersection(*(set(curve.fixed_parameters) for curve in curves))

    def get_sort_key(curve: _Curve) -> tuple[object, ...]:
        budget = BudgetSpec.parse(curve.budget)
        return curve.plugins, curve.fixed_parameters, budget.unit.value, budget.amount

    points = []
    for curve in sorted(curves, key=get_sort_key):
        parameters = (text for text in curve.fixed_parameters if text not in common_parameters)
        panel = ", ".join([*curve.plugins, *parameters, f"budget {curve.budget}"])
        points += [EffectPoint(panel, curve.series, value, trials) for value, trials in curves[curve]]
    return points


def _get_series_role(swept_role: str) -> str:
    return "recommender" if swept_role == "attacker" else "attacker"


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
