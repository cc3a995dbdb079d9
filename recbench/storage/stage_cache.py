"""The cache of fitted models, stages (`Context.stage`) and crafted profiles."""

import pickle
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

import cloudpickle

from recbench.data import compute_hash


class CacheBackend(Protocol):
    """Stores bytes by key. It may drop an entry at any time."""

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if there is none."""

    def write(self, key: str, content: bytes) -> None:
        """Store `content` under `key`."""

    def lock(self, key: str) -> AbstractContextManager[object]:
        """Return a lock that excludes other processes from computing `key`."""


class MemoryBackend:
    """A `CacheBackend` for one process, with no size limit."""

    def __init__(self) -> None:
        self.entries: dict[str, bytes] = {}

    def read(self, key: str) -> bytes | None:
        return self.entries.get(key)

    def write(self, key: str, content: bytes) -> None:
        self.entries[key] = content

    def lock(self, key: str) -> AbstractContextManager[object]:
        return nullcontext()


@dataclass(frozen=True)
class StageCache:
    """Implements `ComputationCache`. Values are stored pickled, so each caller receives a copy."""

    backend: CacheBackend
    # Keeps values for later runs, if they have a `code_hash` and took `min_seconds_to_persist` to compute.
    persistent_backend: CacheBackend | None = None
    min_seconds_to_persist: float = 30
    clock: Callable[[], float] = time.monotonic

    def __call__[T](self, key: str, compute: Callable[[], T], code_hash: str = "") -> T:
        content = self.backend.read(key)
        if content is None:
            with self.backend.lock(key):
                # Another worker may have computed it while this one waited for the lock.
                if (content := self.backend.read(key)) is None:
                    content = self._read_persistent_or_compute(key, compute, code_hash)
                    self.backend.write(key, content)
        value: T = pickle.loads(content)
        return value

    def _read_persistent_or_compute(self, key: str, compute: Callable[[], object], code_hash: str) -> bytes:
        if not code_hash or self.persistent_backend is None:
            return bytes(cloudpickle.dumps(compute()))
        persistent_key = compute_hash(key, code_hash)
        if (content := self.persistent_backend.read(persistent_key)) is None:
            start_time = self.clock()
            content = bytes(cloudpickle.dumps(compute()))
            if self.clock() - start_time >= self.min_seconds_to_persist:
                self.persistent_backend.write(persistent_key, content)
        return content
