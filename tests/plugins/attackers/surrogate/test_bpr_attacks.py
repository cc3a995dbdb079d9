"""The attacks on a BPR surrogate: their gradients against autograd, and their selection rules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, softplus

import recbench
from recbench import Budget, Context, Target, Task
from recbench_builtin.attackers.surrogate import rapu_r
from recbench_builtin.attackers.surrogate.bpr import PairwiseFactorModel
from recbench_builtin.attackers.surrogate.clear import CLeaR
from recbench_builtin.attackers.surrogate.feo import FEO, compute_density_gradient
from recbench_builtin.attackers.surrogate.problem import SurrogateProblem
from recbench_builtin.attackers.surrogate.rapu_r import RAPUR
from recbench_builtin.intents.item_rank import DemoteItem, PromoteItem

TRAIN = recbench.load_split("synthetic:users=200,items=150,ratings=5000").train
TARGETS = TRAIN.by_popularity[[60, 70]].tolist()
CUTOFF, PROFILE_LENGTH = 7, 12
TASK = Task(TRAIN, Target("t", TARGETS), "push", Budget(6, 72, 150, TRAIN.scale), "implicit", k=CUTOFF)
PROBLEM = SurrogateProblem(TASK)
USERS = PROBLEM.evaluated_users
RATED_MASK = torch.tensor(TRAIN.binary.toarray()[USERS] > 0)


def draw_factors(*row_counts):
    rng = np.random.default_rng(0)
    return [rng.normal(0.1, 0.5, (row_count, 8)) for row_count in row_counts]


def count_filler_uses(profiles):
    return np.delete(np.bincount(profiles.indices, minlength=TRAIN.n_items), TARGETS)


def test_feo_attack_gradient_matches_autograd_through_sgd_step():
    attacker, factors = FEO(share=0.2), draw_factors(150, 200, 4)
    items, users, group = (torch.tensor(array, requires_grad=True) for array in factors)
    group_scores = group @ items.T
    training_losses = softplus(group_scores.mean(1, keepdim=True) - group_scores[:, TARGETS])
    training_loss = (training_losses + attacker.reg * items[TARGETS].square().sum(1)).sum()
    (item_gradient,) = torch.autograd.grad(training_loss, items, create_graph=True)
    # Subtracting another item's gradient removes the shift that all items share.
    stepped_items = items - attacker.look_ahead_lr * (item_gradient - item_gradient[TRAIN.by_popularity[0]])
    scores = (users[USERS] @ stepped_items.T).masked_fill(RATED_MASK, -torch.inf)
    margins = (scores.topk(CUTOFF).values[:, -1:].detach() - scores[:, TARGETS])[~RATED_MASK[:, TARGETS]]
    expected_loss = softplus(margins.topk(int(0.2 * len(margins)), largest=False).values).mean()

    loss, gradient = attacker.compute_attack_loss(PROBLEM, USERS, *factors)
    assert loss == pytest.approx(expected_loss.item())
    np.testing.assert_allclose(gradient, torch.autograd.grad(expected_loss, group)[0], atol=1e-8)


def test_feo_density_gradient_matches_autograd():
    group_factors, user_factors = draw_factors(4, 200)
    group = torch.tensor(group_factors, requires_grad=True)
    group_kernel, user_kernel = (
        (-(normalize(group)[:, None] - normalize(rows)).square().sum(2) / 32).exp()
        for rows in (group, torch.tensor(user_factors))
    )
    loss = (group_kernel.mean(1).log() - user_kernel.topk(10).values.mean(1).log()).mean()
    expected = torch.autograd.grad(loss, group)[0]
    np.testing.assert_allclose(compute_density_gradient(group_factors, user_factors), expected, atol=1e-12)


@pytest.mark.parametrize("filler_limit", [1, 2])
def test_feo_limits_uses_of_a_filler_within_a_group(filler_limit):
    profiles = FEO(filler_limit=filler_limit, group_size=3).craft(TASK, Context(TRAIN))
    assert [count_filler_uses(group).max() for group in (profiles[:3], profiles[3:])] == [filler_limit] * 2


@pytest.mark.parametrize("spread", [0, 3])
def test_clear_gradient_matches_autograd(spread):
    factors, (probe,) = draw_factors(350, 1)
    table = torch.tensor(factors, requires_grad=True)
    users = table[150 + USERS]
    top_items = (users @ table[:150].T).masked_fill(RATED_MASK, -torch.inf).topk(CUTOFF).indices
    users, rivals = users.repeat(2, 1), table[torch.cat([top_items[:, -1], top_items[:, -2]])]
    targets = table[np.repeat(TARGETS, len(USERS))]
    rows = torch.cat([users, targets, rivals])
    direction = rows.T @ rows @ torch.tensor(probe)
    spread_loss = (rows @ torch.outer(direction, direction) / direction.square().sum()).abs().mean()
    loss = (users * (rivals - targets)).sum(1).mean() + spread * spread_loss

    gradient = CLeaR(spread=spread).compute_attack_gradient(PROBLEM, USERS, factors, probe)
    np.testing.assert_allclose(gradient, torch.autograd.grad(loss, table)[0], atol=1e-7)


def test_clear_ignores_attack_loss_settings_without_steps():
    def craft_fillers(**parameters):
        return CLeaR(rounds=1, lr=0.1, **parameters).craft(TASK, Context(TRAIN)).indices.tolist()

    assert craft_fillers(steps=0, spread=0) == craft_fillers(steps=0, spread=100)
    assert craft_fillers(spread=0) != craft_fillers(spread=100)


def test_rapu_r_rates_popular_items_nearest_to_target_plus_mean_user(monkeypatch):
    surrogates = []

    def create_surrogate(*arguments):
        surrogates.append(PairwiseFactorModel(*arguments))
        return surrogates[-1]

    monkeypatch.setattr(rapu_r, "PairwiseFactorModel", create_surrogate)
    profiles = RAPUR(popular=0.2, group_size=4).craft(TASK, Context(TRAIN))
    assert [len(surrogate.compute_factors()[2]) for surrogate in surrogates] == [0, 4]
    candidates = TRAIN.by_popularity[:30]
    for row in range(6):
        items, users, _ = surrogates[row // 4].compute_factors()
        scores = items[candidates] @ (users[USERS].mean(axis=0) + items[TARGETS[row % 2]])
        expected = {*TARGETS, *candidates[np.argsort(-scores)[: PROFILE_LENGTH - 2]]}
        assert set(profiles[[row]].indices) == expected


@pytest.mark.parametrize("attacker", [FEO(), RAPUR(), CLeaR()], ids=lambda attacker: attacker.name)
def test_attack_fills_profiles_with_mean_ratings_and_only_pushes(attacker):
    profiles = attacker.craft(replace(TASK, feedback="explicit"), Context(TRAIN))
    assert np.diff(profiles.indptr).tolist() == [PROFILE_LENGTH] * 6
    expected = TRAIN.scale.round_to_scale(TRAIN.item_means)
    expected[TARGETS] = 5
    np.testing.assert_array_equal(profiles.data, expected[profiles.indices])
    assert attacker.skip_reason(None, PromoteItem(), TRAIN) is None
    assert attacker.skip_reason(None, DemoteItem(), TRAIN) == f"{attacker.name} can only push items"
