"""Controlling when, and in which process, SIGINT is handled."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Run the SIGINT handler after the block. A signal mask would not do: any thread may receive SIGINT."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)


@contextmanager
def block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread, so that a process it spawns has it blocked from its first instruction."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # in some Python releases, starting the tracker unblocks SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
