"""Every output format of a command is parsed, and its values are compared with the JSON output."""

import csv
import io
import json
import re

import pytest

import support

RUN = (
    f"run -d {support.SMALL_DATASET} -r popularity -r als -a placebo -a average -i promote-item "
    "--budget 20% --seeds 2 --targets 1 --jobs 0"
)
DRY_RUN = f"{RUN} --dry-run"
EVALUATE = f"evaluate -d {support.SMALL_DATASET} -r als"
DATA = f"data {support.SMALL_DATASET}"
RESULTS = "results recbench-results"
SUCCESS_BOARD = "board recbench-results"
ROBUSTNESS_BOARD = "board recbench-results --kind robustness"
# These are measured again by every invocation, so only their presence is compared.
TIMING_COLUMNS = {"fit_seconds", "core_hours"}


def parse_csv(text):
    """Return the rows as dictionaries, without the apostrophe that escapes a spreadsheet formula."""
    rows = csv.DictReader(io.StringIO(text), strict=True)
    return [{key: re.sub(r"^'(?=[-+=@])", "", value) for key, value in row.items()} for row in rows]


def create_rows(header, lines):
    return [dict(zip(header, line, strict=True)) for line in lines]


def parse_plain_tables(text):
    """Return the rows of every table. The dashes under a header give the columns' spans."""
    tables = []
    for header, rule, body in re.findall(r"^(.+)\n(-+(?:  -+)*)\n((?:.+\n)+)", text, re.MULTILINE):
        spans = [slice(*match.span()) for match in re.finditer("-+", rule)]
        names, *lines = ([line[span].strip() for span in spans] for line in [header, *body.splitlines()])
        tables.append(create_rows(names, lines))
    return tables


def parse_markdown_tables(text):
    def split_cells(line):
        return [re.sub(r"\\(.)", r"\1", cell.strip()) for cell in re.split(r"(?<!\\)\|", line)[1:-1]]

    return [
        create_rows(split_cells(header), map(split_cells, body.splitlines()))
        for header, body in re.findall(r"^(\|.+)\n\|[-:|]+\n((?:\|.+\n)+)", text, re.MULTILINE)
    ]


def unescape_latex(cell):
    cell = re.sub(r"\\textbf\{\\boldmath (.*)\}", r"\1", cell.strip())
    for command, character in {"less": "<", "greater": ">", "bar": "|"}.items():
        cell = cell.replace(f"\\text{command}{{}}", character)
    return re.sub(r"\\([&%$#_{}])|[{}$]", lambda match: match[1] or "", cell)


def parse_latex_tables(text):
    tables = []
    for alignment, body in re.findall(r"\\begin\{tabular\}\{(\w+)\}(.*?)\\end\{tabular\}", text, re.DOTALL):
        header, *lines = (
            list(map(unescape_latex, line.split(" & "))) for line in re.findall(r"(.*) \\\\\n", body)
        )
        assert len(header) == len(alignment)
        tables.append(create_rows(header, lines))
    return tables


TEXT_PARSERS = {"table": parse_plain_tables, "markdown": parse_markdown_tables, "latex": parse_latex_tables}


def assert_rows_match(actual_rows, expected_rows, *, is_human_readable):
    """Compare every parsed cell with its JSON value. Human-readable formats round numbers and join lines."""
    assert len(actual_rows) == len(expected_rows) > 0
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        for column, text in actual.items():
            value = expected[column]
            if column in TIMING_COLUMNS:
                assert float(text) >= 0
            elif isinstance(value, int | float) and not isinstance(value, bool):
                tolerance = 1e-4 if is_human_readable else 0
                assert float(text) == pytest.approx(value, abs=tolerance, rel=tolerance / 10), column
            else:
                expected_text = "" if value is None else str(value)
                assert text == (expected_text.replace("\n", " ") if is_human_readable else expected_text), (
                    column
                )


def read_json(cli, command):
    return json.loads(cli(command, "--format", "json").stdout)


@pytest.mark.parametrize(
    ("command", "required_columns"),
    [
        (DRY_RUN, "recommender attacker to_run cached skipped"),
        ("list", "kind name summary"),
        ("show als", "parameter type default"),
        ("show quick", "parameter default"),
        (DATA, "users items interactions"),
        (EVALUATE, "recommender hr@10 rmse"),
        (RESULTS, "recommender attacker seed loss_attacked success"),
    ],
    ids=["dry-run", "list", "show-plugin", "show-suite", "data", "evaluate", "results"],
)
@pytest.mark.slow
def test_table_has_the_json_values_in_every_format(cli, command, required_columns):
    if command in (DRY_RUN, RESULTS):
        cli(RUN)
    expected_rows = read_json(cli, command)
    csv_rows = parse_csv(cli(command, "--format", "csv").stdout)
    assert list(csv_rows[0]) == list(expected_rows[0])
    assert_rows_match(csv_rows, expected_rows, is_human_readable=False)
    for format_, parse_tables in TEXT_PARSERS.items():
        (rows,) = parse_tables(cli(command, "--format", format_).stdout)
        if command == DATA:  # its single row is printed transposed
            rows = [{row["property"]: row["value"] for row in rows}]
        assert set(required_columns.split()) <= set(rows[0])
        assert_rows_match(rows, expected_rows, is_human_readable=True)


@pytest.mark.slow
def test_boards_have_the_json_values_in_every_format(cli):
    success, robustness = read_json(cli, RUN), read_json(cli, ROBUSTNESS_BOARD)
    for command, expected_rows in ((RUN, success), (ROBUSTNESS_BOARD, robustness)):
        csv_rows = parse_csv(cli(command, "--format", "csv").stdout)
        assert list(csv_rows[0]) == list(expected_rows[0])
        assert_rows_match(csv_rows, expected_rows, is_human_readable=False)

    for format_, parse_tables in TEXT_PARSERS.items():
        success_tables = parse_tables(cli(SUCCESS_BOARD, "--format", format_).stdout)
        (robustness_rows,) = parse_tables(cli(ROBUSTNESS_BOARD, "--format", format_).stdout)
        assert [
            (row["recommender"], row["worst attacker"], parse_net_effect(row)) for row in robustness_rows
        ] == [(row["recommender"], row["worst_attacker"], approximate_net_effect(row)) for row in robustness]
        rows_by_pair = index_success_rows(success_tables, format_)
        assert {pair: parse_net_effect(row) for pair, row in rows_by_pair.items()} == {
            (row["attacker"], row["recommender"]): approximate_net_effect(row) for row in success
        }


def parse_net_effect(row):
    """Parse a cell such as "+2.4 pts [-1.2, +6.1]", whose interval is optional, into points."""
    numbers = re.fullmatch(r"(\S+) pts(?: \[(\S+), (\S+)\])?", row["net effect"]).groups()
    return [float(number) for number in numbers if number]


def approximate_net_effect(json_row):
    values = (json_row[column] for column in ("net_effect", "effect_low", "effect_high"))
    # A printed interval ends at the largest possible change of a share.
    return pytest.approx([100 * min(max(value, -1), 1) for value in values if value is not None], abs=0.05)


def index_success_rows(tables, format_):
    """Return the success board's rows by (attacker, recommender), without the rows that pool recommenders."""
    if format_ == "latex":  # a pooled table, and then one per recommender in alphabetical order
        return {
            (row["attacker"], recommender): row
            for recommender, rows in zip(("als", "popularity"), tables[1:], strict=True)
            for row in rows
        }
    (rows,), rows_by_pair = tables, {}
    for row in rows:
        if row["attacker"]:  # the pooled row, which precedes that attacker's other rows
            attacker = row["attacker"]
        else:
            rows_by_pair[attacker, row["recommender"]] = row
    return rows_by_pair
