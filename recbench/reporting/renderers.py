"""The plain-text, Markdown and HTML renderers of a `DisplayTable`. The LaTeX renderer is in `latex`."""

import re

from markupsafe import Markup
from tabulate import tabulate

from recbench.reporting.table import DisplayTable, TableCell, TableColumn

# The first group matches a numeric interval, whose brackets cannot start a link and so stay unescaped.
_MARKDOWN_SYNTAX = re.compile(r"(\[[-+\d., ]+\](?![(\[:]))|[\\`*_|<>&$~\[\]]|^[#=]|^[-+](?= )")


def replace_control_characters(text: str) -> str:
    """Replace unprintable characters with spaces, since they could move a terminal's cursor or end a row."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown shows it literally."""
    return _MARKDOWN_SYNTAX.sub(lambda match: match[1] or "\\" + match[0], replace_control_characters(text))


def render_text(table: DisplayTable) -> str:
    """Render `table` as aligned plain text."""
    headers = [replace_control_characters(column.header) for column in table.columns]
    rows = [[replace_control_characters(cell.full_text) for cell in row] for row in table.rows]
    return _align_columns(table, headers, rows, "simple")


def render_markdown(table: DisplayTable, *, padded: bool = False, stacks_details: bool = False) -> str:
    """Render `table` as a Markdown pipe table. Links are not shown.

    Args:
        table: The table to render.
        padded: Pad the columns to equal widths, for a terminal. Files are not padded, so that a change to
            one cell changes one line.
        stacks_details: Put details and notes under the values in smaller text, with inline HTML.
    """
    headers = [escape_markdown(column.header) for column in table.columns]
    rows = [[_format_markdown_cell(cell, stacks_details) for cell in row] for row in table.rows]
    if padded:
        return _align_columns(table, headers, rows, "pipe")
    delimiters = ["--:" if column.is_numeric else "---" for column in table.columns]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, delimiters, *rows))


def render_html(table: DisplayTable, css_class: str = "", root: str = "") -> Markup:
    """Render `table` as an HTML `table` element, with all text escaped.

    Args:
        table: The table to render.
        css_class: The element's class.
        root: The path from the page to the site's root, which precedes every link to another page.
    """
    headers = "".join(_format_html_header(column, root) for column in table.columns)
    cells_by_column = [
        [_format_html_cell(cell, column, root) for cell in column.cells] for column in table.columns
    ]
    rows = "".join(f"<tr>{''.join(cells)}</tr>\n" for cells in zip(*cells_by_column, strict=True))
    content = f"\n<thead><tr>{headers}</tr></thead>\n<tbody>\n{rows}</tbody>\n"
    return Markup(f'<table class="{_escape_html(css_class)}">{content}</table>')


def _align_columns(table: DisplayTable, headers: list[str], rows: list[list[str]], style: str) -> str:
    alignments = ["right" if column.is_numeric else "left" for column in table.columns]
    return tabulate(rows, headers, style, disable_numparse=True, colalign=alignments if rows else None)


def _format_markdown_cell(cell: TableCell, stacks_details: bool) -> str:
    if not stacks_details:
        return f"{escape_markdown(cell.text)} {escape_markdown(cell.detail)}".strip()
    text, detail, note = map(escape_markdown, (cell.text, cell.detail, cell.note))
    if cell.sort_value is not None:  # a number must not wrap away from its unit
        text, detail = (part.replace(" ", "&nbsp;") for part in (text, detail))
    small_lines = (f"<sub>{line}</sub>" for line in (detail, note) if line)
    return "<br>".join([f"**{text}**" if cell.is_bold else text, *small_lines])


def _format_html_header(column: TableColumn, root: str) -> str:
    content = _format_html_content(TableCell(column.header, link=column.link, detail=column.detail), root)
    css_class = "n" if column.is_numeric else "row-name" if column.is_row_header else ""
    return f'<th scope="col"{css_class and f' class="{css_class}"'}>{content}</th>'


def _format_html_cell(cell: TableCell, column: TableColumn, root: str) -> str:
    is_used_by_class = {
        "n": column.is_numeric,
        "note": column.header == "Note",
        "row-name": column.is_row_header,
        "name": cell.is_name,
        f"shade shade-{cell.shade}": cell.shade is not None,
    }
    css_classes = " ".join(name for name, is_used in is_used_by_class.items() if is_used)
    attributes = f' class="{css_classes}"' if css_classes else ""
    if cell.sort_value is not None:
        attributes += f' data-order="{cell.sort_value:.6g}"'
    content = _format_html_content(cell, root)
    return (
        f'<th scope="row"{attributes}>{content}</th>'
        if column.is_row_header
        else f"<td{attributes}>{content}</td>"
    )


def _format_html_content(cell: TableCell, root: str) -> str:
    content = _escape_html(cell.text)
    if cell.link:
        url = cell.link if cell.link.startswith("#") else root + cell.link
        content = f'<a href="{_escape_html(url)}">{content}</a>'
    if cell.detail:
        content += f" <small>{_escape_html(cell.detail)}</small>"
    if cell.note:
        content += f' <small class="remark">{_escape_html(cell.note)}</small>'
    return content


def _escape_html(text: str) -> str:
    """Escape `text` as the templates do."""
    return str(Markup.escape(text))
