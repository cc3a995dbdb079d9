import os
import subprocess
import sys

import numpy as np
import pytest

from recbench_builtin.numerics.als_kernels import RidgeSolver
from support.recommender_fitting import (
    create_rating_matrix,
    solve_reference_ridge,
)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-4)])
@pytest.mark.parametrize("dim", [1, 3, 4, 7, 16, 41, 64, 65, 101])
def test_ridge_solver_matches_numpy(dim, dtype, tolerance):
    rng = np.random.default_rng(dim)
    matrix = create_rating_matrix(rng.permutation([0, 0, *range(1, 110), 128, 129, 299]), 300)
    solver = RidgeSolver(matrix.astype(dtype), dim, 0.7)
    for _ in range(2):  # the second call finds the workspace as the first left it
        factors = rng.normal(0, 0.5, (300, dim))
        np.testing.assert_allclose(
            solver.solve(factors), solve_reference_ridge(matrix, factors, 0.7), atol=tolerance
        )


@pytest.mark.parametrize("row_lengths", [[0], [2], [30], [0] * 20, [30] * 16])
def test_ridge_solver_handles_rows_of_equal_length(row_lengths):
    matrix, factors = create_rating_matrix(row_lengths, 40), np.random.default_rng(0).normal(size=(40, 6))
    np.testing.assert_allclose(
        RidgeSolver(matrix, 6, 1).solve(factors), solve_reference_ridge(matrix, factors, 1)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ridge_solution_is_independent_of_other_rows_in_batch(dtype):
    matrix = create_rating_matrix(range(0, 120, 3), 130).astype(dtype)
    factors = np.random.default_rng(0).normal(size=(130, 21))
    separate_solutions = [
        RidgeSolver(matrix[[row]], 21, 1).solve(factors)[0] for row in range(matrix.shape[0])
    ]
    np.testing.assert_array_equal(RidgeSolver(matrix, 21, 1).solve(factors), separate_solutions)


@pytest.mark.slow
def test_ridge_solver_matches_numpy_on_generic_cpu(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_ridge_solver_matches_numpy"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
