import numpy as np
import pytest
import torch

import recbench
from recbench_builtin.numerics.adam import Adam
from recbench_builtin.recommenders.lightgcn import InteractionGraph, LightGCN
from support.recommender_fitting import (
    add_random_weights,
    create_implicit_feedback,
    fit_model,
)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_training_steps_match_autograd_and_torch_adam(is_weighted):
    _, train = create_implicit_feedback(20, 15)
    train = add_random_weights(train) if is_weighted else train
    dense, reference_weights = train.weighted.toarray(), torch.tensor(train.weighted.data)
    weights = train.weights.astype(np.float32) if is_weighted else None
    rng = np.random.default_rng(2)
    table = rng.normal(size=(35, 8)).astype(np.float32)
    triples = np.column_stack([15 + train.users, train.items, rng.integers(15, size=len(train))])
    adjacency = np.block([[np.zeros((15, 15)), dense.T], [dense, np.zeros((20, 20))]])
    normalizer = np.maximum(adjacency.sum(axis=1), 1e-9) ** -0.5
    propagation = torch.tensor(normalizer[:, None] * adjacency * normalizer)
    reference_table = torch.tensor(table, dtype=torch.float64, requires_grad=True)
    reference_adam, adam, graph = (
        torch.optim.Adam([reference_table], 0.05),
        Adam(table),
        InteractionGraph(train, 2),
    )
    for _ in range(5):
        user, positive, negative = (
            (reference_table + propagation @ reference_table + propagation @ propagation @ reference_table)
            / 3
        )[triples.T]
        losses = torch.nn.functional.softplus((user * (negative - positive)).sum(1))
        penalties = 0.1 * reference_table[triples.T].square().sum((0, 2)) / 2
        reference_adam.zero_grad()
        (reference_weights * (losses + penalties)).mean().backward()
        reference_adam.step()
        gradient, actual_loss = graph.compute_bpr_gradient(table, triples.astype(np.uint32), 0.1, weights)
        np.testing.assert_allclose(gradient, reference_table.grad, atol=1e-5)
        assert actual_loss == pytest.approx(losses.mean().item(), abs=1e-5)
        adam.step(gradient, 0.05)
    np.testing.assert_allclose(table, reference_table.detach(), atol=1e-3)


def test_fit_raises_on_divergence():
    with pytest.raises(recbench.InputError, match=r"lightgcn diverged.*lr=1e\+30"):
        fit_model(LightGCN(lr=1e30), create_implicit_feedback(20, 15)[1])
