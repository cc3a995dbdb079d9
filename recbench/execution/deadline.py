"""The time at which a run drops its unfinished trials."""

import math
import time
from collections.abc import Callable


class Deadline:
    """Expires `seconds` after its creation, as measured by the monotonic `clock`."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._end_time = clock, clock() + seconds

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline, which are negative once it has passed."""
        return self._end_time - self._clock()


NO_DEADLINE = Deadline(math.inf)
