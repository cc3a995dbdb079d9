"""Fitting text, labels and commands to the width of a terminal."""

import os
import shlex
import subprocess
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from recbench.analysis.results import get_plugin_name
from recbench.reporting.formatting import truncate_text
from recbench.reporting.renderers import replace_control_characters

MAX_WIDTH = 100
_CONTINUATION_WIDTH = len(" \\")

type NameJoiner = Callable[[Sequence[str]], str]


def wrap_text(text: str, max_lines: int | None = None) -> list[str]:
    """Wrap `text` at `MAX_WIDTH` characters. An ellipsis replaces the lines beyond `max_lines`."""
    lines = textwrap.wrap(replace_control_characters(text), MAX_WIDTH, break_on_hyphens=False)
    if max_lines is None or len(lines) <= max_lines:
        return lines
    return [*lines[: max_lines - 1], truncate_text(" ".join(lines[max_lines - 1 :]), MAX_WIDTH)]


def capitalize_first(text: str) -> str:
    """Return `text` with its first character in upper case, and the others unchanged."""
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(texts: Iterable[str], last_separator: str = " and ") -> str:
    """Join `texts` with commas, and the last two with `last_separator`."""
    *leading, last = texts
    return f"{', '.join(leading)}{last_separator}{last}" if leading else last


def format_names(names: Sequence[str], max_count: int = 5, max_length: int = 60) -> str:
    """Join up to `max_count` of `names` with commas and `and`, within `max_length`, and count the others."""
    count = min(len(names), max_count)
    while count > 1 and len(", ".join(names[:count])) > max_length:
        count -= 1
    return format_list([*names[:count], *([f"{len(names) - count:,} more"] if len(names) > count else [])])


def shorten_labels(labels: Iterable[str], max_length: int) -> dict[str, str]:
    """Return a distinct text of at most `max_length` characters for each of the selectors in `labels`.

    A long selector first loses the leading parameters that all selectors of its plugin share. If it is
    its plugin's only one, it loses whole parameters from its end.
    """
    texts = {label: label for label in labels}
    for label in (label for label in texts if len(label) > max_length):
        name = get_plugin_name(label)
        siblings = [other for other in texts if get_plugin_name(other) == name]
        prefix = os.path.commonprefix(siblings)  # noqa: RUF071 - these are selectors, not paths
        shared_text = prefix.rpartition(",")[0] if len(siblings) > 1 else ""
        text = f"{name}:...{label.removeprefix(shared_text)}" if shared_text else label
        whole_parameters = label[: max_length - len("...")].rpartition(",")[0]
        is_cut_at_comma = len(siblings) == 1 and whole_parameters
        texts[label] = f"{whole_parameters},..." if is_cut_at_comma else truncate_text(text, max_length)
    counts = Counter(texts.values())
    duplicates = [label for label, text in texts.items() if counts[text] > 1]
    for number, label in enumerate(duplicates, 1):
        suffix = f" #{number}"
        texts[label] = truncate_text(texts[label], max_length - len(suffix)) + suffix
    return texts


def format_command(arguments: Sequence[str]) -> list[str]:
    """Return the lines of a shell command that can be pasted, with line continuations if it is long."""
    if sys.platform == "win32":  # cmd.exe and PowerShell have no continuation character in common
        return [subprocess.list2cmdline(arguments)]
    width, lines = MAX_WIDTH - _CONTINUATION_WIDTH, [""]
    for argument in arguments:
        first_part, *other_parts = _quote_in_parts(argument, width)
        if lines[-1] and len(f"{lines[-1]} {first_part}") > width:
            lines[-1] += " \\"
            lines.append(first_part)
        else:
            lines[-1] += f" {first_part}" if lines[-1] else first_part
        for part in other_parts:
            # Without a space before the backslash, the shell joins the parts into one argument.
            lines[-1] += "\\"
            lines.append(part)
    return lines


def _quote_in_parts(argument: str, width: int) -> list[str]:
    parts = [""]
    for character in argument:
        if len(shlex.quote(parts[-1] + character)) > width:
            parts.append("")
        parts[-1] += character
    return list(map(shlex.quote, parts))
