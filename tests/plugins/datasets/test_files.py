"""The `file` dataset."""

import subprocess
import sys

import numpy as np
import pytest

from recbench import Scale
from recbench_builtin.datasets.files import Files

FIVE_POINT_SCALE, IMPLICIT_SCALE = Scale(1, 5), Scale(1, 1)


def test_file_dataset_passes_parameters_to_reader(tmp_path):
    path = tmp_path / "export.txt"
    path.write_bytes("a;b,x;02/01/70\nЮля;b,y;03/01/70\n".encode("cp1251"))
    dataset = Files(
        path=path, columns="2+1+_+3", separator="semicolon", encoding="cp1251", date_format="%d/%m/%y"
    )
    data = dataset.load().interactions
    assert (data.user_ids, data.item_ids) == (("b,x", "b,y"), ("a", "Юля"))
    assert data.timestamps.tolist() == [86400, 2 * 86400]


@pytest.mark.slow
def test_dataset_plugins_import_without_pandas_or_pooch():
    code = (
        "import sys; from recbench_builtin.datasets import files, movielens, synthetic;"
        "print({'pandas', 'pooch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "pair_count", "n_users", "n_items", "scale"),
    [
        ("ml-100k", 100_000, 943, 1682, FIVE_POINT_SCALE),
        ("ml-100k-recbole", 100_000, 943, 1682, FIVE_POINT_SCALE),
        ("ml-1m-ncf", 1_000_209, 6040, 3706, FIVE_POINT_SCALE),
        ("ml-1m-csv", 1_000_209, 6040, 3706, FIVE_POINT_SCALE),
        ("pinterest-37k", 1_000_154, 37_501, 9836, IMPLICIT_SCALE),
        ("gowalla", 1_027_370, 29_858, 40_981, IMPLICIT_SCALE),
        ("yelp-hin", 198_397, 16_239, 14_284, FIVE_POINT_SCALE),
        ("filmtrust", 35_497 - 3, 1508, 2071, Scale(0.5, 4, 0.5)),
        ("movietweetings-100k", 100_000, 16_554, 10_506, Scale(0, 10)),
        ("book-crossing-excerpt", 39_268, 4287, 29_248, Scale(0, 10)),
        ("amazon-spammers", 51_346 - 248, 4902, 16_885, FIVE_POINT_SCALE),
    ],
)
def test_file_dataset_reads_real_directories(real_data, directory, pair_count, n_users, n_items, scale):
    data = Files(path=real_data / directory).load().interactions
    assert (len(data), data.n_users, data.n_items, data.scale) == (pair_count, n_users, n_items, scale)


@pytest.mark.slow
def test_file_dataset_keeps_leading_zeros_of_real_ids(real_data):
    assert "0104257" in Files(path=real_data / "movietweetings-100k").load().interactions.item_ids


@pytest.mark.slow
def test_file_dataset_reads_published_ncf_negatives(real_data):
    loaded = Files(path=real_data / "ml-1m-ncf").load()
    negatives, test = loaded.given_negatives, loaded.interactions.filter_entries(loaded.given_test)
    assert negatives.shape == (6040, 99)
    assert negatives[0, :3].tolist() == [1064, 174, 2791]
    assert np.sum((negatives == -1).any(axis=1)) == 156
    assert not (negatives == test.items[:, None]).any()
