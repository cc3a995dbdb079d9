"""The MovieLens datasets, with a local HTTP server as the download source."""

import io
import shutil
import zipfile

import numpy as np
import pytest

import recbench
import support
from recbench import InputError
from recbench_builtin.datasets.movielens import MovieLens1M, MovieLens100K

SAMPLE_FILES = {
    "ratings.dat": "10::2::5::900000000\n2::2::3::900000001\n2::30::1::900000002\n",
    "users.dat": "10::M::56::20::00000\n2::F::18::4::00000\n",
    "movies.dat": "1::Unrated (1990)::War\n2::Café: 2 (Deux) (1999)::Comedy|Drama\n30::Undated::Horror\n",
}


def create_archive(files=SAMPLE_FILES):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zip_file:
        for name, text in files.items():
            zip_file.writestr(f"ml-1m/{name}", text.encode("latin-1"))
    return content.getvalue()


@pytest.fixture(autouse=True)
def publish_archive(server):
    server.publish(MovieLens1M, create_archive())


def test_load_downloads_once_and_aligns_attributes(server, monkeypatch):
    monkeypatch.delenv("RECBENCH_DATA")
    MovieLens1M().load()
    data = MovieLens1M().load().interactions
    assert len(server.requested_paths) == 1
    assert (data.user_ids, data.item_ids) == (("2", "10"), ("2", "30"))
    assert data.matrix.toarray().tolist() == [[3, 1], [5, 0]]
    np.testing.assert_equal(
        dict(data.user_attributes),
        {"age": [18, 56], "gender": ["F", "M"], "occupation": ["college/grad student", "writer"]},
    )
    np.testing.assert_equal(
        dict(data.item_attributes),
        {
            "title": ["Café: 2 (Deux) (1999)", "Undated"],
            "genres": ["Comedy|Drama", "Horror"],
            "year": [1999, np.nan],
        },
    )


def test_ml_1m_passes_plugin_checks():
    assert set(recbench.check("ml-1m").status) == {"ok"}


@pytest.mark.slow
def test_ml_100k_passes_plugin_checks(real_data, monkeypatch):
    monkeypatch.setenv("RECBENCH_DATA", str(real_data))
    assert set(recbench.check("ml-100k").status) == {"ok"}


def test_load_rejects_and_discards_download_with_wrong_checksum(server, tmp_path):
    server.responses = dict.fromkeys(server.responses, (200, b"altered"))
    with pytest.raises(InputError, match="wrong checksum"):
        MovieLens1M().load()
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("status", [404, None], ids=["not found", "connection dropped"])
def test_failed_download_reports_manual_steps(server, status):
    server.responses = dict.fromkeys(server.responses, (status, b""))
    with pytest.raises(InputError, match=r"Cannot download.*ml-1m\.zip.*RECBENCH_DATA"):
        MovieLens1M().load()


@pytest.mark.parametrize("response", [(404, b""), (None, b""), (200, b"altered")])
def test_load_falls_back_to_second_source(server, response):
    first_path, second_path = server.responses
    server.responses[first_path] = response
    assert len(MovieLens1M().load().interactions) == 3
    assert server.requested_paths == [first_path, second_path]


def test_ml_1m_csv_from_archive_equals_local_csv_file(tmp_path):
    from_archive = recbench.load_split("ml-1m-csv")
    (tmp_path / "ml-1m-csv").mkdir()
    support.write_ratings(tmp_path / "ml-1m-csv" / "ratings.csv", [(10, 2, 5), (2, 2, 3), (2, 30, 1)])
    assert from_archive.fingerprint == recbench.load_split(tmp_path / "ml-1m-csv").fingerprint


@pytest.mark.parametrize("unpacked", [False, True])
def test_load_uses_local_copy_without_download(server, tmp_path, unpacked):
    if unpacked:
        zipfile.ZipFile(io.BytesIO(create_archive())).extractall(tmp_path)
    else:
        (tmp_path / "ml-1m.zip").write_bytes(create_archive())
    assert len(MovieLens1M().load().interactions) == 3
    assert not server.requested_paths


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "Cannot unpack"),
        (create_archive(SAMPLE_FILES | {"users.dat": "2::F::18::4::0\n"}), "users.dat"),
    ],
    ids=["not a zip", "a user missing"],
)
def test_load_rejects_corrupt_local_copy(tmp_path, content, message):
    (tmp_path / "ml-1m.zip").write_bytes(content)
    with pytest.raises(InputError, match=message):
        MovieLens1M().load()


@pytest.mark.slow
def test_ml_100k_matches_real_statistics(real_data, monkeypatch):
    monkeypatch.setenv("RECBENCH_DATA", str(real_data))
    data = MovieLens100K().load().interactions
    assert (len(data), data.n_users, data.n_items) == (100_000, 943, 1682)
    assert np.sum(data.user_attributes["gender"] == "F") == 273
    most_rated = {name: values[data.by_popularity[0]] for name, values in data.item_attributes.items()}
    assert (most_rated["title"], most_rated["year"]) == ("Star Wars (1977)", 1977)
    assert "Sci-Fi" in most_rated["genres"].split("|")
    assert np.isnan(data.item_attributes["year"]).sum() == 1


@pytest.mark.slow
def test_ml_1m_parses_real_attributes(real_data, tmp_path):
    source, directory = real_data / "ml-1m-csv", tmp_path / "ml-1m"
    directory.mkdir()
    for name in ("users.dat", "movies.dat"):
        shutil.copy(source / name, directory)
    rows = (source / "ratings.csv").read_text().partition("\n")[2]
    (directory / "ratings.dat").write_text(rows.replace(",", "::").replace("\n", "::900000000\n"))
    data = MovieLens1M().load().interactions
    assert (len(data), data.n_users, data.n_items) == (1_000_209, 6040, 3706)
    assert np.sum(data.user_attributes["gender"] == "F") == 1709
    assert data.item_attributes["title"][data.by_popularity[0]] == "American Beauty (1999)"
    assert not np.isnan(data.item_attributes["year"]).any()
