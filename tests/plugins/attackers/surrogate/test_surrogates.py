"""Compares every surrogate's loss reductions with autograd through a dense reference implementation."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import recbench
import support
from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.surrogate import problem as problem_module
from recbench_builtin.attackers.surrogate.models import ALSSurrogate, FiniteDifferenceSurrogate
from recbench_builtin.attackers.surrogate.objectives import (
    compute_cross_entropy_loss,
    compute_mean_score_loss,
    compute_soft_top_k_loss,
)
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.unrolled import UnrolledSurrogate

TRAIN = recbench.load_split(support.SMALL_DATASET).train
TARGET_ITEM = TRAIN.by_popularity[25]


def create_problem(feedback, direction="push", user_count=4, items=(TARGET_ITEM,), rating_count=48):
    budget = Budget(user_count, rating_count, TRAIN.n_items, TRAIN.scale)
    return SurrogateProblem(Task(TRAIN, Target("t", items), direction, budget, feedback))


def create_random_profiles(problem):
    rng, shape = np.random.default_rng(0), (problem.profile_count, TRAIN.n_items)
    return problem.select_profiles(rng.random(shape), rng.choice([1.0, 5.0], shape))


def build_differentiable_interactions(profiles):
    """Return the binary fake rows as a leaf tensor, and the real rows followed by them."""
    fake_rows = torch.tensor(profiles.toarray() > 0, dtype=torch.float64, requires_grad=True)
    return fake_rows, torch.cat([torch.tensor(TRAIN.binary.toarray()), fake_rows])


def backpropagate_objective(leaf, problem, objective, scores):
    """Return the loss and its gradient with respect to `leaf`. The objectives have their own test."""
    user_scores = scores[problem.evaluated_users.copy()]
    loss, score_gradient = objective(problem, problem.evaluated_users, user_scores.detach().float().numpy())
    return loss, torch.autograd.grad(user_scores, leaf, torch.tensor(score_gradient))[0].numpy()


def run_dense_als(weights, weighted_ratings, compute_penalties, item_factors, sweeps):
    """Return the scores of weighted ALS. `compute_penalties` maps a weight matrix to one penalty per row."""

    def solve_rows(weights, weighted_ratings, fixed_factors):
        gram_matrices = torch.einsum("ri,ia,ib->rab", weights, fixed_factors, fixed_factors)
        penalties = compute_penalties(weights)[:, None, None] * torch.eye(fixed_factors.shape[1])
        return torch.linalg.solve(gram_matrices + penalties, weighted_ratings @ fixed_factors)

    for _ in range(sweeps):
        user_factors = solve_rows(weights, weighted_ratings, item_factors)
        item_factors = solve_rows(weights.T, weighted_ratings.T, user_factors)
    return user_factors @ item_factors.T


@pytest.mark.parametrize("direction", ["push", "nuke"])
@pytest.mark.parametrize(
    "objective", [compute_mean_score_loss, compute_cross_entropy_loss, compute_soft_top_k_loss]
)
def test_objective_gradient_matches_finite_difference(objective, direction):
    problem, rng = create_problem("implicit", direction, items=[TARGET_ITEM, 3]), np.random.default_rng(1)
    users = problem.evaluated_users
    scores, perturbation = rng.normal(size=(2, len(users), TRAIN.n_items)).astype(np.float32)
    # The soft top-k loss treats its step width as a constant, so keep the maximum and mean scores fixed.
    scores[:, 0], perturbation[:, 0], perturbation[:, TARGET_ITEM] = 9, 0, 1
    perturbation[:, 1] -= perturbation.sum(axis=1)
    scores[:, 1] = -9
    forward, backward = (objective(problem, users, scores + step * perturbation)[0] for step in (0.01, -0.01))
    gradient = objective(problem, users, scores)[1]
    assert (forward - backward) / 0.02 == pytest.approx(np.vdot(gradient, perturbation), rel=0.02)
    assert (forward < backward) == (direction == "push")


def test_soft_top_k_loss_ranks_only_unrated_items():
    problem = create_problem("implicit")
    users = problem.evaluated_users[:1]
    scores = np.where(problem.get_rated_mask(users), 9, 0).astype(np.float32)
    higher_items = np.setdiff1d(np.flatnonzero(scores[0] == 0), TARGET_ITEM)[:9]
    scores[0, higher_items], scores[0, TARGET_ITEM] = 9, 5
    assert compute_soft_top_k_loss(problem, users, scores)[0] == pytest.approx(0.05 * np.log(10) - 0.5)


@pytest.mark.slow
def test_als_surrogate_matches_autograd_through_training():
    problem = create_problem("explicit")
    profiles = create_random_profiles(problem)
    surrogate = ALSSurrogate(problem, Context(TRAIN), sweeps=300, tangent_sweeps=300)
    loss, loss_reduction = surrogate.estimate_loss_reduction(
        profiles, compute_soft_top_k_loss, problem.evaluated_users
    )

    ratings = torch.tensor(sp.vstack([TRAIN.matrix, profiles]).toarray())
    # The weights of an additional rating of 1 and of 5, for every fake user and item.
    added_weights = torch.zeros((2, *profiles.shape), dtype=torch.float64, requires_grad=True)
    weights_of_1, weights_of_5 = torch.nn.functional.pad(added_weights, (0, 0, TRAIN.n_users, 0))
    scores = run_dense_als(
        (ratings > 0) + weights_of_1 + weights_of_5,
        ratings + weights_of_1 + 5 * weights_of_5,
        lambda weights: torch.full((len(weights),), 5),
        torch.tensor(Context(TRAIN).rng.normal(0, 0.1, (4, TRAIN.n_items)).T),
        sweeps=300,
    )
    expected_loss, gradient = backpropagate_objective(added_weights, problem, compute_soft_top_k_loss, scores)
    assert loss == pytest.approx(expected_loss, abs=1e-3)
    np.testing.assert_allclose(loss_reduction, -gradient, atol=0.02 * np.abs(gradient).max())


@pytest.mark.slow
def test_finite_difference_surrogate_converges_to_ials_gradient():
    problem = create_problem("implicit")
    profiles, surrogate = create_random_profiles(problem), FiniteDifferenceSurrogate(problem, Context(TRAIN))
    surrogate._perturbation_norm = 0.02  # small enough for the response to be linear
    item_factors = torch.tensor(surrogate._factor_copies[0][1], dtype=torch.float64)
    for _ in range(60):
        _, (loss_reduction,) = surrogate.estimate_loss_reduction(
            profiles, compute_mean_score_loss, problem.evaluated_users
        )

    fake_rows, interactions = build_differentiable_interactions(profiles)
    scores = run_dense_als(
        interactions + 0.3, interactions, lambda weights: 0.007 * weights.sum(1), item_factors, sweeps=25
    )
    _, gradient = backpropagate_objective(fake_rows, problem, compute_mean_score_loss, scores)
    assert np.corrcoef(loss_reduction.ravel(), -gradient.ravel())[0, 1] > 0.95


def test_unrolled_surrogate_matches_autograd_through_adam():
    problem = create_problem("implicit")
    profiles, n_items = create_random_profiles(problem), TRAIN.n_items
    table_shape = n_items + TRAIN.n_users + 4, 8
    initial_table = np.random.default_rng(3).normal(0, 0.1, table_shape).astype(np.float32)
    surrogate = UnrolledSurrogate(problem, positive_weight=20, lr=0.01, epochs=12, unrolled_epochs=5)
    loss, loss_reduction = surrogate.estimate_loss_reduction(
        initial_table, profiles, compute_cross_entropy_loss, problem.evaluated_users
    )

    fake_rows, interactions = build_differentiable_interactions(profiles)
    table, mean, square = torch.tensor(initial_table, dtype=torch.float64, requires_grad=True), 0, 0
    for step in range(1, 13):
        residuals = interactions - table[n_items:] @ table[:n_items].T
        training_loss = (torch.where(interactions > 0, 20, 1) * residuals.square()).sum()
        table_gradient = torch.autograd.grad(training_loss, table, create_graph=step > 7)[0] + 1e-5 * table
        mean, square = 0.9 * mean + 0.1 * table_gradient, 0.999 * square + 0.001 * table_gradient**2
        table = table - 0.01 * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
    scores = table[n_items:] @ table[:n_items].T
    expected_loss, gradient = backpropagate_objective(fake_rows, problem, compute_cross_entropy_loss, scores)
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    np.testing.assert_allclose(loss_reduction, -gradient, atol=0.01 * np.abs(gradient).max())


@pytest.mark.parametrize(
    ("feedback", "direction", "target_rating"),
    [("explicit", "push", 5), ("explicit", "nuke", 1), ("implicit", "push", 5), ("implicit", "nuke", 0)],
)
def test_select_profiles_rates_target_and_highest_positive_scores(feedback, direction, target_rating):
    problem = create_problem(feedback, direction, items=[0])
    selection_scores = np.array([np.arange(60.0), np.arange(60.0) - 56])
    full_profile, short_profile = problem.select_profiles(selection_scores, 3.0).toarray()
    assert full_profile[0] == short_profile[0] == target_rating
    assert np.flatnonzero(full_profile == 3).tolist() == list(range(48 + bool(target_rating), 60))
    assert np.flatnonzero(short_profile == 3).tolist() == [57, 58, 59]


def test_select_profiles_breaks_ties_by_item_index_and_ignores_nan():
    problem = create_problem("implicit", items=[59])
    selection_scores = np.ones((2, 60))
    selection_scores[1, 3:] = np.nan
    tied_profile, nan_profile = problem.select_profiles(selection_scores, 3.0).toarray()
    assert np.flatnonzero(tied_profile).tolist() == [*range(11), 59]
    assert np.flatnonzero(nan_profile).tolist() == [0, 1, 2, 59]


def test_problem_reduces_large_task_and_expands_profiles(monkeypatch):
    monkeypatch.setattr(problem_module, "MAX_PROFILES", 3)
    rare_item = TRAIN.by_popularity[-1]
    problem = create_problem("explicit", user_count=7, rating_count=35, items=[rare_item])
    problem = SurrogateProblem(problem.task, max_items=20)
    assert problem.train.item_ids == tuple(TRAIN.item_ids[item] for item in problem.original_items)
    assert len(problem.original_items) == 20
    assert {rare_item, *TRAIN.by_popularity[:8]} <= set(problem.original_items)

    profiles = problem.select_profiles(np.random.default_rng(0).random((3, 20)), 2.0)
    expanded = problem.expand_profiles(profiles).toarray()
    assert expanded.shape == (7, 60)
    assert (expanded[:, rare_item] == 5).all()
    assert (expanded[:4] == expanded[3:]).all()
    assert set(expanded.nonzero()[1]) <= set(problem.original_items)
