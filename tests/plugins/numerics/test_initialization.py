import numpy as np
from scipy.stats import kstest, truncnorm

from recbench_builtin.numerics.initialization import draw_truncated_normal


def test_rows_are_truncated_normal_and_independent_of_row_count():
    first_rng, second_rng = np.random.default_rng(0), np.random.default_rng(0)
    rows = draw_truncated_normal(500, 64, 0.01, second_rng)
    assert np.abs(rows).max() <= 0.02
    assert kstest(rows.ravel(), truncnorm(-2, 2, scale=0.01).cdf).pvalue > 0.001
    assert np.array_equal(draw_truncated_normal(3, 64, 0.01, first_rng), rows[:3])
    assert first_rng.random() == second_rng.random()
