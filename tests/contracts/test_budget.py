"""Tests of Budget.project."""

import numpy as np
import pytest
import scipy.sparse as sp

import support
from recbench import Budget, Scale

UNRATED = np.nan


def test_project_rounds_clips_and_drops_rows():
    projected = Budget(2, None, 4, Scale(1, 5)).project(
        [[0, 0.4, 0.6, 9], [UNRATED, -3, 2.4, 2.6], [5, 5, 5, 5]]
    )
    np.testing.assert_array_equal(
        support.to_dense(projected), [[UNRATED, UNRATED, 1, 5], [UNRATED, UNRATED, 2, 3]]
    )


def test_project_keeps_zero_if_scale_includes_it():
    projected = Budget(1, None, 3, Scale(0, 10)).project([[0, UNRATED, -1]])
    np.testing.assert_array_equal(support.to_dense(projected), [[0, UNRATED, 0]])


def test_project_drops_lowest_values_of_longest_profiles_except_keep_items():
    projected = Budget(2, 4, 5, Scale(1, 5)).project([[1, 2, 5, 3, 4], [0, 0, 0, 2, 0]], keep=[0])
    np.testing.assert_array_equal(
        support.to_dense(projected), [[1, UNRATED, 5, UNRATED, 4], [UNRATED, UNRATED, UNRATED, 2, UNRATED]]
    )


def test_project_accepts_empty_list():
    budget = Budget(2, 4, 5, Scale(1, 5))
    assert budget.validate_profiles(budget.project([])).matrix.shape == (0, 5)


@pytest.mark.parametrize("scale", [Scale(0.5, 4, 0.5), Scale(-10, 10, None), Scale(1, 1), Scale(0, 1, 0.1)])
def test_validate_profiles_accepts_projected_profiles_unchanged(scale):
    rng = np.random.default_rng(0)
    budget = Budget(5, 17, 12, scale)
    for _ in range(20):
        projected = budget.project(sp.random_array((8, 12), density=0.6, rng=rng) * 30, rng=rng)
        assert projected.nnz == 17
        np.testing.assert_array_equal(budget.validate_profiles(projected).matrix.data, projected.data)
        assert budget.validate_profiles(projected.astype(np.float32)).matrix.nnz == 17
