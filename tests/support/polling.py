"""Waiting for the effects of other processes."""

import time


def wait_until(condition, timeout=60):
    """Return the first true result of `condition()`. Fail after `timeout` seconds without one."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
