"""Compilation and on-disk caching of Numba kernels."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

# Reordering sums lets loops use SIMD. NaN and infinity keep their meaning, so that divergence shows.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
# A process that holds a kernel's lock for longer is presumably suspended.
_LOCK_TIMEOUT_SECONDS = 60
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PACKAGE_IMPORT = re.compile(r"^from recbench_builtin\.([\w.]+) import", re.MULTILINE)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a serial kernel that is cached on disk."""
    compiled = numba.njit(fastmath=_FAST_MATH, error_model="numpy", nogil=True)(function)
    # Raised when neither the install nor the user's cache directory is writable.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
        # Numba's default stamp covers only the kernel's file, so it would miss an edit to an inlined helper.
        compiled._cache._cache_file._source_stamp = _hash_with_imports(Path(function.__code__.co_filename))
        lock_path = Path(compiled._cache._cache_file._index_path).with_suffix(".lock")
        compiled.compile = partial(_compile_with_lock, compiled.compile, lock_path)
    return cast(F, compiled)


def _compile_with_lock(compile_or_load: Callable[[Any], Any], lock_path: Path, signature: Any) -> Any:
    """Call `compile_or_load` in one process at a time, so that one worker compiles and the others load.

    Locks are acquired from caller to callee, and so cannot deadlock unless a kernel is recursive.
    """
    with global_compiler_lock, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a timeout, or a file system without locks
            stack.enter_context(FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS))
        return compile_or_load(signature)


@cache
def _hash_with_imports(path: Path) -> str:
    """Return a hash of the module at `path` and of the modules that it imports from this package."""
    source = path.read_text("utf-8")
    modules = (
        _PACKAGE_DIRECTORY / f"{name.replace('.', '/')}.py" for name in _PACKAGE_IMPORT.findall(source)
    )
    imported = "".join(_hash_with_imports(module) for module in modules if module.is_file())
    return hashlib.sha256((source + imported).encode()).hexdigest()
