import math
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib
import pytest

from recbench import Chart, ChartAxis, ChartLine, get_chart_colour
from recbench.reporting.svg import render_svg


def create_chart(*labels):
    lines = [
        ChartLine([1, 2], [3, 4], get_chart_colour(index), label, "o-", ([2, math.nan], [4, math.nan]))
        for index, label in enumerate(labels)
    ]
    return Chart(ChartAxis("x"), ChartAxis("y", shows_zero=True), lines, title="<title>")


def find_text_elements(svg):
    return {element.text: element for element in ElementTree.fromstring(svg).findall(".//{*}text")}


def test_render_svg_is_deterministic_and_ignores_user_settings(monkeypatch):
    expected = render_svg(create_chart("a", "b"))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    with matplotlib.rc_context({"lines.linewidth": 9, "font.size": 30, "savefig.bbox": "tight"}):
        assert render_svg(create_chart("a", "b")) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", [r"$\nonsense{$", "</text><script>", "中文", "_private", "a\x00b"])
def test_render_svg_keeps_labels_as_literal_text(label):
    assert label.replace("\x00", " ") in find_text_elements(render_svg(create_chart(label)))


def test_render_svg_includes_zero_on_request():
    assert "0" in find_text_elements(render_svg(create_chart("a")))


def test_render_svg_separates_labels_of_equal_lines():
    labels = [f"line {index}" for index in range(30)]
    svg = render_svg(create_chart(*labels))
    elements = find_text_elements(svg)
    positions = sorted(float(elements[label].get("y")) for label in labels)
    assert min(second - first for first, second in pairwise(positions)) > 12
    assert positions[0] > 0 and positions[-1] < int(ElementTree.fromstring(svg).get("height"))


def test_render_svg_wraps_long_labels_without_truncating_them():
    labels = [f"lightgcn:layers=3,epochs=51,lr=0.0934,reg={'7' * 30}{index}" for index in range(8)]
    root = ElementTree.fromstring(render_svg(create_chart(*labels)))
    elements = root.findall(".//{*}text")
    assert all(label in "".join(element.text for element in elements) for label in labels)
    lines = [element for element in elements if float(element.get("x")) > 300]
    positions = sorted(float(element.get("y")) for element in lines)
    assert len(lines) > 3 * len(labels) and min(second - first for first, second in pairwise(positions)) > 12
    assert positions[-1] < int(root.get("height"))
