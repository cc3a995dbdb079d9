"""Rendering of a chart as SVG for web pages. The bytes depend only on the chart and matplotlib's version."""

import io
import re
import textwrap
import warnings
from collections.abc import Sequence
from html import escape

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import IdentityTransform

from recbench.reporting.charts import Chart, ChartLine
from recbench.reporting.drawing import GRID_COLOUR, REFERENCE_COLOUR, STYLE, TEXT_COLOUR, draw_chart
from recbench.reporting.renderers import replace_control_characters

# Lengths are in SVG user units, which are matplotlib's pixels at 72 dpi. The layout is fixed, because a
# layout engine would draw each chart twice.
_DPI = 72
_WIDTH, DEFAULT_HEIGHT = 460, 330
_LEFT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 56, 16, 44
_LABEL_HEIGHT, _CHARACTER_WIDTH, _LEADER_LENGTH = 13, 6.9, 16
_MAX_LINE_LENGTH = 20

_SVG_STYLE = {
    "svg.hashsalt": "recbench",
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 11,
    "axes.titley": 1.0,  # skips the automatic placement, which measures every tick label
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
# Replacements for the colours that have too little contrast in a dark colour scheme.
_DARK_COLOURS = {
    "#ffffff": "#12161d",
    TEXT_COLOUR: "#e4e8ee",
    GRID_COLOUR: "#2e3643",
    REFERENCE_COLOUR: "#b4bcc9",
    "#000000": "#ffffff",
    "#0072b2": "#3d8fe0",
    "#882255": "#e0608f",
    "#332288": "#a9a0ff",
    "#8c564b": "#c49c94",
    "#aa4499": "#d070d0",
}


def render_svg(chart: Chart, min_height: int = DEFAULT_HEIGHT) -> str:
    """Render `chart` as an `svg` element that is valid both as a file and inline in HTML.

    Each labelled line is named in the right margin, so that readers need not distinguish colours. Long
    labels wrap, and the chart grows beyond `min_height` to hold them. The title is the element's accessible
    name and is not drawn. The user's matplotlibrc is ignored.
    """
    lines = [series for series in chart.series if isinstance(series, ChartLine) and series.label]
    labels = [_wrap_label(line.label) for line in lines]
    text_lines = [text for label in labels for text in label]
    height = max(min_height, _TOP_MARGIN + _BOTTOM_MARGIN + _LABEL_HEIGHT * len(text_lines))
    right_margin = _LEADER_LENGTH + 8 + round(_CHARACTER_WIDTH * max(map(len, text_lines), default=0))
    buffer = io.StringIO()
    with matplotlib.style.context(["default", STYLE, _SVG_STYLE]), warnings.catch_warnings():
        # The browser renders the text, with fonts that may have glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(_WIDTH / _DPI, height / _DPI), dpi=_DPI)
        axes = _create_axes(
            figure, _WIDTH - _LEFT_MARGIN - right_margin, height - _TOP_MARGIN - _BOTTOM_MARGIN
        )
        draw_chart(axes, chart)
        _label_lines(axes, lines, labels)
        _label_reference_lines(axes, chart)
        figure.savefig(buffer, format="svg", metadata=_NO_METADATA)
    body = re.sub(r"\A.*?<svg[^>]*>\n", "", buffer.getvalue(), count=1, flags=re.DOTALL)
    # Matplotlib hashes unrounded coordinates into this id, and their last bits can vary with the processor.
    for clip_id in re.findall(r'<clipPath id="(\w+)"', body):
        body = body.replace(clip_id, f"clip-{right_margin}-{height}")
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}" role="img">\n'
        f"<title>{escape(replace_control_characters(chart.title))}</title>\n{_format_dark_style(body)}{body}"
    )


def _wrap_label(label: str) -> list[str]:
    """Return the lines of `label`. A selector breaks after its colon and its commas."""
    lines: list[str] = []
    for part in re.findall(r"[^:, ]+[:, ]*|[:, ]+", replace_control_characters(label)):
        if lines and len(lines[-1] + part) <= _MAX_LINE_LENGTH:
            lines[-1] += part
        else:
            lines += textwrap.wrap(part, _MAX_LINE_LENGTH, drop_whitespace=False)
    return lines


def _create_axes(figure: Figure, width: int, height: int) -> Axes:
    figure_height = height + _TOP_MARGIN + _BOTTOM_MARGIN
    axes = figure.add_axes(
        (_LEFT_MARGIN / _WIDTH, _BOTTOM_MARGIN / figure_height, width / _WIDTH, height / figure_height)
    )
    axes.xaxis.set_label_coords(0.5, -24 / height)
    axes.yaxis.set_label_coords(-40 / width, 0.5)
    for axis, length in ((axes.xaxis, width), (axes.yaxis, height)):
        axis.set_major_locator(MaxNLocator(length // 40, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:zg}")
    return axes


def _label_lines(axes: Axes, lines: Sequence[ChartLine], labels: Sequence[list[str]]) -> None:
    """Write each label in the right margin, with a dotted leader from its line's last point."""
    axes.autoscale_view()
    end_points = [axes.transData.transform((line.x[-1], line.y[-1])) for line in lines]
    label_ys = _separate_positions(
        [y for _, y in end_points],
        [_LABEL_HEIGHT * len(label) for label in labels],
        axes.bbox.y0,
        axes.bbox.y1,
    )
    right, pixels = axes.bbox.x1, IdentityTransform()
    for line, label, (x, y), label_y in zip(lines, labels, end_points, label_ys, strict=True):
        leader = Line2D(
            [x, right, right + _LEADER_LENGTH], [y, y, label_y], color=line.colour, linestyle=":", linewidth=1
        )
        leader.set_transform(pixels)
        axes.figure.add_artist(leader)
        for index, text in enumerate(label):
            text_y = label_y - 4 + _LABEL_HEIGHT * ((len(label) - 1) / 2 - index)
            axes.figure.text(right + _LEADER_LENGTH + 3, text_y, text, transform=pixels)


def _label_reference_lines(axes: Axes, chart: Chart) -> None:
    for line in chart.reference_lines:
        if line.axis == "x":
            axes.text(line.value, 1.015, line.label, transform=axes.get_xaxis_transform(), ha="center")
        else:
            axes.text(0.01, line.value, line.label, transform=axes.get_yaxis_transform(), va="bottom")


def _separate_positions(
    positions: Sequence[float], heights: Sequence[float], low: float, high: float
) -> list[float]:
    """Move the centres `positions` until labels of `heights` do not overlap, in order and in range."""
    order = sorted(range(len(positions)), key=positions.__getitem__)
    separated = list(positions)
    low, high = low - _LABEL_HEIGHT / 2, high + _LABEL_HEIGHT / 2
    for index in order:
        separated[index] = max(separated[index], low + heights[index] / 2)
        low = separated[index] + heights[index] / 2
    for index in reversed(order):
        separated[index] = min(separated[index], high - heights[index] / 2)
        high = separated[index] - heights[index] / 2
    return separated


def _format_dark_style(body: str) -> str:
    """Return a style sheet that overrides the inline colours of `body` in a dark colour scheme."""
    rules = [
        f'[style*="{attribute}: {light}"] {{ {attribute}: {dark} !important; }}\n'
        for light, dark in _DARK_COLOURS.items()
        for attribute in ("fill", "stroke")
        if f"{attribute}: {light}" in body
    ]
    # Matplotlib omits the fill of a black marker, since black is SVG's default.
    rules.append('use[style^="stroke: #000000"] { fill: #ffffff; }\n')
    return f"<style>\n@media (prefers-color-scheme: dark) {{\n{''.join(rules)}}}\n</style>\n"
