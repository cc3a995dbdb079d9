"""The interpretation of a log's timestamps, for display."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from recbench.data import Array, Loaded

# 1990-01-01. Smaller numbers are more likely counters, or dates such as 20240131, than epoch times.
_MIN_EPOCH_SECONDS = 631_152_000
_SECONDS_PER_YEAR = 365 * 86_400


@dataclass(frozen=True, eq=False)
class Clock:
    """A log's timestamps and their unit.

    Attributes:
        timestamps: The timestamp of each entry.
        ticks_per_second: None if the timestamps are not epoch times. They are then shown as numbers.
    """

    timestamps: Array
    ticks_per_second: float | None

    @classmethod
    def from_log(cls, loaded: Loaded) -> Self | None:
        """Return the clock of `loaded`, or None if it has no timestamps that all users share."""
        timestamps = loaded.interactions.timestamps
        if timestamps is None or loaded.has_positions:
            return None
        latest, max_seconds = timestamps.max(), time.time() + _SECONDS_PER_YEAR
        units = (unit for unit in (1, 1e3, 1e6, 1e9) if _MIN_EPOCH_SECONDS <= latest / unit <= max_seconds)
        return cls(timestamps, next(units, None) if timestamps.min() >= 0 else None)

    def format_time(self, timestamp: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
        """Return `timestamp` in UTC, formatted by the `strftime` pattern, or else as a number."""
        if self.ticks_per_second is None:
            return f"{timestamp:.15g}"
        return datetime.fromtimestamp(timestamp / self.ticks_per_second, UTC).strftime(pattern)

    def format_period(self, start: float, end: float) -> str:
        """Return a phrase such as "from 2026-01-05 10:00 to 2026-01-09 18:30 UTC"."""
        first, last = self.format_time(start), self.format_time(end)
        period = f"at {first}" if first == last else f"from {first} to {last}"
        return f"{period} UTC" if self.ticks_per_second else period
