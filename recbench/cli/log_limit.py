"""A limit on the log lines that `recbench run` writes to a file or a pipe."""

import copy
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from recbench.reporting.wrapping import wrap_text

LOG_FILE_NAME = "recbench-run.log"
# Warnings have their own limit, so that the notes on datasets cannot displace them.
_MAX_LINES = {logging.INFO: 3, logging.WARNING: 4}
# These report the number of trials and the progress, in at most four lines.
_PROGRESS_LOGGERS = ("recbench.execution.runner", "recbench.execution.progress")


class LogLimit(logging.Filter):
    """Wraps log messages, and drops their lines beyond the limit of their level.

    Attributes:
        messages: Every message, in full.
        line_count: The number of lines that were printed.
        omitted_count: The number of lines that were dropped.
    """

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []
        self.line_count = self.omitted_count = 0
        self._available_lines = Counter(_MAX_LINES)

    def filter(self, record: logging.LogRecord) -> logging.LogRecord | bool:
        """Return a copy of `record` with the lines to print, or False if there are none."""
        self.messages.append(record.getMessage())
        lines = [line for paragraph in self.messages[-1].splitlines() for line in wrap_text(paragraph)]
        if record.levelno > logging.INFO or record.name not in _PROGRESS_LOGGERS:
            level = min(record.levelno, logging.WARNING)
            printed_count = min(len(lines), self._available_lines[level])
            self._available_lines[level] -= printed_count
            self.omitted_count += len(lines) - printed_count
            del lines[printed_count:]
        self.line_count += len(lines)
        wrapped_record = copy.copy(record)
        wrapped_record.msg, wrapped_record.args = "\n".join(lines), ()
        return wrapped_record if lines else False


@contextmanager
def limit_log_lines(results_directory: str, *, is_enabled: bool) -> Iterator[LogLimit]:
    """Limit the log unless stderr is a terminal. If lines are dropped, save all messages in a file.

    If that file cannot be written, as after an error that precedes the first trial, they are printed instead.
    """
    limit = LogLimit()
    handlers = list(logging.getLogger("recbench").handlers) if is_enabled and not sys.stderr.isatty() else []
    for handler in handlers:
        handler.addFilter(limit)
    try:
        yield limit
    finally:
        for handler in handlers:
            handler.removeFilter(limit)
        if limit.omitted_count:
            text = "\n".join(limit.messages)
            try:
                Path(results_directory, LOG_FILE_NAME).write_text(f"{text}\n", "utf-8", "backslashreplace")
                text = (
                    f"{limit.omitted_count:,} lines of notes and warnings are left out: "
                    f"see {LOG_FILE_NAME} in the --out directory."
                )
            except OSError:
                pass
            click.echo(text, err=True)
            limit.line_count += len(text.splitlines())
