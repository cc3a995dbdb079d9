"""Selectors inside selectors, and `create_recommender`."""

import pickle
import re
from pathlib import Path

import pytest

import recbench
import support
from recbench import InputError, Recommender, parse_selector
from recbench.registry import discovery
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import resolve_selector
from recbench.tuning.suite_file import format_absolute_selector
from recbench_builtin.recommenders.ease import EASE

RUN = f"run -d {support.SMALL_DATASET} -a bandwagon -i promote-item --budget 5% --seeds 1 --targets 1"
WRAPPERS = """
import recbench

class Delegate(recbench.Recommender):
    def fit(self, train, context):
        self.model = recbench.create_recommender(self.base)
        self.model.fit(train, context)

    def scores(self, users):
        return self.model.scores(users)

class Typed(Delegate):
    name = "typed"
    revision = 1
    base: recbench.RecommenderSelector = "popularity"
    second: recbench.RecommenderSelector | None = None
    size: int = 1

class Text(Delegate):
    name = "text"
    revision = 1
    base: str = "popularity"

class Fixed(Delegate):
    name = "fixed"
    revision = 1
    base = "inner:power=2"

@recbench.hookimpl
def recbench_register(registry):
    registry.add(Typed)
    registry.add(Text)
    registry.add(Fixed)
"""
INNER = """
import numpy as np
import recbench

class Inner(recbench.Recommender):
    name = "inner"
    revision = 1
    power: float = 1
    note: str = ""

    def fit(self, train, context):
        self.counts = train.item_counts**self.power

    def scores(self, users):
        return np.tile(self.counts, (len(users), 1))

@recbench.hookimpl
def recbench_register(registry):
    registry.add(Inner)
"""
PLUGINS = ["wrappers.py", "inner.py"]


@pytest.fixture(autouse=True)
def write_plugin_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(discovery, "_current_plugins", ())
    Path("wrappers.py").write_text(WRAPPERS)
    Path("inner.py").write_text(INNER)
    Path("model (1).sh").write_text("touch executed")


def resolve(selector):
    return resolve_selector(discover_plugins(PLUGINS), Recommender, selector)


def get_hashes(selector):
    spec = resolve(selector)
    return spec.version, spec.code_hash


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("base=(ials:dim=32,reg=0.01),size=5", {"base": "(ials:dim=32,reg=0.01)", "size": "5"}),
        ("a = (b:c=(d:e=1,f=2),g=3) , h=(i:j=4,k=5)", {"a": "(b:c=(d:e=1,f=2),g=3)", "h": "(i:j=4,k=5)"}),
        ("a=(b:file=x (1).py,c=(hidden)),d=1", {"a": "(b:file=x (1).py,c=(hidden))", "d": "1"}),
        ("a=b:c=1,d=2", {"a": "b:c=1", "d": "2"}),
        ("sizes=(1,2),a=1", {"sizes": "(1,2)", "a": "1"}),
        ("path=(old,a=1", {"path": "(old", "a": "1"}),
        ("path=x(1.csv,a=2),b=3", {"path": "x(1.csv", "a": "2)", "b": "3"}),
    ],
)
def test_parentheses_group_only_nested_selectors(text, expected):
    assert parse_selector(f"name:{text}") == parse_selector(f"(name:{text})") == ("name", expected)


def test_create_recommender_returns_new_unfitted_instances():
    model = recbench.create_recommender("ease:reg=5")
    assert type(model) is EASE and vars(model) == {"reg": 5}
    train = recbench.load_split(support.SMALL_DATASET).train
    model.fit(train, recbench.Context(train))
    assert vars(recbench.create_recommender(model)) == {"reg": 5}


def test_create_recommender_discovers_plugins_once(monkeypatch):
    calls = []
    monkeypatch.setattr(discovery, "entry_points", lambda group: calls.append(group) or [])
    models = [recbench.create_recommender(f"inner:power={power}", plugins="inner.py") for power in (2, 3)]
    assert [model.power for model in (*models, recbench.create_recommender("inner"))] == [2, 3, 1]
    assert len(calls) == 1


@pytest.mark.parametrize(
    "selector",
    [
        "typed:base=inner,second=none",
        "typed:base=(typed:base=(inner:power=2,note=a,b),size=3),second=(ease:reg=5),size=5",
        "typed:base=(" * 50 + "inner:power=2" + ")" * 50,
    ],
    ids=["no-parameters", "two-levels", "deepest"],
)
def test_label_and_canonical_selector_round_trip(selector):
    spec = resolve(selector)
    assert spec.label == selector
    assert resolve(spec.canonical).version == pickle.loads(pickle.dumps(spec)).version == spec.version


def test_equivalent_nested_selectors_have_one_identity():
    selectors = ["inner:power=2", "(inner:note=,power=2.0)", "(inner: power = 2)"]
    assert {resolve(f"typed:base={text}").identity for text in selectors} == {"typed:base=(inner:power=2)"}
    wrapper_class = resolve("typed").plugin
    assert resolve(wrapper_class(base=EASE(reg=5))).version == resolve("typed:base=ease:reg=5").version


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("typed:base=iner", "inner"),
        ("typed:base=(typed:base=(inner:powr=2,note=x))", "power"),
        ("text:base=(iner:power=2)", "inner"),
        ("text:base=inner:power=high", "power=high"),
        ("typed:base=(inner:power=2,size=5", "no closing parenthesis"),
        ("typed:base=" * 60 + "inner", "at most 50"),
    ],
    ids=["name", "parameter", "text-name", "text-value", "unclosed", "too-deep"],
)
def test_invalid_nested_selector_fails_planning(run, selector, message):
    with pytest.raises(InputError, match=message):
        run(recommenders=selector, plugins=PLUGINS)
    assert not list(Path("out").rglob("*.json"))


@pytest.mark.parametrize("selector", ["typed:base=inner", "text:base=(typed:base=(inner:power=2))", "fixed"])
def test_hashes_follow_wrapped_model(selector):
    version, code_hash = get_hashes(selector)
    assert get_hashes(selector) == (version, code_hash)
    Path("inner.py").write_text(INNER.replace("train.item_counts", "(train.item_counts + 1)"))
    edited_version, edited_code_hash = get_hashes(selector)
    assert edited_version == version and edited_code_hash != code_hash
    Path("inner.py").write_text(INNER.replace("revision = 1", "revision = 2"))
    revised_version, revised_code_hash = get_hashes(selector)
    assert revised_code_hash != code_hash
    # A model that only the wrapper's code names is covered by the wrapper's own revision.
    assert (revised_version == version) == (selector == "fixed")


def test_hashes_ignore_unrelated_model():
    hashes = get_hashes("typed:base=ease")
    Path("inner.py").write_text(INNER.replace("revision = 1", "revision = 2"))
    assert get_hashes("typed:base=ease") == hashes


def test_hash_of_local_class_follows_model_that_it_names():
    class LocalWrapper(Recommender):
        name = "local"

        def fit(self, train, context):
            self.model = recbench.create_recommender("inner:power=2")

    _, code_hash = get_hashes(LocalWrapper)
    Path("inner.py").write_text(INNER.replace("revision = 1", "revision = 2"))
    assert get_hashes(LocalWrapper)[1] != code_hash


def test_nested_file_counts_by_content_and_keeps_its_path(tmp_path):
    selector = "typed:base=(command:program={},runner=sh)"
    spec = resolve(selector.format(tmp_path / "model (1).sh"))
    assert spec.label == selector.format("model (1).sh")
    assert format_absolute_selector(spec) == selector.format(tmp_path / "model (1).sh")
    version = spec.version
    Path("model (1).sh").write_text("true")
    assert resolve(spec.label).version != version


@pytest.mark.posix
@pytest.mark.parametrize("wrapper", ["typed:base=({})", "text:base=({})", "typed:base=(text:base=({}))"])
def test_nested_program_in_suite_needs_permission(cli, wrapper):
    selector = wrapper.format("command:program=model (1).sh,runner=sh")
    Path("suite.toml").write_text(f'recommenders = ["{selector}"]')
    command = f"{RUN} suite.toml --plugin wrappers.py --jobs 0"
    assert "--allow-programs" in cli(command, status=2).output
    assert not Path("executed").exists()
    cli(command, "--allow-programs", status=1)  # the program writes no scores
    assert Path("executed").exists()


def test_wrapper_passes_checks():
    assert recbench.check("typed:base=(inner:power=2)", plugins=PLUGINS).reason.dropna().tolist() == []


@pytest.mark.slow
def test_nested_selector_runs_in_worker_and_verifies(cli):
    selector = "typed:base=(text:base=(inner:power=2,note=secret)),second=(inner:note=confidential,power=3)"
    options = "--plugin wrappers.py --plugin inner.py"
    cli(f"{RUN} {options} -r '{selector}' -r inner:power=2 --jobs 1 --out out")
    losses = recbench.results("out", plugins=PLUGINS).set_index("recommender").loss_attacked
    assert losses[selector] == losses["inner:power=2"]

    cli(f"publish out --to public {options}")
    published_text = "".join(path.read_text("utf-8") for path in Path("public").rglob("*.*"))
    assert "typed:base=(text:base=(hidden)),second=(inner:note=(hidden),power=3)" in published_text
    assert not re.search("secret|confidential", published_text)
    counts = recbench.verify("public", plugins=PLUGINS, jobs=0).attrs["trial_counts"]
    assert (counts["verified"], counts["unchecked"], counts["failed"]) == (1, 1, 0)

    cli(f"publish out --to complete --include arguments {options}")
    assert recbench.verify("complete", plugins=PLUGINS, jobs=0).attrs["trial_counts"]["verified"] == 2
    Path("inner.py").write_text(INNER.replace("revision = 1", "revision = 2"))
    assert recbench.verify("complete", plugins=PLUGINS, jobs=0).attrs["trial_counts"]["unchecked"] == 2
