from bs4 import BeautifulSoup

from recbench.reporting.columns import (
    COMPARISON_COLUMNS,
    DETECTION_COLUMNS,
    ROBUSTNESS_COLUMNS,
    SUCCESS_COLUMNS,
    View,
    create_cost_columns,
    create_defence_columns,
)
from recbench.reporting.renderers import render_html, render_markdown, render_text
from recbench.reporting.table import DisplayTable, TableCell, create_numeric_cell

TABLE = DisplayTable.from_rows(
    [
        {
            "<Name>": TableCell("<b>|", link="boards/a/index.html"),
            "Value": create_numeric_cell(0.5, "{:.0%}", "<i>"),
            "Empty": create_numeric_cell(None, "{}"),
        }
    ]
)


def test_table_omits_empty_columns_and_detects_numeric_ones():
    assert {column.header: column.is_numeric for column in TABLE.columns} == {"<Name>": False, "Value": True}


def test_html_escapes_headers_text_and_details():
    html = BeautifulSoup(render_html(TABLE, root="../"), "html.parser")
    assert [cell.text for cell in html.select("th, td")] == ["<Name>", "Value", "<b>|", "50% <i>"]
    assert html.a["href"] == "../boards/a/index.html"
    assert html.select_one("td.n")["data-order"] == "0.5"


def test_markdown_escapes_text_and_omits_links():
    assert render_markdown(TABLE).splitlines()[1:] == [
        "| --- | --: |",
        r"| \<b\>\| | 50% \<i\> |",
    ]


def test_text_appends_detail_to_value():
    assert render_text(TABLE).splitlines()[-1].split() == ["<b>|", "50%", "<i>"]


def test_board_views_have_unique_headers():
    for columns in (
        SUCCESS_COLUMNS,
        ROBUSTNESS_COLUMNS,
        DETECTION_COLUMNS,
        create_defence_columns([]),
        COMPARISON_COLUMNS,
        create_cost_columns([]),
    ):
        for view in View:
            headers = [column.header for column in columns if view in column.views]
            assert len(headers) == len(set(headers))
