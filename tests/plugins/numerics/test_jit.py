"""The lock that lets one process compile a kernel while the others wait."""

import importlib.util
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from recbench_builtin.numerics import jit


@pytest.fixture
def uncompiled_kernel(tmp_path):
    path = tmp_path / "probe.py"
    path.write_text("def increment(value):\n    return value + 1\n")
    spec = importlib.util.spec_from_file_location("probe", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return jit.kernel(module.increment)


def create_lock(kernel):
    return FileLock(Path(kernel._cache._cache_file._index_path).with_suffix(".lock"))


def test_compilation_waits_for_lock(uncompiled_kernel):
    results = []
    thread = threading.Thread(target=lambda: results.append(uncompiled_kernel(1)))
    with create_lock(uncompiled_kernel):
        thread.start()
        thread.join(1)
        assert not uncompiled_kernel.stats.cache_misses
    thread.join()
    assert results == [2]
    assert uncompiled_kernel.stats.cache_misses


def test_compilation_proceeds_after_lock_timeout(uncompiled_kernel, monkeypatch):
    monkeypatch.setattr(jit, "_LOCK_TIMEOUT_SECONDS", 0.01)
    with create_lock(uncompiled_kernel):
        assert uncompiled_kernel(1) == 2
