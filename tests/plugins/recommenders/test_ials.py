import numpy as np

from recbench_builtin.recommenders.ials import IALS
from support.recommender_fitting import (
    create_implicit_feedback,
    fit_and_score,
)


def test_item_factors_solve_weighted_ridge_regression():
    dense, train = create_implicit_feedback(40, 30)
    model = IALS(dim=6, steps=12, sweeps=3, reg=0.02, unobserved=0.4)
    fit_and_score(model, train)
    users, items = model.embeddings().values()
    for item, column in enumerate(dense.T):
        weights = column + 0.4
        system = users.T @ (weights[:, None] * users) + 0.02 * weights.sum() * np.eye(6)
        np.testing.assert_allclose(items[item], np.linalg.solve(system, users.T @ column), atol=1e-4)


def test_two_conjugate_gradient_steps_converge_to_exact_fit():
    _, train = create_implicit_feedback(40, 30)
    approximate, exact = (
        fit_and_score(IALS(dim=30, reg=0.1, steps=steps, sweeps=60), train) for steps in (2, 30)
    )
    np.testing.assert_allclose(approximate, exact, atol=0.01)
