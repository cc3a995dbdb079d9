"""The stage cache on disk, and the `cache` command."""

import itertools
import json
import os

import pytest

from recbench.execution.cache import DiskCache, get_user_cache
from recbench.storage.stage_cache import StageCache


def create_cache(tmp_path, run_name="run", max_bytes=10**6, compute_seconds=0):
    """Create a cache whose clock advances by `compute_seconds` during each computation."""
    return StageCache(
        DiskCache(tmp_path / run_name, max_bytes),
        DiskCache(tmp_path / "user", 10**6),
        clock=itertools.count(step=compute_seconds).__next__,
    )


def test_stage_cache_computes_once_and_returns_copies(tmp_path):
    cache = create_cache(tmp_path)
    cache("a", lambda: [1]).append(2)
    assert cache("a", lambda: ["recomputed"]) == [1]


def test_disk_cache_evicts_to_max_bytes(tmp_path):
    cache = create_cache(tmp_path, max_bytes=3500)
    for key in "abcdef":
        cache(key, lambda: bytes(1000))
    assert len(list(tmp_path.glob("run/*.pickle"))) == 3
    assert cache("f", lambda: None) == bytes(1000)


def test_disk_cache_with_eviction_interval_scans_rarely_and_stays_bounded(tmp_path, monkeypatch):
    scans, list_entries = [], DiskCache.list_entries
    monkeypatch.setattr(DiskCache, "list_entries", lambda self: scans.append(self) or list_entries(self))
    cache = DiskCache(tmp_path, max_bytes=10_000, eviction_interval_bytes=1000)
    for index in range(500):
        cache.write(str(index), bytes(100))
    assert 25 < len(scans) < 100
    assert len(list(tmp_path.glob("*.pickle"))) < 150


def test_stage_cache_persists_only_slow_stages_for_same_code_hash(tmp_path):
    create_cache(tmp_path, "first", compute_seconds=30)("slow", lambda: "stored", "code")
    create_cache(tmp_path, "second", compute_seconds=29)("fast", lambda: "stored", "code")
    later_cache = create_cache(tmp_path, "later")
    assert later_cache("slow", lambda: "new", "code") == "stored"
    assert later_cache("fast", lambda: "new", "code") == "new"
    assert create_cache(tmp_path, "edited")("slow", lambda: "new", "other code") == "new"


@pytest.mark.parametrize("remaining_bytes", [0, 3, 20])
def test_stage_cache_recomputes_truncated_entry(tmp_path, remaining_bytes):
    cache = create_cache(tmp_path)
    cache("model", lambda: list(range(99)))
    os.truncate(tmp_path / "run" / "model.pickle", remaining_bytes)
    assert cache("model", lambda: "recomputed") == "recomputed"


def test_stage_cache_recomputes_when_backends_are_unwritable(tmp_path):
    (tmp_path / "user").touch()
    cache = create_cache(tmp_path, max_bytes=10, compute_seconds=30)
    assert cache("model", lambda: bytes(99), "code") == bytes(99)
    assert cache("model", lambda: "recomputed", "code") == "recomputed"


@pytest.mark.posix
def test_cache_command_shows_and_clears_user_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("RECBENCH_CACHE_GB", "0.5")
    get_user_cache().write("stage", bytes(92))
    (shown,), (cleared,) = (json.loads(cli(f"cache {flag} --format json").stdout) for flag in ("", "--clear"))
    assert (shown["entries"], shown["bytes"], shown["limit"], cleared["entries"]) == (1, 100, 2**29, 0)
    monkeypatch.setenv("RECBENCH_CACHE_GB", "2GB")
    assert "RECBENCH_CACHE_GB" in cli("cache", status=2).stderr
