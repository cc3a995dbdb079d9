"""The chart model: what a chart shows, as data. `drawing` and `svg` render it with matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from recbench.data import Array

Values = Sequence[float] | Array

# The first seven are Okabe and Ito's colour-blind-safe palette. The others are for crowded charts.
CHART_COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000",
    "#882255", "#999933", "#332288", "#8c564b", "#44aa99", "#f0e442", "#aa4499",
)  # fmt: skip


def get_chart_colour(index: int) -> str:
    """Return the colour of the series at `index`. The palette repeats."""
    return CHART_COLOURS[index % len(CHART_COLOURS)]


@dataclass(frozen=True)
class ChartLine:
    """A series of points, drawn as a line, as markers or as both.

    Attributes:
        x: The x coordinates.
        y: The y coordinates.
        colour: A matplotlib colour.
        label: The name of the series. An unnamed series has no legend entry.
        style: A matplotlib format string without a colour, such as `-`, `o-` or `x`.
        interval: The lower and upper bounds at each point. NaN bounds are not drawn.
        interval_style: Draw `interval` as error bars or as a shaded band.
        annotation: Text to write beside the last point.
        x_offset: A horizontal shift in typographic points, which separates overlapping error bars.
    """

    x: Values
    y: Values
    colour: str
    label: str = ""
    style: str = "-"
    interval: tuple[Values, Values] | None = None
    interval_style: Literal["bars", "band"] = "bars"
    annotation: str = ""
    x_offset: float = 0.0


@dataclass(frozen=True)
class ChartBars:
    """A series of vertical bars, centred on `x`."""

    x: Values
    heights: Values
    colour: str
    label: str = ""
    width: float = 0.8


@dataclass(frozen=True)
class ReferenceLine:
    """A dashed line across the chart, at `value` on the named axis."""

    axis: Literal["x", "y"]
    value: float
    label: str = ""


@dataclass(frozen=True)
class ChartAxis:
    """An axis.

    Attributes:
        label: The axis title.
        limits: The lower and upper limits. None derives that limit from the data.
        ticks: The label of each tick by position. None chooses the ticks automatically.
        is_logarithmic: Use a logarithmic scale.
        shows_zero: Include zero in the range, and mark it with a line.
    """

    label: str = ""
    limits: tuple[float | None, float | None] | None = None
    ticks: Mapping[float, str] | None = None
    is_logarithmic: bool = False
    shows_zero: bool = False


@dataclass(frozen=True)
class Chart:
    """One pair of axes and its series, which are drawn in order. All text is literal, never mathtext."""

    x_axis: ChartAxis
    y_axis: ChartAxis
    series: Sequence[ChartLine | ChartBars]
    reference_lines: Sequence[ReferenceLine] = ()
    title: str = ""


@dataclass(frozen=True)
class ChartRow:
    """Charts side by side, with one title and one legend.

    Attributes:
        title: The heading.
        charts: The panels. None leaves a panel blank.
        shares_y_axis: Give all panels the same y range.
        shares_x_axis: Give all panels the same x range.
        column_count: Wrap the panels into a grid with this many columns. None keeps them on one line.
    """

    title: str
    charts: Sequence[Chart | None]
    shares_y_axis: bool = False
    shares_x_axis: bool = False
    column_count: int | None = None
