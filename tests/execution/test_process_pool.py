"""Recovery from a pool that breaks before it has dispatched a job."""

from concurrent.futures import Future
from contextlib import closing

import pytest

from recbench.execution import process_pool


@pytest.mark.parametrize("rejects_job", [False, True])
def test_job_of_broken_pool_ends_as_pool_failure(tmp_path, monkeypatch, rejects_job):
    class BreakingPool:
        active = True

        def __init__(self, *args, **kwargs):
            self.stop = self.join = lambda: None

        def schedule(self, job, timeout):
            self.active = False
            if rejects_job:
                raise RuntimeError("Unexpected error within the Pool")
            return Future()

    monkeypatch.setattr(process_pool, "_OrderedShutdownPool", BreakingPool)
    monkeypatch.setattr(process_pool, "_POLL_INTERVAL_SECONDS", 0.01)
    with closing(process_pool.WorkerPool(1, None, tmp_path)) as pool:
        future = pool.schedule(job=None)
        assert future.exception(timeout=30) and process_pool.is_pool_failure(future)
