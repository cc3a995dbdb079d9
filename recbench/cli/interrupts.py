"""SIGINT handling for the command's process: Ctrl-C always exits with status 130, without a traceback."""

import signal
import sys
import threading
import time
from collections.abc import Callable

INTERRUPTED_EXIT_STATUS = 130
_RESEND_INTERVAL_SECONDS = 0.5


def run_with_interrupt_handler[T](function: Callable[[], T]) -> T:
    """Call `function` as the process's main function. SIGINT is ignored afterwards.

    Raises:
        SystemExit: With status 130 if SIGINT arrived, whatever `function` returned or raised.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        return function()
    handler = _InterruptHandler()
    try:
        try:
            signal.signal(signal.SIGINT, handler)
            return function()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # protects the interpreter's shutdown
    finally:
        # The exception may have any type: an interrupted extension module raises ImportError, for example.
        if handler.interrupted:
            raise SystemExit(INTERRUPTED_EXIT_STATUS)


class _InterruptHandler:
    """Raises KeyboardInterrupt on SIGINT, except during the cleanup after an earlier one."""

    interrupted = False

    def __call__(self, *_: object) -> None:
        if not self.interrupted:
            self.interrupted = True
            # Finalizers, ctypes callbacks and extension modules print the exception through these hooks.
            sys.excepthook = lambda *_: None
            sys.unraisablehook = lambda _: None
            threading.Thread(target=_resend_sigint, daemon=True).start()
        else:
            error = sys.exception()
            while error is not None:
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    return
                error = error.__context__
        raise KeyboardInterrupt


def _resend_sigint() -> None:
    """Repeat SIGINT until the process exits, in case a finalizer or a library discards KeyboardInterrupt."""
    while True:
        time.sleep(_RESEND_INTERVAL_SECONDS)
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
