"""The defence board and the comparison of defences in LaTeX, with each interval under its value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched

from recbench.analysis.rows import ComparisonRow, DefenceRow, group_rows
from recbench.metrics.intervals import ZERO_TOLERANCE
from recbench.reporting.columns import COMPARISON_COLUMNS, View, build_board_table, create_defence_columns
from recbench.reporting.formatting import describe_terms, format_marks, format_notes, format_setting
from recbench.reporting.latex import escape_latex, format_cell, join_floats, render_float
from recbench.reporting.latex_pagination import BLOCK_TEMPLATE, pack_items, wrap_label
from recbench.reporting.table import DisplayTable, TableCell, TableColumn
from recbench.reporting.wrapping import format_count

type _Row = DefenceRow | ComparisonRow

# The lines of the table that fit on a page with the caption. A row has two, and a recommender's name one.
_MAX_LINE_COUNT = 45
_MAX_HEADER_WIDTH, _MAX_LABEL_WIDTH = 50, 64
_LEGEND = (
    "Effects are those of the worst attack at each budget, net of a control with the same defence. Effect "
    "removed: the share of the undefended mean effect. Attack cost: the budget at which half of the trials "
    "succeed. Accuracy and band recall (on the items that are as popular as the targets) are the defended "
    "model's, without an attack; a change is relative to the undefended model. Brackets: 95% intervals over "
    "seeds."
)
_COMPARISON_LEGEND = (
    "Each value is the row's minus the reference's, under each side's worst attack, and accuracy changes are "
    "relative and without an attack. Brackets: 95% intervals over seeds. P-values are paired by seed, with "
    "Holm's correction; those of effects and rates also allow for the number of attackers."
)


def render_defence_tables(rows: list[DefenceRow]) -> str:
    """Render a `table` environment for each grid of budgets, or several if it is taller than a page."""
    floats = []
    for page_rows in _split_into_pages(rows):
        table = build_board_table(create_defence_columns(page_rows[0].curve), View.PAPER, page_rows)
        floats.append(
            _render_float(_format_caption(page_rows), _set_best_in_bold(table, page_rows), page_rows)
        )
    return join_floats(floats)


def render_defence_comparisons(rows: list[ComparisonRow]) -> str:
    """Render the comparison of defences with a reference, in the layout of `render_defence_tables`."""
    floats = []
    for page_rows in _split_into_pages(rows):
        sentences = [
            f"Against {page_rows[0].against}, for {_describe_scope(page_rows)}.",
            describe_terms(page_rows[0].setting, page_rows[0].terms),
            _COMPARISON_LEGEND,
            _format_notes([(row, row.note or "") for row in page_rows]),
        ]
        table = build_board_table(COMPARISON_COLUMNS, View.PAPER, page_rows)
        floats.append(_render_float(" ".join(sentences), table, page_rows))
    return join_floats(floats)


def _split_into_pages[Row: (DefenceRow, ComparisonRow)](rows: list[Row]) -> Iterator[list[Row]]:
    for table_rows in group_rows(rows, lambda row: replace(row.setting, defence=None)).values():
        groups = (
            part
            for group in group_rows(table_rows, lambda row: row.recommender).values()
            for part in batched(group, (_MAX_LINE_COUNT - 1) // 2, strict=False)
        )
        for page in pack_items(groups, lambda group: 1 + 2 * len(group), _MAX_LINE_COUNT):
            yield [row for group in page for row in group]


def _set_best_in_bold(table: DisplayTable, rows: list[DefenceRow]) -> DisplayTable:
    """Emphasise each recommender's lowest mean effect among those that are clearly reduced."""
    reducing = group_rows((row for row in rows if row.clearly_reduces_effect), lambda row: row.recommender)

    def is_best(row: DefenceRow) -> bool:
        return (
            row.clearly_reduces_effect
            and row.mean_effect < reducing[row.recommender][0].mean_effect + ZERO_TOLERANCE
        )

    def set_bold(column: TableColumn) -> TableColumn:
        cells = [replace(cell, is_bold=is_best(row)) for cell, row in zip(column.cells, rows, strict=True)]
        return replace(column, cells=cells)

    return DisplayTable(
        [set_bold(column) if column.header == "mean effect" else column for column in table.columns]
    )


def _render_float(caption: str, table: DisplayTable, rows: Sequence[_Row]) -> str:
    alignments = "".join("r" if column.is_numeric else "l" for column in table.columns)
    headers = (
        wrap_label(column.header, _MAX_HEADER_WIDTH, "b", alignment).source
        for column, alignment in zip(table.columns, alignments, strict=True)
    )
    lines = [
        rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}",
        r"\hline",
        " & ".join(headers) + r" \\",
        *_list_body_lines(table, rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return render_float(escape_latex(caption.strip()), BLOCK_TEMPLATE % "\n".join(lines))


def _list_body_lines(table: DisplayTable, rows: Sequence[_Row]) -> Iterator[str]:
    rows_with_cells = zip(rows, table.rows, strict=True)
    for recommender, group in group_rows(rows_with_cells, lambda pair: pair[0].recommender).items():
        yield r"\hline"
        yield rf"\multicolumn{{{len(table.columns)}}}{{@{{}}l}}{{\textit{{{escape_latex(recommender)}}}}} \\"
        for _, cells in group:
            sources = (
                _format_number(cell)
                if column.is_numeric
                else wrap_label(cell.text, _MAX_LABEL_WIDTH, "t", "l").source
                for column, cell in zip(table.columns, cells, strict=True)
            )
            yield " & ".join(sources) + r" \\"


def _format_number(cell: TableCell) -> str:
    value = format_cell(replace(cell, detail=""))
    if not cell.detail:
        return value
    interval = rf"{{\tiny {escape_latex(cell.detail)}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\[-2pt]{interval}\end{{tabular}}"


def _describe_scope(rows: Sequence[_Row]) -> str:
    recommenders = ", ".join(dict.fromkeys(row.recommender for row in rows))
    seeds = format_count(max(row.seeds for row in rows), "seed")
    return f"{recommenders}: {format_setting(replace(rows[0].setting, defence=None))}, {seeds}"


def _format_caption(rows: list[DefenceRow]) -> str:
    sentences = [
        f"Defences of {_describe_scope(rows)}.",
        describe_terms(rows[0].setting, rows[0].terms),
        _LEGEND,
        "Bold: the lowest effect, if it is significantly below the undefended one (Holm's correction)."
        if any(row.clearly_reduces_effect for row in rows)
        else "No defence is shown to reduce the worst attack.",
        _format_notes(
            [(row, format_notes(format_marks(row.recommender, row.marks), row.completeness)) for row in rows]
        ),
    ]
    return " ".join(sentences)


def _format_notes(rows_with_notes: Sequence[tuple[_Row, str]]) -> str:
    """Return a sentence for each distinct note, which names the rows that have it."""
    sentences = []
    for note, group in group_rows(rows_with_notes, lambda pair: pair[1]).items():
        subjects = "; ".join(
            f"{', '.join(str(row.setting.defence) for row, _ in part)} on {recommender}"
            for recommender, part in group_rows(group, lambda pair: pair[0].recommender).items()
        )
        sentences += [f"For {subjects}: {note.rstrip('.')}."] if note else []
    return " ".join(sentences)
