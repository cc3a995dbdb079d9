import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import recbench
import support
from recbench.cli import main


def pytest_configure():
    # Before torch loads. Threads that spin while parallel tests hold the cores make a test ten times slower.
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets. Tests that need it skip when RECBENCH_DATA is not set."""
    directory = os.environ.get("RECBENCH_DATA")
    if not directory:
        pytest.skip("RECBENCH_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture
def spy_calls():
    """The calls that spies have recorded during this test."""
    support.SPY_CALLS.clear()
    return support.SPY_CALLS


@pytest.fixture
def run(tmp_path):
    """`recbench.run` on one small trial, in this process; arguments override that."""

    def run(**settings):
        defaults = {
            "datasets": support.SMALL_DATASET,
            "recommenders": support.NoisyRecommender,
            "attackers": support.TargetOnlyAttacker,
            "intents": "promote-item",
            "budgets": "8",
            "seeds": 1,
            "targets": None if "target_ids" in settings else 1,
            "jobs": 0,
            "out": tmp_path / "out",
            "progress": False,
        }
        return recbench.run(**defaults | settings)

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in an empty directory and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def cli(line, *more, status=0):
        result = CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return cli


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Tests that need it skip when it is not installed."""
    from playwright.sync_api import sync_playwright  # slow to import

    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Return a function that opens a page. A script error, or a failed or network request, fails the test."""
    problems, contexts = [], []

    def visit(path, fragment="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        for event in ("pageerror", "requestfailed", "dialog", "console"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))
        page.goto(path.as_uri() + fragment)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems
