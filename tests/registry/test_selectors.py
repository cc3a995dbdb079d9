"""Tests of selector parsing, parameter conversion and labels."""

from pathlib import Path

import pytest

import recbench
from recbench.registry.datasets import resolve_dataset
from recbench.registry.discovery import discover_plugins
from recbench.registry.selectors import parse_selector, resolve_selector


class Configurable(recbench.Recommender):
    name: str = "configurable"
    dim: int = 8
    rate: float = 0.5
    joint: bool = False
    cap: int | None = 3
    weights: Path | None = None


@pytest.fixture
def registry():
    registry = discover_plugins()
    registry.add(Configurable)
    return registry


def test_resolve_selector_converts_values_to_parameter_types(registry):
    spec = resolve_selector(
        registry, recbench.Recommender, " configurable: rate=1e1, dim=4 ,joint=true,cap=none"
    )
    assert spec.parameters == {"dim": 4, "rate": 10.0, "joint": True, "cap": None, "weights": None}
    assert spec.label == "configurable:rate=10,dim=4,joint=true,cap=none"
    assert spec.canonical == "configurable:cap=none,dim=4,joint=true,rate=10,weights=none"


def test_parse_selector_keeps_commas_and_colons_in_values():
    assert parse_selector(r"x:file=C:\a,b.csv,n=2") == ("x", {"file": r"C:\a,b.csv", "n": "2"})


def test_path_parameter_is_labelled_by_name_and_identified_by_content(registry, tmp_path):
    def resolve_file(name, content):
        (tmp_path / name).write_text(content)
        spec = resolve_selector(registry, recbench.Recommender, f"configurable:weights={tmp_path / name}")
        return spec.label, spec.canonical

    original, copy, edited = resolve_file("a", "1"), resolve_file("b", "1"), resolve_file("a", "2")
    assert original[0] == "configurable:weights=a"
    assert copy[1] == original[1] != edited[1]


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("mfbpr", "Did you mean 'mf-bpr'"),
        ("configurable:dims=3", "Did you mean 'dim'"),
        ("configurable:dim=1.5", "dim=1.5: Input should be a valid integer"),
        ("configurable:rate=nan", "finite"),
        ("configurable:dim", "Write name:key=value"),
        ("configurable:dim=1,dim=2", "set twice"),
        ("als:dim=0", "greater than 0"),
        (42, "not a valid recommender"),
    ],
)
def test_resolve_selector_names_cause_of_invalid_selector(registry, selector, message):
    with pytest.raises(recbench.InputError, match=message):
        resolve_selector(registry, recbench.Recommender, selector)


def test_resolve_dataset_finds_path_with_parameters_in_data_directory(registry, tmp_path, monkeypatch):
    (tmp_path / "ratings.csv").touch()
    monkeypatch.setenv("RECBENCH_DATA", str(tmp_path))
    for path in (tmp_path / "ratings.csv", "ratings.csv"):
        spec = resolve_dataset(registry, f"{path}:split=ratio")
        assert (spec.label, spec.parameters["path"]) == ("ratings.csv:split=ratio", tmp_path / "ratings.csv")
    with pytest.raises(recbench.InputError, match=r"no file or directory.*Did you mean 'ml-100k'"):
        resolve_dataset(registry, "ml100k")


def test_resolve_dataset_labels_generated_data_as_synthetic(registry):
    class Toy(recbench.Dataset):
        name = "toy"
        synthetic = True

    assert resolve_dataset(registry, Toy).label == "toy (synthetic)"


def test_with_parameter_updates_label(registry):
    class Toy(recbench.Dataset):
        name, synthetic = "toy", True

    from_class, from_selector = (
        resolve_dataset(registry, selector) for selector in (Toy, "synthetic:target_share=0,users=50")
    )
    assert from_class.with_parameter("target_share", 0.1).label == "toy:target_share=0.1 (synthetic)"
    assert from_selector.with_parameter("target_share", 0.1).label == "synthetic:target_share=0.1,users=50"
