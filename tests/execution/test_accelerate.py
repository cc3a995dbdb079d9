"""The thread limit of Apple's Accelerate, with a stand-in for the framework."""

import os
from types import SimpleNamespace

import psutil
import pytest

import support
from recbench.execution import accelerate
from recbench.execution.executors import limit_to_one_thread


@pytest.mark.parametrize("previous_value", [None, "8"])
@pytest.mark.parametrize("has_threading_api", [False, True])
def test_limit_is_set_and_restored(monkeypatch, previous_value, has_threading_api):
    modes = [0]
    functions = {"BLASGetThreading": lambda: modes[-1], "BLASSetThreading": modes.append}
    framework = SimpleNamespace(**functions if has_threading_api else {})
    monkeypatch.setattr(accelerate, "_load_framework", lambda: framework)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    if previous_value:
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", previous_value)
    with limit_to_one_thread():
        assert (os.environ["VECLIB_MAXIMUM_THREADS"], modes[-1]) == ("1", has_threading_api)
    assert (os.environ.get("VECLIB_MAXIMUM_THREADS"), modes[-1]) == (previous_value, 0)


@pytest.mark.slow
def test_worker_has_the_limit_from_its_start(run, monkeypatch):
    class EnvironmentReporter(support.NoisyRecommender):
        name = "environment-reporter"

        def fit(self, train, context):
            # psutil reads the environment that the process started with.
            context.warn(psutil.Process().environ()["VECLIB_MAXIMUM_THREADS"])
            super().fit(train, context)

    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "8")
    assert run(recommenders=EnvironmentReporter, jobs=1).warnings.item() == "1"
