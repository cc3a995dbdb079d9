"""The benchmark datasets: their local copies, downloads and checksums."""

import hashlib
import re
import tomllib
from pathlib import Path

import pytest

import recbench
import recbench_builtin
import support
from recbench import InputError
from recbench.registry.discovery import discover_plugins
from recbench.storage.record_files import iterate_archive_lines
from recbench_builtin.datasets.benchmarks import (
    AmazonBeauty,
    FilmTrust,
    LastFMSequences,
    MovieLens1MNCF,
    compute_content_checksum,
)
from support.benchmark_files import BENCHMARK_NAMES, SEQUENCES, write_benchmark_files

pytestmark = pytest.mark.usefixtures("server")

LEADERBOARDS = Path(__file__).parents[3] / "leaderboards"


@pytest.mark.parametrize("name", BENCHMARK_NAMES)
def test_local_copy_passes_plugin_checks_without_download(server, tmp_path, name):
    write_benchmark_files(tmp_path)
    assert set(recbench.check(name).status) == {"ok"}
    assert len(recbench.load_split(name).test) == len(SEQUENCES) * (2 if name == "gowalla" else 1)
    assert not server.requested_paths


def test_every_dataset_of_a_builtin_suite_is_registered():
    names = set()
    for path in Path(recbench_builtin.__file__).with_name("suites").glob("*.toml"):
        suite = tomllib.loads(path.read_text("utf-8"))
        for part in (suite, *suite.get("parts", [])):
            names |= {selector.partition(":")[0] for selector in part.get("datasets", [])}
    assert {"lastfm-seq", "amazon-beauty"} <= names <= set(discover_plugins().list_names("dataset"))


@pytest.mark.parametrize("dataset", [LastFMSequences, AmazonBeauty])
def test_sequences_are_downloaded_once_and_hold_out_the_last_item(server, dataset):
    server.publish(dataset, b"1 30 10 20\n2 20 30 10\n")
    dataset().load()
    assert support.list_rows(recbench.load_split(dataset.name).test) == [("1", "20", 1), ("2", "10", 1)]
    assert server.requested_paths == [f"/{dataset.file_names[0]}"]


def test_corrupt_cache_file_is_downloaded_again(server, tmp_path):
    server.publish(LastFMSequences, b"1 30 10 20\n2 20 30 10\n")
    LastFMSequences().load()
    next((tmp_path / "cache").rglob("*.txt")).write_bytes(b"1 30 10")
    assert len(LastFMSequences().load().interactions) == 6


def test_download_with_wrong_checksum_is_discarded(server, tmp_path):
    server.responses["/LastFM.txt"] = (200, b"1 30 10 20\n")
    with pytest.raises(InputError, match=r"wrong checksum.*Get LastFM\.txt from http.* save in .*lastfm-seq"):
        LastFMSequences().load()
    assert not list(tmp_path.rglob("*.txt"))


@pytest.mark.parametrize("name", ["filmtrust", "gowalla", "ml-1m-ncf"])
def test_missing_dataset_reports_files_source_and_destination(cli, monkeypatch, tmp_path, name):
    dataset = discover_plugins().find_entry("dataset", name).load()
    message = cli(f"data {name}", status=2).stderr
    assert all(text in message for text in (*dataset.file_names, dataset.url, str(tmp_path / name)))
    monkeypatch.delenv("RECBENCH_DATA")
    assert "set RECBENCH_DATA" in cli(f"data {name}", status=2).stderr


def test_local_copy_gets_a_note_only_if_its_content_differs(monkeypatch, tmp_path):
    write_benchmark_files(tmp_path)
    monkeypatch.setattr(FilmTrust, "content_sha256", compute_content_checksum(FilmTrust().load()))
    path = tmp_path / "filmtrust" / "ratings.txt"
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\r\n".join(reversed(lines)))
    assert not any("checksum" in note for note in FilmTrust().load().notes)
    path.write_bytes(b"\n".join(lines[1:]))
    assert "does not match the checksum of filmtrust" in FilmTrust().load().notes[-1]


def test_ncf_split_ignores_the_timestamps_of_its_source(tmp_path):
    write_benchmark_files(tmp_path)
    loaded = MovieLens1MNCF().load()
    assert loaded.interactions.timestamps is None
    assert loaded.given_negatives.shape == (len(SEQUENCES), 5)


def test_copy_in_working_directory_takes_precedence(monkeypatch, tmp_path):
    write_benchmark_files(tmp_path)
    (tmp_path / "project" / "filmtrust").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    assert FilmTrust().load().interactions.n_users == len(SEQUENCES)
    Path("filmtrust/ratings.txt").write_text("1 1 2\n1 2 4\n2 1 3\n")
    assert FilmTrust().load().interactions.n_users == 2


def test_file_parameters_apply_to_a_local_copy(tmp_path):
    write_benchmark_files(tmp_path)
    assert recbench.load_split("filmtrust:scale=0..10/0.5").train.scale.high == 10
    with pytest.raises(InputError, match="Did you mean 'k_core'"):
        recbench.load_split("filmtrust:kcore=5")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("lastfm-seq", (52_551, 1090, 3646)),
        ("amazon-beauty", (198_502, 22_363, 12_101)),
        ("filmtrust", (35_494, 1508, 2071)),
        ("gowalla", (1_027_370, 29_858, 40_981)),
        ("ml-1m-ncf", (1_000_209, 6040, 3706)),
        ("ml-1m-csv", (1_000_209, 6040, 3706)),
    ],
)
def test_real_data_matches_counts_and_checksums(real_data, monkeypatch, name, expected_counts):
    monkeypatch.setenv("RECBENCH_DATA", str(real_data))
    dataset = discover_plugins().find_entry("dataset", name).load()
    loaded = dataset().load()
    data = loaded.interactions
    assert (len(data), data.n_users, data.n_items) == expected_counts
    assert compute_content_checksum(loaded) == dataset.content_sha256
    if hasattr(dataset, "sha256"):
        content = (real_data / name / dataset.file_names[0]).read_bytes()
        assert hashlib.sha256(content).hexdigest() == dataset.sha256


@pytest.mark.slow
def test_published_datasets_resolve_to_the_fingerprints_of_their_records(real_data, monkeypatch):
    monkeypatch.setenv("RECBENCH_DATA", str(real_data))
    lines = map(bytes.decode, iterate_archive_lines(LEADERBOARDS))
    # Each record has the dataset's selector, and then its fingerprint among the versions.
    pairs = {tuple(re.findall(r'"dataset":"([^"]+)"', line)) for line in lines}
    assert len(pairs) > 1
    for selector, fingerprint in pairs:
        assert selector.partition(":")[0] in discover_plugins().list_names("dataset")
        assert recbench.load_split(selector).fingerprint == fingerprint
