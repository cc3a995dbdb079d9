import numpy as np
import pytest
from scipy import stats

from recbench.analysis.ratios import estimate_relative_change


@pytest.mark.parametrize("level", [0.95, 0.99])
def test_bounds_are_the_ratios_that_a_paired_t_test_just_rejects(level):
    rng = np.random.default_rng(0)
    references = rng.normal(10, 2, 8)
    values = 0.4 * references + rng.normal(1, 1, 8)
    change, low, high = estimate_relative_change(values, references, level)
    assert low < change == pytest.approx(values.mean() / references.mean() - 1) and change < high
    p_values = [stats.ttest_rel(values, (1 + bound) * references).pvalue for bound in (low, high)]
    assert p_values == pytest.approx([1 - level] * 2)


@pytest.mark.parametrize(
    ("references", "has_value"), [([-1, 3, 0.5], True), ([2], True), ([-1, -2, -1.5], False), ([], False)]
)
def test_reference_that_is_not_clearly_positive_gives_no_interval(references, has_value):
    change, *bounds = estimate_relative_change(np.ones(len(references)), np.array(references, float))
    assert np.isnan(bounds).all() and np.isnan(change) != has_value
