import numpy as np
import pytest
from scipy import stats

from recbench_builtin.numerics.graph_kernels import add_noise, multiply_and_add
from recbench_builtin.numerics.sparse_kernels import CsrMatrix
from support.recommender_fitting import create_rating_matrix


def compute_noise(table, eps=1.0, seed=1):
    noisy_table = table.copy()
    add_noise(noisy_table, np.float32(eps), np.uint32(seed))
    return noisy_table - table


# The widths cover blocks, single vectors and single columns, with 8 and with 16 lanes.
@pytest.mark.parametrize("dim", [1, 7, 16, 64, 93, 128])
@pytest.mark.parametrize("row_lengths", [[0, 1, 30, 5, 0], [0, 0]])
def test_multiply_and_add_matches_scipy(dim, row_lengths):
    matrix, rng = create_rating_matrix(row_lengths, 40), np.random.default_rng(1)
    table, addend = (rng.standard_normal((count, dim), np.float32) for count in (40, len(row_lengths)))
    for optional_addend, expected in ((None, matrix @ table), (addend, matrix @ table + addend)):
        actual = multiply_and_add(CsrMatrix(matrix), table, optional_addend)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_noise_has_length_eps_and_the_signs_of_its_row():
    table = np.random.default_rng(0).standard_normal((50, 21), np.float32)
    table[3] = 0
    noise = compute_noise(table, eps=0.3)
    np.testing.assert_allclose(np.linalg.norm(noise, axis=1), 0.3 * table.any(axis=1), atol=1e-5)
    np.testing.assert_array_equal(np.sign(noise), np.sign(table))


def test_noise_is_distributed_as_normalized_independent_uniform_vectors():
    ones = np.ones((4000, 16), np.float32)
    noise, other_noise = (compute_noise(ones, seed=seed) for seed in (123456789, 987654321))
    uniform = np.random.default_rng(0).random(ones.shape)
    expected = uniform / np.linalg.norm(uniform, axis=1, keepdims=True)
    assert stats.ks_2samp(noise.ravel(), expected.ravel()).pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(noise.T), np.corrcoef(expected.T), atol=0.08)
    for first, second in ((noise[1:], noise[:-1]), (noise, other_noise)):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_appended_rows_do_not_change_noise():
    ones = np.ones((30, 8), np.float32)
    np.testing.assert_array_equal(compute_noise(ones)[:20], compute_noise(ones[:20]))
