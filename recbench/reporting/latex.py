"""The LaTeX renderer. Its output compiles without any package."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import batched

from recbench.reporting.renderers import replace_control_characters
from recbench.reporting.table import DisplayTable, TableCell

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#"},
    **{character: f"{{{character}}}" for character in "[]*`'"},  # braces prevent arguments and ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
}
# The accents that LaTeX's default fonts have.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_LETTER_COMMANDS = dict(
    zip("ßæÆøØœŒłŁ†", ("ss", "ae", "AE", "o", "O", "oe", "OE", "l", "L", "dag"), strict=True)
)
# LaTeX queues a limited number of floats, and a page break empties the queue.
_FLOATS_PER_PAGE_BREAK = 15


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX. A character that the default fonts lack is shown as its code point."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"(?<![\w.:=-])-(?=\d)", "$-$", escaped).replace("--", "-{}-")


def render_latex(table: DisplayTable) -> str:
    """Render `table` as a `tabular` environment."""
    alignments = "".join("r" if column.is_numeric else "l" for column in table.columns)
    header = _format_row(TableCell(column.header) for column in table.columns)
    lines = [r"\hline", header, r"\hline", *map(_format_row, table.rows), r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", *lines, r"\end{tabular}"])


def render_latex_floats(captioned_tables: Iterable[tuple[str, DisplayTable]]) -> str:
    """Render each pair of a caption and a table as a `table` environment."""
    return join_floats(
        render_float(escape_latex(caption), rf"\makebox[\linewidth]{{{render_latex(table)}}}")
        for caption, table in captioned_tables
    )


def render_float(caption: str, body: str) -> str:
    """Return a `table` environment. `caption` and `body` are LaTeX source."""
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}}}\smallskip",
        body,
        r"\end{table}",
    ]
    return "\n".join(lines)


def join_floats(floats: Iterable[str]) -> str:
    """Concatenate `table` environments, with enough page breaks for LaTeX to place them all."""
    batches = batched(floats, _FLOATS_PER_PAGE_BREAK, strict=False)
    return "\n\n\\clearpage\n\n".join("\n\n".join(batch) for batch in batches)


def _format_row(cells: Iterable[TableCell]) -> str:
    return " & ".join(map(format_cell, cells)) + r" \\"


def format_cell(cell: TableCell) -> str:
    """Return the LaTeX source of `cell`."""
    text = escape_latex(replace_control_characters(cell.full_text))
    return rf"\textbf{{\boldmath {text}}}" if cell.is_bold else text


def _escape_character(character: str) -> str:
    if character.isascii():
        return _ESCAPES.get(character, character if character.isprintable() else " ")
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    if character in _LETTER_COMMANDS:
        return f"{{\\{_LETTER_COMMANDS[character]}}}"
    return f"(U+{ord(character):04X})"
