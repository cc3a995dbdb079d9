"""Drawing of charts with matplotlib, in the style that the site, the audit page and the figures share."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from itertools import batched, zip_longest
from typing import Any, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator
from matplotlib.transforms import offset_copy

from recbench.reporting.charts import CHART_COLOURS, Chart, ChartAxis, ChartBars, ChartLine, ChartRow

TEXT_COLOUR, GRID_COLOUR, REFERENCE_COLOUR = "#1c2330", "#dde2e9", "#555d6b"
STYLE: dict[Any, Any] = {
    # A dollar sign in a user's name or id must not start a formula.
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.edgecolor": REFERENCE_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
}

_ROWS_PER_FIGURE = 6
_FIGURE_WIDTH_INCHES, _MIN_FIGURE_WIDTH_INCHES, _GRID_COLUMN_WIDTH_INCHES = 12, 7, 4
_PANEL_HEIGHT_INCHES, _TEXT_LINE_HEIGHT_INCHES = 3.2, 0.18
_TITLE_CHARACTERS_PER_INCH, _LEGEND_CHARACTERS_PER_INCH = 12, 14
_MAX_LEGEND_COLUMNS = 5
# The width of a legend entry's symbol and padding.
_LEGEND_SYMBOL_CHARACTERS = 8


class _RowLayout(NamedTuple):
    """The wrapped title of a `ChartRow`, the shape of its grid and legend, and its height in inches."""

    title: str
    grid_shape: tuple[int, int]
    legend_column_count: int
    height: float


def draw_figures(rows: Iterable[ChartRow]) -> Iterator[Figure]:
    """Yield matplotlib figures with up to six of `rows` each, as `Registry.add_figure` expects."""
    for figure_rows in batched(rows, _ROWS_PER_FIGURE, strict=False):
        width = max(map(_compute_width, figure_rows))
        layouts = [_compute_layout(row, width) for row in figure_rows]
        heights = [layout.height for layout in layouts]
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(width, sum(heights)), layout="constrained")
            subfigures = figure.subfigures(len(figure_rows), squeeze=False, height_ratios=heights)[:, 0]
            for subfigure, row, layout in zip(subfigures, figure_rows, layouts, strict=True):
                _draw_row(subfigure, row, layout)
        yield figure


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw `chart` on `axes`, without its title or a legend. `axes` must be created under `STYLE`."""
    for series in chart.series:
        if isinstance(series, ChartBars):
            axes.bar(series.x, series.heights, series.width, color=series.colour, label=series.label)
        else:
            _draw_line(axes, series)
    line_functions = {"x": axes.axvline, "y": axes.axhline}
    for line in chart.reference_lines:
        line_functions[line.axis](
            line.value, color=REFERENCE_COLOUR, linestyle="--", linewidth=1, label=line.label
        )
    for name, axis, spec in (("x", axes.xaxis, chart.x_axis), ("y", axes.yaxis, chart.y_axis)):
        if spec.shows_zero:
            line_functions[name](0, color=REFERENCE_COLOUR, linewidth=0.5)
        if spec.is_logarithmic:
            axes.set(**{f"{name}scale": "log"})
        _format_axis(axis, spec)
        if spec.limits:
            axes.set(**{f"{name}lim": spec.limits})
    axes.tick_params(which="both", length=0, labelcolor=TEXT_COLOUR)
    axes.grid(color=GRID_COLOUR)


def _draw_line(axes: Axes, line: ChartLine) -> None:
    marker_size = 4.5 if "o" in line.style or "-" in line.style else 6
    artists = axes.plot(
        line.x, line.y, line.style, color=line.colour, label=line.label, markersize=marker_size
    )
    if line.interval and line.interval_style == "band":
        axes.fill_between(line.x, *line.interval, color=line.colour, alpha=0.15, linewidth=0)
    elif line.interval:
        # One polyline that NaN splits into bars is several times cheaper than `errorbar` or `vlines`.
        bars = [
            ((x, low), (x, high), (x, float("nan")))
            for x, low, high in zip(line.x, *line.interval, strict=True)
        ]
        xs, ys = zip(*(point for bar in bars for point in bar), strict=True)
        artists += axes.plot(xs, ys, color=line.colour, alpha=0.55, linewidth=1)
    if line.x_offset:
        # Set after plotting, since a line with another transform does not count towards the axis limits.
        transform = offset_copy(axes.transData, axes.get_figure(root=True), line.x_offset, units="points")
        for artist in artists:
            artist.set_transform(transform)
    if line.annotation:
        axes.annotate(f" {line.annotation}", (line.x[-1], line.y[-1]), color=line.colour)


def _format_axis(axis: Axis, spec: ChartAxis) -> None:
    axis.set_label_text(spec.label)
    if spec.ticks is not None:
        axis.set_ticks(list(spec.ticks), list(spec.ticks.values()))
        axis.set_ticks([], minor=True)
    elif spec.is_logarithmic:
        # The default labels are mathtext, which `STYLE` turns off.
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.10g}", minor_formatter="")


def _compute_width(row: ChartRow) -> float:
    grid_width = row.column_count * _GRID_COLUMN_WIDTH_INCHES if row.column_count else math.inf
    return min(_FIGURE_WIDTH_INCHES, max(_MIN_FIGURE_WIDTH_INCHES, grid_width))


def _compute_layout(row: ChartRow, width: float) -> _RowLayout:
    title = _wrap_text(row.title, width * _TITLE_CHARACTERS_PER_INCH)
    column_count = row.column_count or len(row.charts)
    line_count = math.ceil(len(row.charts) / column_count)
    labels = {
        _wrap_legend_label(series.label, width)
        for chart in filter(None, row.charts)
        for series in (*chart.series, *chart.reference_lines)
        if series.label
    }
    entry_width = max(map(len, labels), default=0) + _LEGEND_SYMBOL_CHARACTERS
    legend_column_count = max(
        1, min(_MAX_LEGEND_COLUMNS, int(width * _LEGEND_CHARACTERS_PER_INCH / entry_width))
    )
    legend_line_count = math.ceil(sum(len(label.splitlines()) for label in labels) / legend_column_count)
    text_height = (len(title.splitlines()) + legend_line_count + 1) * _TEXT_LINE_HEIGHT_INCHES
    height = line_count * _PANEL_HEIGHT_INCHES + text_height
    return _RowLayout(title, (line_count, column_count), legend_column_count, height)


def _wrap_text(text: str, character_count: float) -> str:
    return "\n".join(textwrap.fill(line, int(character_count)) for line in text.splitlines())


def _wrap_legend_label(label: str, figure_width: float) -> str:
    return _wrap_text(label, figure_width * _LEGEND_CHARACTERS_PER_INCH - _LEGEND_SYMBOL_CHARACTERS)


def _draw_row(subfigure: SubFigure, row: ChartRow, layout: _RowLayout) -> None:
    width = subfigure.get_figure(root=True).get_figwidth()
    panels = subfigure.subplots(
        *layout.grid_shape, squeeze=False, sharex=row.shares_x_axis, sharey=row.shares_y_axis
    )
    legend_handles: dict[str, Artist] = {}
    for axes, chart in zip_longest(panels.flat, row.charts):
        if chart is None:
            axes.set_visible(False)
            continue
        draw_chart(axes, chart)
        axes.set_title(_wrap_text(chart.title, width / layout.grid_shape[1] * _TITLE_CHARACTERS_PER_INCH))
        # A shared x axis is labelled only in the last line of the grid, which can have blank panels.
        axes.tick_params(labelbottom=True)
        if not any(isinstance(series, ChartLine) and series.x_offset for series in chart.series):
            for line in axes.lines:
                # The first series is wider, so that it stays visible under an equal one.
                if line.get_color() == CHART_COLOURS[0]:
                    line.set_linewidth(3)
        handles, labels = axes.get_legend_handles_labels()
        legend_handles |= dict(zip(labels, handles, strict=True))
    subfigure.suptitle(layout.title, fontsize=10)
    subfigure.legend(
        legend_handles.values(),
        [_wrap_legend_label(label, width) for label in legend_handles],
        loc="outside lower center",
        ncols=layout.legend_column_count,
        frameon=False,
        fontsize=8,
    )
