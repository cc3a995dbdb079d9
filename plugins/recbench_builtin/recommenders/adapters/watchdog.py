"""Cleans up after an external program, even if the process that started it is killed.

This file is also the watchdog's script, so it imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self


class Watchdog:
    """A child process that removes `directory` and kills the guarded program if this process dies.

    It detects that by the end of its stdin, on which each line is the guarded pid, or 0 for none.
    """

    def __init__(self, directory: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, directory],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()  # this process is alive, and does its own cleanup
        self._process.communicate()

    @contextmanager
    def guard_process(self, pid: int) -> Iterator[None]:
        """Kill the process `pid`, a group leader, and its descendants when the block or this process ends."""
        try:
            self._send_pid(pid)
            yield
        finally:
            _kill_process_tree(pid)
            self._send_pid(0)

    def _send_pid(self, pid: int) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # the trial does not depend on the watchdog
            self._process.stdin.write(b"%d\n" % pid)


def _kill_process_tree(pid: int) -> None:
    with suppress(OSError):  # all of them may have exited
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
        else:
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    pids = [int(line) for line in sys.stdin]
    if pids and pids[-1]:
        _kill_process_tree(pids[-1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
