"""Tests of plugin discovery, and of the source hashes that make stored trials stale."""

import subprocess
import sys

import pytest

import recbench
import support
from recbench.registry.discovery import discover_plugins
from recbench.registry.source_hash import hash_source

PLUGIN_TEMPLATE = '''
import recbench
from {helper} import POWER

class Custom(recbench.Recommender):
    """Counts."""
    name = "{name}"
    def fit(self, train, context):
        self.counts = train.item_counts ** POWER
    def scores(self, users):
        return [self.counts] * len(users)

@recbench.hookimpl
def recbench_register(registry):
    registry.add(Custom)
'''


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_plugin(name):
        helper = f"helper_{tmp_path.name}"
        (tmp_path / f"{helper}.py").write_text("POWER = 1")
        (tmp_path / f"{name}.py").write_text(PLUGIN_TEMPLATE.format(name=name, helper=helper))
        return tmp_path / f"{name}.py", tmp_path / f"{helper}.py"

    return write_plugin


def test_every_builtin_loads_and_has_summary():
    entries = discover_plugins().list_entries()
    assert len(entries) >= 24
    for entry in entries:
        assert entry.summary.endswith(".")
        if entry.kind != "suite":
            assert entry.load().__doc__.startswith(entry.summary)


def test_edit_to_plugin_or_its_import_invalidates_only_its_trials(write_plugin, tmp_path):
    file, helper = write_plugin("custom")
    settings = {
        "datasets": support.SMALL_DATASET,
        "recommenders": ["custom", "popularity"],
        "attackers": "placebo",
        "intents": "promote-item",
        "budgets": "3%",
        "seeds": 1,
        "targets": 1,
        "plugins": file,
        "out": tmp_path / "out",
    }
    for edited in (file, helper):
        recbench.run(**settings, jobs=0)
        assert recbench.plan(**settings).to_run.tolist() == [0, 0]
        edited.write_text(edited.read_text() + "\nEDITED = True\n")
        assert recbench.plan(**settings).to_run.tolist() == [1, 0]
    assert len(recbench.results(tmp_path / "out")) == 2


MULTI_PLUGIN_SOURCE = """
import recbench

LIMIT = 1

class Base(recbench.Attacker):
    name = "base"
    size = 2

class Child(Base):
    name = "child"
    size = 3

class User(recbench.Attacker):
    name = "user"
    def craft(self, task, context):
        return globals()["Child"]().craft(task, context)

class Other(recbench.Attacker):
    name = "other"
    size = 4

@recbench.hookimpl
def recbench_register(registry):
    registry.add(Base)
    registry.add(Child)
    registry.add(User)
    registry.add(Other)
"""


@pytest.mark.parametrize(
    ("old", "new", "stale_names"),
    [
        ("= 1", "= 9", "base child user other"),
        ("= 2", "= 9", "base child user"),
        ("= 3", "= 9", "child user"),
        ("= 4", "= 9", "other"),
        ("@recbench", "class New(Base):\n    name = 'new'\n\n@recbench", ""),
    ],
)
def test_hash_source_changes_only_for_plugins_that_use_edited_code(
    tmp_path, monkeypatch, old, new, stale_names
):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def compute_hashes(text):
        (tmp_path / "all.py").write_text(text)
        registry = discover_plugins(tmp_path / "all.py")
        return {
            name: hash_source(registry.find_entry("attacker", name).load())
            for name in ("base", "child", "user", "other")
        }

    before, after = compute_hashes(MULTI_PLUGIN_SOURCE), compute_hashes(MULTI_PLUGIN_SOURCE.replace(old, new))
    assert [name for name in before if before[name] != after[name]] == stale_names.split()


def test_hash_source_covers_only_imported_modules_of_package(tmp_path, monkeypatch):
    files = {
        "__init__": "",
        "model": "class Model:\n    def fit(self):\n        from . import kernels\n",
        "kernels": "from source_probe.maths import x",
        "maths": "x = 1",
        "unused": "",
    }
    (tmp_path / "source_probe").mkdir()
    for name, text in files.items():
        (tmp_path / f"source_probe/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    from source_probe.model import Model

    before = hash_source(Model)
    (tmp_path / "source_probe/unused.py").write_text("y = 2")
    assert hash_source(Model) == before
    (tmp_path / "source_probe/maths.py").write_text("x = 2")
    assert hash_source(Model) != before


def test_discovery_logs_broken_files_and_loads_the_others(write_plugin, tmp_path, caplog):
    (tmp_path / "broken.py").write_text("import no_such_module")
    (tmp_path / "hookless.py").write_text("x = 1")
    (tmp_path / "exits.py").write_text("raise SystemExit(3)")
    names = recbench.list_plugins(
        plugins=[
            tmp_path / "broken.py",
            tmp_path / "hookless.py",
            tmp_path / "exits.py",
            write_plugin("custom")[0],
        ]
    ).name
    assert {"custom", "als"} <= set(names)
    assert "broken.py: ModuleNotFoundError" in caplog.text
    assert "no function recbench_register" in caplog.text


def test_name_conflict_error_names_both_providers(write_plugin):
    with pytest.raises(recbench.InputError, match=r"registered by recbench-adversarial and .*als\.py"):
        recbench.evaluate(support.SMALL_DATASET, "als", plugins=write_plugin("als")[0])


NOTEBOOK_SOURCE = """
import sys, numpy as np, recbench
from recbench.registry.source_hash import hash_source
SIGN, UNUSED = sys.argv[1:]
def helper(x):
    return np.sign(x) * int(SIGN) if x in {"a", "b", "c"} else 0
class Custom(recbench.Recommender):
    name = "custom"
    def __init__(self):
        super().__init__()
    def fit(self, train, context):
        self.x = [helper(entry) for entry in train]
print(hash_source(Custom))
"""


@pytest.mark.slow
def test_hash_source_covers_only_used_globals_of_class_without_file():
    def run_script(*arguments):
        return subprocess.check_output([sys.executable, "-c", NOTEBOOK_SOURCE, *arguments])

    assert run_script("1", "x") == run_script("1", "y") != run_script("-1", "x")


@pytest.mark.slow
def test_new_process_does_not_reuse_results_of_outdated_code(write_plugin, tmp_path, caplog):
    file, helper = write_plugin("custom")
    line = (
        f"run -d {support.SMALL_DATASET} -r custom -a placebo -i promote-item "
        f"--seeds 1 --targets 1 --plugin {file}"
    )
    settings = {
        "datasets": support.SMALL_DATASET,
        "recommenders": "custom",
        "attackers": "placebo",
        "intents": "promote-item",
    }
    for power in (1, 2):
        helper.write_text(f"POWER = {power}")
        recbench.run(**settings, seeds=1, targets=1, plugins=file, jobs=0, out=tmp_path / "recbench-results")
    assert "Restart Python" in caplog.text
    command = [sys.executable, "-m", "recbench", *line.split(), "--dry-run"]
    assert "0 cached" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_missing_plugin_module_breaks_neither_listing_nor_file_reading(tmp_path):
    (tmp_path / "missing.py").write_text(
        "import recbench\n@recbench.hookimpl\ndef recbench_register(registry):\n"
        "    registry.add('missing_package.data:Amazon', kind='dataset', name='amazon')\n"
    )
    summaries = recbench.list_plugins(plugins=tmp_path / "missing.py").set_index("name").summary
    assert "missing_package" in summaries["amazon"]
    file = support.write_ratings(tmp_path / "r.csv", [("a", "x", 1), ("a", "y", 2)])
    assert recbench.describe_data(file, plugins=tmp_path / "missing.py").interactions.item() == 2


SCRIPT_TEMPLATE = """
import functools, numpy as np, recbench
{preamble}
with open(__file__) as log:
    pass

class Custom(recbench.Recommender):
    name = "custom"
    part: object = None
    def fit(self, train, context):
        {body}
        np.log(1)

print(recbench.registry.selectors.resolve_selector(None, recbench.Recommender, Custom({argument})).version)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preamble", "body", "argument"),
    [
        ("", "import helper", ""),
        ("from helper import cached", "cached()", ""),
        ("from helper import Net; nets = [Net()]", "nets[0]", ""),
        ("from helper import Inner", "pass", "part=Inner()"),
        ("import helper, pandas", "pass", "part=pandas.Series([0] * 99 + [helper.SIGN] + [0] * 99)"),
    ],
)
def test_version_of_script_class_changes_with_its_dependencies(tmp_path, preamble, body, argument):
    (tmp_path / "main.py").write_text(
        SCRIPT_TEMPLATE.format(
            preamble=f"import recbench.registry.selectors\n{preamble}", body=body, argument=argument
        )
    )
    helper = "import functools, recbench\nSIGN = {}\n@functools.cache\ndef cached(): return SIGN\n"
    helper += "class Net: pass\nclass Inner(recbench.Recommender): name = 'inner'\n"
    versions = []
    for sign in (1, 1, 2):
        (tmp_path / "helper.py").write_text(helper.format(sign))
        versions.append(subprocess.check_output([sys.executable, "-B", "main.py"], cwd=tmp_path))
    assert versions[0] == versions[1] != versions[2]
