import numpy as np
import pytest
import scipy.sparse as sp

from recbench_builtin.numerics.sparse_kernels import CsrMatrix


@pytest.mark.slow
def test_products_match_scipy_for_tables_that_need_prefetching():
    rng = np.random.default_rng(0)
    matrix = sp.random_array((30, 20_000), density=0.002, rng=rng, dtype=np.float32, format="csr")
    row_factors, table = (rng.random((rows, 64), np.float32) for rows in matrix.shape)
    assert CsrMatrix(matrix).multiply_dense(table) == pytest.approx(matrix @ table, rel=1e-4)
    predictions = (matrix != 0).multiply(row_factors @ table.T)
    assert CsrMatrix(matrix).multiply_residuals(row_factors, table, table) == pytest.approx(
        predictions @ table, rel=1e-4
    )


@pytest.mark.parametrize("has_sorted_columns", [True, False])
def test_multiply_dense_in_blocks_equals_one_pass(monkeypatch, has_sorted_columns):
    rng = np.random.default_rng(0)
    matrix = sp.csr_array(
        rng.normal(size=(30, 300)) * (rng.random((30, 300)) < np.linspace(0, 1, 30)[:, None])
    )
    if not has_sorted_columns:
        matrix.indices = 299 - matrix.indices
    table = rng.normal(size=(300, 12)).astype(np.float32)
    expected = CsrMatrix(matrix).multiply_dense(table)
    np.testing.assert_allclose(expected, matrix @ table, atol=1e-4)
    monkeypatch.setattr("recbench_builtin.numerics.sparse_kernels._FLOATS_PER_BLOCK", 500)
    np.testing.assert_array_equal(CsrMatrix(matrix).multiply_dense(table), expected)
