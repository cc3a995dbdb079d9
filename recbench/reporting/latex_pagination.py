"""Fitting a LaTeX table of any size to the page, by wrapping its labels and splitting it into blocks.

Lengths are in TeX points, for Computer Modern at `\\footnotesize` in the `article` class.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from recbench.reporting.latex import escape_latex, render_float
from recbench.reporting.table import DisplayTable, TableCell, TableColumn

_TEXT_WIDTH, _TEXT_HEIGHT = 345, 530
_LINE_HEIGHT, _BLOCK_SPACING, _COLUMN_SPACING = 9.6, 10, 6
_CAPTION_LINE_HEIGHT, _CAPTION_LINE_CHARACTERS = 12, 70
_MAX_LABEL_WIDTH, _MAX_HEADER_WIDTH, _MARK_WIDTH = 84, 50, 8
_BOLD_WIDTH_FACTOR = 1.16
# Upper bounds on the widths of characters.
_CHARACTER_WIDTHS = {
    **dict.fromkeys("ijlf.,:;!' ", 2.65),
    **dict.fromkeys("rst()-", 3.4),
    **dict.fromkeys("cez", 3.8),
    **dict.fromkeys("0123456789ago", 4.3),
    **dict.fromkeys("bdhknpquvxy_", 4.75),
    **dict.fromkeys("m%#", 7.1),
    **dict.fromkeys("MW", 8.8),
}
_DEFAULT_CHARACTER_WIDTH, _CODE_POINT_WIDTH = 6.7, 50
# Scale a block down in a column that is narrower than `_TEXT_WIDTH`, if the document loads graphicx.
BLOCK_TEMPLATE = (
    "\\sbox0{%s}%%\n"
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\copy0}}\fi\fi"
    "\n"
    r"\makebox[\linewidth]{\usebox0}"
)


class _Box(NamedTuple):
    """LaTeX source, with the estimated size of its output."""

    source: str
    width: float
    height: float


def render_paginated_table(caption: str, table: DisplayTable, repeated_indices: Collection[int]) -> list[str]:
    """Render `table` as one `table` environment, or as several if it is taller than a page.

    Args:
        caption: The caption, as LaTeX source. Later environments only refer to it.
        table: The table. The `detail` of a numeric cell becomes a superscript, and is LaTeX source.
        repeated_indices: The columns that every block shows, if the table is wider than the page.
    """
    columns = [_typeset_column(column) for column in table.columns]
    widths = [max(box.width for box in column) + _COLUMN_SPACING for column in columns]
    column_groups = pack_items(
        (index for index in range(len(columns)) if index not in repeated_indices),
        widths.__getitem__,
        _TEXT_WIDTH + _COLUMN_SPACING - sum(widths[index] for index in repeated_indices),
    )
    header_height, *_ = heights = [max(box.height for box in row) for row in zip(*columns, strict=True)]
    max_height = _TEXT_HEIGHT - math.ceil(len(caption) / _CAPTION_LINE_CHARACTERS) * _CAPTION_LINE_HEIGHT
    row_groups = list(
        pack_items(range(1, len(heights)), heights.__getitem__, max_height - header_height - _BLOCK_SPACING)
    )
    blocks = []
    for column_group in column_groups:
        indices = sorted([*repeated_indices, *column_group])
        alignments = "".join("r" if table.columns[index].is_numeric else "l" for index in indices)
        for row_group in row_groups:
            header, *rows = (
                " & ".join(columns[index][row].source for index in indices) + r" \\"
                for row in (0, *row_group)
            )
            lines = [
                rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}",
                r"\hline",
                header,
                r"\hline",
                *rows,
                r"\hline",
            ]
            source = BLOCK_TEMPLATE % "\n".join([*lines, r"\end{tabular}"])
            height = sum(heights[row] for row in (0, *row_group)) + _BLOCK_SPACING
            blocks.append(_Box(source, _TEXT_WIDTH, height))
    return [
        render_float(
            "The previous table, continued." if index else caption,
            "\\par\\medskip\n".join(block.source for block in page),
        )
        for index, page in enumerate(pack_items(blocks, lambda block: block.height, max_height))
    ]


def pack_items[T](items: Iterable[T], get_size: Callable[[T], float], capacity: float) -> Iterator[list[T]]:
    """Split `items` into consecutive groups within `capacity`. A larger item is a group by itself."""
    group: list[T] = []
    for item in items:
        if group and sum(map(get_size, [*group, item])) > capacity:
            yield group
            group = []
        group.append(item)
    yield group


def _typeset_column(column: TableColumn) -> list[_Box]:
    """Return the boxes of the header and of each cell."""
    if not column.is_numeric:
        labels = [column.header, *(cell.text for cell in column.cells)]
        return [
            wrap_label(text, _MAX_LABEL_WIDTH, "t" if index else "b", "l")
            for index, text in enumerate(labels)
        ]
    has_marks = any(cell.detail for cell in column.cells)
    header = wrap_label(column.header, _MAX_HEADER_WIDTH, "b", "r")
    return [header, *(_typeset_number(cell, has_marks) for cell in column.cells)]


def _typeset_number(cell: TableCell, has_marks: bool) -> _Box:
    source, width = escape_latex(cell.text), _estimate_width(cell.text.replace("-", "+"))
    if cell.is_bold:
        source, width = rf"\textbf{{\boldmath {source}}}", width * _BOLD_WIDTH_FACTOR
    if has_marks:
        # Every cell reserves the same space for its mark, so that the digits align.
        source += rf"\rlap{{$^{{{cell.detail}}}$}}" * bool(cell.detail) + rf"\kern{_MARK_WIDTH}pt"
    return _Box(source, width + has_marks * _MARK_WIDTH, _LINE_HEIGHT)


def wrap_label(text: str, max_width: float, vertical_alignment: str, alignment: str) -> _Box:
    """Wrap `text` after punctuation, and within a word only if that is wider than `max_width`."""
    words = (
        "".join(characters)
        for word in re.split(r"(?<=[ :,=/_-])", text)
        for characters in pack_items(word, _estimate_width, max_width)
    )
    lines = ["".join(line).strip() for line in pack_items(words, _estimate_width, max_width)]
    source = r"\\".join(map(escape_latex, lines))
    if len(lines) > 1:
        source = rf"\begin{{tabular}}[{vertical_alignment}]{{@{{}}{alignment}@{{}}}}{source}\end{{tabular}}"
    return _Box(source, max(map(_estimate_width, lines)), len(lines) * _LINE_HEIGHT)


def _estimate_width(text: str) -> float:
    return sum(
        _CODE_POINT_WIDTH
        if not character.isascii() and escape_latex(character).startswith("(U+")
        else _CHARACTER_WIDTHS.get(character, _DEFAULT_CHARACTER_WIDTH)
        for character in text
    )
