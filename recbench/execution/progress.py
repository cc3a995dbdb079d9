"""Reporting progress and the remaining time on stderr."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

log = logging.getLogger(__name__)

_MIN_LOG_INTERVAL_SECONDS = 20
# The share of the trials that each log line waits for. Their number is fixed, so that a log stays short.
_LOG_MILESTONES = (0, 1 / 3, 2 / 3)
# The first trials include compiling and the shared baselines, and would inflate an estimate.
_MIN_TRIALS_FOR_ESTIMATE = 10


def track_progress[T](trials: Iterator[T], total: int) -> Iterator[T]:
    """Yield `trials`, with a progress bar in a terminal or notebook, and up to three log lines elsewhere."""
    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            "trials,",
            TimeElapsedColumn(),
            "so far,",
            TimeRemainingColumn(),
            "left",
        )
        # Trials differ in cost by orders of magnitude, so the speed is averaged over an hour.
        with Progress(*columns, console=console, speed_estimate_period=3600, transient=True) as progress:
            yield from progress.track(trials, total=total)
        return
    start_time = last_log_time = time.monotonic()
    milestones = list(_LOG_MILESTONES)
    for completed_count, trial in enumerate(trials, 1):
        yield trial
        is_due = milestones and completed_count >= milestones[0] * total
        if is_due and time.monotonic() - last_log_time >= _MIN_LOG_INTERVAL_SECONDS:
            milestones = [share for share in milestones if share * total > completed_count]
            last_log_time = time.monotonic()
            seconds_left = round((last_log_time - start_time) / completed_count * (total - completed_count))
            has_estimate = completed_count >= _MIN_TRIALS_FOR_ESTIMATE
            estimate = f", about {timedelta(seconds=seconds_left)} left" if has_estimate else ""
            log.info("%d of %d trials%s", completed_count, total, estimate)


class RoundProgress:
    """One progress bar over several rounds of trials, whose total is an estimate that the rounds revise.

    Use it as a context manager. Outside a terminal or notebook, it logs each new description instead.
    """

    def __init__(self, *, is_enabled: bool = True) -> None:
        self._is_enabled, self._description = is_enabled, ""
        console = Console(stderr=True)
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.completed} of about {task.total} trials,"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
        )
        self._shows_bar = is_enabled and (console.is_terminal or console.is_jupyter)
        self._task_id = self._progress.add_task("", visible=False)
        self._completed_count = 0

    def __enter__(self) -> Self:
        if self._shows_bar:
            self._progress.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._shows_bar:
            self._progress.stop()

    def track_round[T](self, trials: Iterator[T], description: str, remaining_count: int) -> Iterator[T]:
        """Yield one round's `trials`. `remaining_count` estimates those and the trials of later rounds."""
        total = self._completed_count + remaining_count
        self._progress.update(self._task_id, description=description, total=total, visible=True)
        if self._is_enabled and not self._shows_bar and description != self._description:
            log.info("%s: %d of about %d trials done.", description, self._completed_count, total)
        self._description = description
        for trial in trials:
            yield trial
            self._completed_count += 1
            self._progress.advance(self._task_id)

    def print_message(self, text: str) -> None:
        """Print `text` literally above the bar, or log it if there is no bar."""
        if self._shows_bar:
            self._progress.console.print(text, markup=False, highlight=False, emoji=False)
        elif self._is_enabled:
            log.info("%s", text)
