"""The thread limit of Accelerate, the BLAS of NumPy on macOS, which threadpoolctl cannot set."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

THREAD_VARIABLE = "VECLIB_MAXIMUM_THREADS"
_FRAMEWORK_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_BLAS_THREADING_SINGLE_THREADED = 1


@contextmanager
def limit_accelerate_threads() -> Iterator[None]:
    """Limit Accelerate to one thread in new child processes and, from macOS 15, in the calling thread."""
    with ExitStack() as stack:
        if (previous_value := os.environ.get(THREAD_VARIABLE)) is None:
            stack.callback(os.environ.pop, THREAD_VARIABLE, None)
        else:
            stack.callback(os.environ.update, {THREAD_VARIABLE: previous_value})
        os.environ[THREAD_VARIABLE] = "1"
        framework = _load_framework()
        if framework is not None and hasattr(framework, "BLASSetThreading"):
            stack.callback(framework.BLASSetThreading, framework.BLASGetThreading())
            framework.BLASSetThreading(_BLAS_THREADING_SINGLE_THREADED)
        yield


def _load_framework() -> ctypes.CDLL | None:
    return ctypes.CDLL(_FRAMEWORK_PATH) if sys.platform == "darwin" else None
