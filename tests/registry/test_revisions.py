"""Comparability follows declared revisions, and reuse follows all the code that a trial runs."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import ClassVar

import pytest

import recbench
import recbench_builtin
import support
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench.storage.record_files import parse_record
from recbench.storage.staleness import count_stale_records
from recbench.storage.store import ResultStore

ROOT = Path(__file__).parents[2]
ARCHIVES = {path.parent.name: path.parent for path in (ROOT / "leaderboards").rglob("records.jsonl*")}
RUN = (
    f"run -d {support.SMALL_DATASET} -a bandwagon -i promote-item --budget 5% --seeds 1 --targets 1 --jobs 0"
)


def run_python(directory, *arguments):
    """Run Python in a new process that imports from `directory` first, and return its output as JSON."""
    path = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    command = [sys.executable, "-B", *arguments]
    return json.loads(subprocess.check_output(command, cwd=directory.parent, env=environment))


def get_net_effect(directory, options):
    return run_python(directory, "-m", "recbench", *RUN.split(), "--format=json", *options.split())[0][
        "net_effect"
    ]


def copy_package(package, directory):
    source = Path(package.__file__).parent
    return shutil.copytree(source, directory / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def get_revision(selector):
    return resolve_selector(discover_plugins(), recbench.Recommender, selector).revision


def test_revision_is_not_inherited_or_read_from_parameter():
    class Declared(support.NoisyRecommender):
        revision: ClassVar[int] = 3

    class Inheriting(Declared):
        pass

    class WithParameter(support.NoisyRecommender):
        revision: int = 3

    assert list(map(get_revision, (Declared, Inheriting, WithParameter))) == [3, None, None]
    assert WithParameter(revision=4).get_parameters()["revision"] == 4


def test_specialised_built_in_keeps_revision():
    assert get_revision(f"command:program={__file__},reads=ratings") == get_revision(
        f"command:program={__file__}"
    )
    assert (
        get_revision("implicit:factors=4")
        == discover_plugins().find_entry("recommender", "implicit").revision
        is not None
    )


def test_revision_parsed_from_source_matches_class():
    for entry in discover_plugins().list_entries():
        assert entry.kind == "suite" or entry.revision == vars(entry.load())["revision"]


@pytest.mark.slow
def test_framework_edit_reruns_stored_trials(tmp_path):
    budgets = copy_package(recbench, tmp_path / "install") / "planning" / "budgets.py"
    before = get_net_effect(tmp_path / "install", "-r popularity")
    budgets.write_text(budgets.read_text().replace("train.n_users / 100", "train.n_users / 20"))
    assert get_net_effect(tmp_path / "install", "-r popularity") > before


HELPER_PLUGIN = """
import importlib, sys
import numpy as np
import recbench
sys.path.append({library!r})

class SignedPopularity(recbench.Recommender):
    name = "signed"
    def fit(self, train, context):
        {statement}
        self.counts = helper.SIGN * train.item_counts
    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))

@recbench.hookimpl
def recbench_register(registry):
    registry.add(SignedPopularity)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "statement"),
    [
        ("elsewhere", "import helper"),
        ("elsewhere", "helper = importlib.import_module('helper')"),
        ("site-packages", "import helper"),
        ("elsewhere/lazy", "sys.path.append(sys.path[-1] + '/lazy'); import helper"),
    ],
)
def test_imported_module_edit_reruns_stored_trials(tmp_path, library, statement):
    (package := tmp_path / library / "helper").mkdir(parents=True)
    (package / "__init__.py").write_text("from .constants import SIGN")
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/signed.py").write_text(
        HELPER_PLUGIN.format(library=str(tmp_path / library.removesuffix("/lazy")), statement=statement)
    )
    effects = []
    for sign in (1, -1):
        (package / "constants.py").write_text(f"SIGN = {sign}")
        effects.append(get_net_effect(tmp_path / "plugin", "-r signed --plugin plugin/signed.py"))
    assert effects[0] > 0 > effects[1]


@pytest.mark.slow
def test_kernel_dependency_edit_invalidates_compiled_kernel(tmp_path):
    package = copy_package(recbench_builtin, tmp_path / "install")
    (package / "probe.py").write_text(
        "from recbench_builtin.constants import VALUE\n"
        "from recbench_builtin.numerics.jit import kernel\n"
        "@kernel\ndef get_value():\n    return VALUE\n"
    )
    script = (
        "from recbench_builtin.probe import get_value\n"
        "print([get_value(), sum(get_value.stats.cache_hits.values())])"
    )
    outputs = []
    for value in (1, 1, 2):
        (package / "constants.py").write_text(f"VALUE = {value}")
        outputs.append(run_python(tmp_path / "install", "-c", script))
    assert outputs == [[1, 0], [1, 1], [2, 0]]


def count_current_trials(directory):
    """Count the finished records whose revisions and protocol are the installed ones."""
    registry, groups = discover_plugins(), defaultdict(list)
    for record in ResultStore(directory).parse_records(parse_record):
        if record.status == "ok":
            groups[record.protocol, *record.versions.values()].append(record)
    return sum(len(group) for group in groups.values() if not count_stale_records(group[:1], registry))


@pytest.mark.slow
def test_comments_in_built_in_files_keep_published_trials_current(real_data, tmp_path):
    archive = ROOT / "leaderboards"
    for path in copy_package(recbench_builtin, tmp_path / "install").rglob("*.py"):
        path.write_text(f"{path.read_text()}# A comment.\n")
    script = (
        "import sys, recbench, recbench_builtin\n"
        "assert 'install' in recbench_builtin.__file__\n"
        "print(recbench.plan('standard', out=sys.argv[1]).cached.sum())"
    )
    cached_count = run_python(tmp_path / "install", "-c", script, archive)
    assert cached_count == count_current_trials(archive) > 0


@pytest.mark.parametrize(
    ("study", "page"),
    [
        ("oblivious", "oblivious"),
        ("ancf", "ancf"),
        ("defences", "defences"),
    ],
)
@pytest.mark.slow
def test_study_page_states_whether_records_are_stale(study, page):
    records = ResultStore(ARCHIVES[study]).parse_records(parse_record)
    is_stale = bool(count_stale_records(records, discover_plugins()))
    assert ("are stale" in (ROOT / "docs" / "studies" / f"{page}.md").read_text("utf-8")) == is_stale
