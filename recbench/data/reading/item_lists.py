"""Sequence lines and adjacency lists: each line holds a user id, followed by that user's item ids."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from recbench.data.reading.column_mapping import is_header
from recbench.data.reading.layout_detection import MAX_TITLE_ROWS, is_likely_header
from recbench.data.reading.raw_table import RawTable
from recbench.data.reading.text_file import TextFile
from recbench.errors import InputError

_PUNCTUATION_TO_SPACES = bytes.maketrans(b',;|"[]', b" " * 6)


def detect_item_lists(file: TextFile, has_test_file: bool) -> str:
    """Return "adjacency" for LightGCN's train.txt, "sequences" for lines of unequal length, or else "table".

    A table repeats its users, or has a header, another separator than white space, or tab-separated fields
    that are empty or contain spaces.
    """
    seen_users: set[str] = set()
    lengths, tab_counts, has_words = set(), set(), False
    for _, line in file.iter_lines():
        ids = line.split()
        is_header_line = len(seen_users) < MAX_TITLE_ROWS and is_header(ids, {})
        if ids[0] in seen_users or is_header_line or re.search('[,;|"]|::', line):
            return "table"
        seen_users.add(ids[0])
        lengths.add(len(ids))
        has_words = has_words or ids[-1].isalpha()
        tab_counts.add(line.count("\t"))
    # One tab may also separate a user from a list of numbered items.
    if len(lengths) > 1 and len(tab_counts) == 1 and min(tab_counts) > (0 if has_words else 1):
        return "table"
    if has_test_file and ".txt" in Path(file.name).name.lower():
        file.add_note("read as adjacency lists. Set layout=sequences if the items are in time order.")
        return "adjacency"
    if has_test_file or len(lengths) == 1:
        return "table"
    file.add_note(
        "each line was read as a user and items in time order. If not, set layout=adjacency or table."
    )
    return "sequences"


def read_item_lists(file: TextFile) -> RawTable:
    """Return one row per listed item, in file order. White space, commas and the like separate the ids.

    Raises:
        InputError: If a line is a title, a header or a comment, or no line lists an item.
    """
    content = file.content.replace(b"::", b" ").translate(_PUNCTUATION_TO_SPACES)
    if b":" in content:  # as in "7: 1 2 3"
        content = re.sub(rb"(?m)^(\d+):", rb"\1 ", content)
    file = replace(file, content=content)
    ids_by_line = {line_number: line.split() for line_number, line in file.iter_lines()}
    _check_lines(file, ids_by_line)
    item_counts = [len(ids) - 1 for ids in ids_by_line.values()]
    if not any(item_counts):
        raise InputError(f"{file.name} lists no items. Each line needs a user id, followed by item ids.")
    users = pd.array([ids[0] for ids in ids_by_line.values()], dtype="str").repeat(item_counts)
    items = pd.array(list(chain.from_iterable(ids[1:] for ids in ids_by_line.values())), dtype="str")
    frame = pd.DataFrame({"user": users, "item": items}, index=np.repeat(list(ids_by_line), item_counts))
    return RawTable.from_frame(file, frame, has_fixed_roles=True)


def _check_lines(file: TextFile, ids_by_line: dict[int, list[str]]) -> None:
    """Raise InputError for a line of text, which would otherwise become a user and items."""
    lines = list(ids_by_line.values())
    text_lines = {number: ids for number, ids in ids_by_line.items() if not "".join(ids).isdigit()}
    is_numeric = 2 * len(text_lines) <= len(lines)
    for line_number, ids in text_lines.items():
        if (
            ids[0] == "#"
            or (is_numeric and not all(re.search(r"\d", text) for text in ids))
            or (ids is lines[0] and is_likely_header(ids, lines[1:MAX_TITLE_ROWS]))
            or re.fullmatch(r"\d+:[\d.]+|-[12]", ids[-1])  # item:rating, or the end marker of SPMF
        ):
            raise file.create_error(
                line_number,
                f"expected a user id and its item ids; got {' '.join(ids)[:60]!r}. Correct or delete the "
                "line, or set layout=table.",
            )
