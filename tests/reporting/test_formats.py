import csv
import json

import numpy as np
import pandas as pd

from recbench.data.spreadsheet import escape_formula, unescape_formula
from recbench.reporting.formats import render_dataframe

TABLE = pd.DataFrame(
    {
        "id": ["007", "=1+1", "a|b <i>_x_", "red\x1b[31m\nline"],
        "value": [-0.5, np.nan, 2, 1e-7],
        "count": pd.array([1, None, 3, 4], "Int64"),
    }
)


def test_json_keeps_numbers_and_writes_missing_values_as_null():
    assert json.loads(render_dataframe(TABLE, "json"))[:2] == [
        {"id": "007", "value": -0.5, "count": 1},
        {"id": "=1+1", "value": None, "count": None},
    ]


def test_csv_escapes_formulas_but_not_negative_numbers():
    rows = list(csv.reader(render_dataframe(TABLE, "csv").splitlines()))
    assert rows[1:3] == [["007", "-0.5", "1"], ["'=1+1", "", ""]]


def test_unescape_formula_inverts_escape_formula():
    for cell in ("=x", "'=x", "''-1", "'tis", "plain", ""):
        assert unescape_formula(escape_formula(cell)) == cell


def test_human_readable_formats_escape_text():
    assert r"a\|b \<i\>\_x\_" in render_dataframe(TABLE, "markdown")
    assert r"\_x\_" in render_dataframe(TABLE, "latex")
    table = render_dataframe(TABLE, "table")
    assert "007" in table
    assert "\x1b" not in table
    assert len(table.splitlines()) == 6
