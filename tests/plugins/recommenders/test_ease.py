import numpy as np
import pytest

from recbench_builtin.numerics import ridge
from recbench_builtin.recommenders import ease
from support.recommender_fitting import (
    create_implicit_feedback,
    fit_and_score,
)


@pytest.mark.parametrize("shape", [(40, 25), (25, 40)])
@pytest.mark.parametrize("reg", [5, 0.001])
def test_scores_match_ridge_regression_on_other_items(shape, reg, monkeypatch):
    monkeypatch.setattr(ridge, "ROWS_PER_BLOCK", 16)
    dense, train = create_implicit_feedback(*shape)
    expected = np.empty(shape)
    for item in range(shape[1]):
        other_items = np.delete(dense, item, axis=1)
        weights = np.linalg.solve(
            other_items.T @ other_items + reg * np.eye(shape[1] - 1), other_items.T @ dense[:, item]
        )
        expected[:, item] = other_items @ weights
    np.testing.assert_allclose(fit_and_score(ease.EASE(reg=reg), train), expected, atol=2e-3)
