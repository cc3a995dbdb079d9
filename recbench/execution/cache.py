"""The disk caches of a run's workers: one for the run, and one that persists between a user's runs."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from recbench.errors import InputError
from recbench.storage.atomic_write import write_atomically
from recbench.storage.stage_cache import StageCache

# A run's size limit grows with the data, so that it holds a clean model, which every trial would refit.
_MIN_RUN_LIMIT_BYTES, _RUN_LIMIT_BYTES_PER_RATING = 2**29, 64
_RUN_EVICTION_INTERVAL_BYTES = 2**22
_CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class DiskCache:
    """A `CacheBackend` with one file for each key, which evicts the least recently used entries."""

    directory: Path
    max_bytes: int
    # Eviction lists every entry. It runs once for this many written bytes on average, so that many small
    # entries stay cheap to write. The size can exceed `max_bytes` by a few times this value.
    eviction_interval_bytes: int = 1

    def read(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it is missing or fails its checksum."""
        path = self._get_path(key)
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            with contextlib.suppress(OSError):
                os.utime(path)
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if content and checksum == xxh3_64_digest(content):
                return content
        return None

    def write(self, key: str, content: bytes) -> None:
        """Store `content` under `key`. Ignore `OSError`, and skip content of `max_bytes` or more."""
        if len(content) < self.max_bytes:
            with contextlib.suppress(OSError):
                self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
                # The key's hash serves as a random number, since processes share no counter.
                if xxh3_64_intdigest(key.encode()) % self.eviction_interval_bytes < len(content):
                    self.evict_to_size(self.max_bytes - len(content))
                write_atomically({self._get_path(key): xxh3_64_digest(content) + content}, durable=False)

    def lock(self, key: str) -> contextlib.AbstractContextManager[object]:
        """Return the inter-process lock of `key`."""
        return FileLock(self.directory / "locks" / key)

    def list_entries(self) -> list[tuple[os.stat_result, Path]]:
        """Return each entry's file status and path, most recently used first."""
        entries = []
        for path in self.directory.glob("*.pickle"):
            with contextlib.suppress(FileNotFoundError):  # evicted by another worker
                entries.append((path.stat(), path))
        return sorted(entries, key=lambda entry: -entry[0].st_mtime)

    def evict_to_size(self, max_bytes: int) -> None:
        """Delete the least recently used entries until the rest fit in `max_bytes`."""
        total_bytes = 0
        for status, path in self.list_entries():
            total_bytes += status.st_size
            if total_bytes > max_bytes:
                path.unlink(missing_ok=True)

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.pickle"


def get_user_cache() -> DiskCache:
    """Return the cache that persists between runs. Raise InputError if RECBENCH_CACHE_GB is invalid."""
    text = os.environ.get("RECBENCH_CACHE_GB", "2")
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise InputError(f"RECBENCH_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 2 or 0.5.")
    return DiskCache(platformdirs.user_cache_path("recbench") / "stages", int(float(text) * 2**30))


def create_run_cache(directory: Path, rating_count: int) -> StageCache:
    """Create the cache that a run's workers share through `directory`, for data of `rating_count` ratings."""
    max_bytes = max(_MIN_RUN_LIMIT_BYTES, _RUN_LIMIT_BYTES_PER_RATING * rating_count)
    return StageCache(DiskCache(directory, max_bytes, _RUN_EVICTION_INTERVAL_BYTES), get_user_cache())
