import numpy as np
import pytest

from recbench_builtin.intents.binning import Binning


@pytest.mark.parametrize(
    ("edge_side", "expected_ranges"), [("left", [(0, 2), (3, 4)]), ("right", [(0, 1), (2, 4)])]
)
def test_edge_side_selects_bin_of_value_on_edge(edge_side, expected_ranges):
    assert Binning(np.arange(5.0), 2, edge_side=edge_side).compute_ranges() == expected_ranges


@pytest.mark.parametrize(("force_quantiles", "expected_names"), [(False, ["0.5", "7"]), (True, ["1", "4"])])
def test_few_distinct_numbers_use_quantiles_only_if_forced(force_quantiles, expected_names):
    assert Binning(np.array([7, 0.5, 7]), 4, force_quantiles=force_quantiles).names == expected_names


@pytest.mark.parametrize(
    ("sample", "values"), [(["b", "", "a"], ["a", "b", "", "c"]), ([3, np.nan, 1], [1, 3, np.nan, 2])]
)
def test_missing_and_unseen_values_have_no_bin(sample, values):
    assert Binning(np.array(sample), 4).assign_bins(np.array(values)).tolist() == [0, 1, -1, -1]


def test_sample_of_missing_values_has_no_bins():
    binning = Binning(np.array([np.nan]), 4, force_quantiles=True)
    assert (binning.names, binning.compute_ranges()) == ([], [])
    assert binning.assign_bins(np.array([1.0])).tolist() == [-1]
