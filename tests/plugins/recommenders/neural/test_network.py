"""Compares scores, gradients and training steps with reference implementations that use dense autograd."""

import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import recbench
from recbench_builtin.recommenders.neural.convolution import ConvolutionInteraction
from recbench_builtin.recommenders.neural.interaction import (
    GMFInteraction,
    InteractionFunction,
    MLPInteraction,
    NeuMFInteraction,
)
from recbench_builtin.recommenders.neural.network import RankingNetwork
from recbench_builtin.recommenders.neural.representation import UserRepresentation
from recbench_builtin.recommenders.neural.training import (
    NetworkOptimizer,
    NetworkTrainer,
    NetworkTrainingConfig,
    _group_into_user_runs,
)
from support.devices import DEVICES

DIM, N_USERS, N_ITEMS = 8, 6, 9
IS_RATED = np.random.default_rng(3).random((N_USERS, N_ITEMS)) < 0.4
IS_RATED[4], IS_RATED[5] = False, np.arange(N_ITEMS) == 0
TRAIN = recbench.Interactions.from_matrix(sp.csr_array(IS_RATED.astype(float)))
USER_ONLY = UserRepresentation()
HISTORY_ONLY = UserRepresentation(False, True, 0.5)
USER_AND_HISTORY = UserRepresentation(True, True, 0.3)


def apply_reference_mlp(weights, hidden):
    for layer in range(sum(name.startswith("layer") for name in weights)):
        hidden = torch.relu(hidden @ weights[f"layer {layer}"] + weights[f"bias {layer}"])
    return hidden @ weights["output"]


def apply_reference_neumf(weights, p, q):
    hidden = torch.cat([p[DIM:], q[DIM:]])
    return weights["output product"] @ (p * q)[:DIM] + apply_reference_mlp(weights, hidden)


def apply_reference_convolutions(weights, p, q):
    feature_maps = torch.outer(p, q)[None]
    for layer in (weights["first layer"], *weights["later layers"]):
        filters = layer[:-1].reshape(2, 2, -1, layer.shape[1]).permute(3, 2, 0, 1)
        feature_maps = torch.nn.functional.conv2d(feature_maps, filters, layer[-1], stride=2).relu()
    return feature_maps.flatten() @ weights["output"]


REFERENCE_FUNCTIONS = {
    InteractionFunction(DIM): lambda w, p, q: p @ q,
    GMFInteraction(DIM): lambda w, p, q: w["output product"] @ (p * q),
    MLPInteraction(DIM, 2): lambda w, p, q: apply_reference_mlp(w, torch.cat([p, q])),
    MLPInteraction(DIM, 2, on_product=True): lambda w, p, q: apply_reference_mlp(w, p * q),
    NeuMFInteraction(DIM, 1): apply_reference_neumf,
    NeuMFInteraction(DIM, 3): apply_reference_neumf,
    ConvolutionInteraction(DIM, 4, "random"): apply_reference_convolutions,
}


def create_network(representation, interaction, device="cpu", train=TRAIN):
    rng = np.random.default_rng(0)
    row_count = max(part.stop for part in representation.get_layout(train).values())
    weights = {
        name: rng.normal(0.1, 0.5, values.shape)
        for name, values in interaction.initialize_weights(rng).items()
    }
    table = rng.normal(0, 0.7, (row_count, interaction.width)).astype(np.float32)
    return RankingNetwork(representation, interaction, train, table, weights, device)


def create_leaf_tensors(model):
    weights = {name: torch.tensor(values).float().requires_grad_() for name, values in model.weights.items()}
    return torch.tensor(model.table, requires_grad=True), weights


def compute_reference_score(model, table, weights, user, item, excluded_item):
    representation, layout = model.representation, model.representation.get_layout(TRAIN)
    p = table[layout["users"]][user] if representation.has_user_embedding else 0
    if representation.has_history:
        history_items = [other for other in np.flatnonzero(IS_RATED[user]) if other != excluded_item]
        p = (
            p
            + table[layout["history"]][history_items].sum(dim=0)
            / max(IS_RATED[user].sum(), 1) ** representation.alpha
        )
    return REFERENCE_FUNCTIONS[model.interaction](weights, p, table[item])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "representation", [USER_ONLY, HISTORY_ONLY, USER_AND_HISTORY], ids=["user", "history", "both"]
)
@pytest.mark.parametrize("interaction", REFERENCE_FUNCTIONS, ids=repr)
def test_scores_and_gradients_match_reference(representation, interaction, device):
    model = create_network(representation, interaction, device)
    table, weights = create_leaf_tensors(model)
    users, items = np.divmod(np.random.default_rng(1).permutation(N_USERS * N_ITEMS), N_ITEMS)
    expected = torch.stack(
        [compute_reference_score(model, table, weights, u, i, i) for u, i in zip(users, items, strict=True)]
    )
    assert expected.std() > 0.01
    np.testing.assert_allclose(model.compute_pair_scores(users, items), expected.detach(), atol=1e-4)
    np.testing.assert_allclose(
        model.compute_scores(np.arange(N_USERS))[users, items], expected.detach(), atol=1e-4
    )

    pair_weights = np.linspace(-1, 1, len(users))
    expected.backward(torch.tensor(pair_weights))
    np.testing.assert_allclose(
        model.compute_table_gradient(users, items, pair_weights), table.grad, atol=1e-3
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "representation", [USER_ONLY, HISTORY_ONLY, USER_AND_HISTORY], ids=["user", "history", "both"]
)
@pytest.mark.parametrize("options", [{}, {"eps": 0.3, "adv_weight": 0.7}, {"keep_positive": True}], ids=str)
def test_optimizer_matches_torch_adagrad_on_full_objective(representation, options, device):
    assert_optimizer_matches_torch_adagrad(representation, MLPInteraction(DIM, 2), options, device)


@pytest.mark.parametrize("options", [{}, {"eps": 0.3, "adv_weight": 0.7}], ids=str)
@pytest.mark.parametrize(
    "interaction",
    [NeuMFInteraction(DIM, 1), NeuMFInteraction(DIM, 3), ConvolutionInteraction(DIM, 4, "random")],
    ids=repr,
)
def test_closed_form_optimizer_matches_torch_adagrad_on_full_objective(interaction, options):
    assert_optimizer_matches_torch_adagrad(USER_ONLY, interaction, options, "cpu")


def assert_optimizer_matches_torch_adagrad(representation, interaction, options, device):
    config = NetworkTrainingConfig(
        lr=0.05, reg=0.02, batch_size=7, network_lr=0.03, network_reg=0.1, output_reg=0.4, **options
    )
    model, rng = create_network(representation, interaction, device), np.random.default_rng(2)
    pairs = rng.permutation(np.argwhere(IS_RATED))[:14]
    triples = np.array([(user, item, rng.choice(np.flatnonzero(~IS_RATED[user]))) for user, item in pairs])
    table, weights = create_leaf_tensors(model)
    groups = [{"params": [table], "lr": config.lr}, {"params": weights.values(), "lr": config.network_lr}]
    adagrad = torch.optim.Adagrad(groups, initial_accumulator_value=0.1, eps=0)
    layout = representation.get_layout(TRAIN)

    def compute_bpr_loss(rows, batch):
        return sum(
            torch.nn.functional.softplus(
                compute_reference_score(model, rows, weights, u, j, -1 if config.keep_positive else i)
                - compute_reference_score(model, rows, weights, u, i, i)
            )
            for u, i, j in batch
        )

    expected_losses = []
    for batch in triples.reshape(2, 7, 3):
        expected_losses.append(compute_bpr_loss(table, batch).item() / len(batch))
        users, positives, negatives = batch.T
        penalised_rows = [table[positives], table[negatives]]
        penalised_rows += [
            table[layout[name]][indices]
            for name, indices in (("users", users), ("history", positives))
            if name in layout
        ]
        loss = compute_bpr_loss(table, batch) + config.reg * torch.cat(penalised_rows).square().sum()
        loss += sum(
            (0.4 if name.startswith("output") else 0.1) * w.square().sum() for name, w in weights.items()
        )
        (gradient,) = torch.autograd.grad(compute_bpr_loss(table, batch), table)
        perturbation = config.eps * gradient / gradient.norm(dim=1, keepdim=True).clamp(min=1e-6)
        adagrad.zero_grad()
        (loss + config.adv_weight * compute_bpr_loss(table + perturbation, batch)).backward()
        adagrad.step()

    optimizer = NetworkOptimizer(model, config)
    assert optimizer.train_batches(triples) == pytest.approx(np.mean(expected_losses), rel=1e-4)
    trained = optimizer.export_network()
    assert np.abs(trained.table - model.table).max() > 0.01
    np.testing.assert_allclose(trained.table, table.detach(), atol=1e-4)
    for name, values in weights.items():
        np.testing.assert_allclose(trained.weights[name], values.detach(), atol=1e-4)


def test_only_warm_up_epoch_ignores_penalties():
    def train_two_epochs(reg):
        config = NetworkTrainingConfig(lr=0.05, reg=reg, batch_size=4, warm_up=True)
        trainer = NetworkTrainer(create_network(USER_ONLY, InteractionFunction(DIM)), config)
        return [trainer.network.table for _ in islice(trainer.train_epochs(np.random.default_rng(0)), 2)]

    unpenalised, penalised = train_two_epochs(0), train_two_epochs(5)
    np.testing.assert_array_equal(unpenalised[0], penalised[0])
    assert np.linalg.norm(penalised[1]) < 0.95 * np.linalg.norm(unpenalised[1])


def test_user_runs_keep_all_triples_and_are_shuffled():
    rng = np.random.default_rng(0)
    triples = np.column_stack([rng.integers(50, size=8000), np.arange(8000), np.arange(8000)])
    runs = _group_into_user_runs(triples, 16)
    np.testing.assert_array_equal(runs[np.argsort(runs[:, 1])], triples)
    assert 8000 / 17 < np.count_nonzero(np.diff(runs[:, 0])) < 8000 / 14
    assert abs(np.corrcoef(runs[:, 1], np.arange(8000))[0, 1]) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "interaction", [MLPInteraction(DIM, 2), ConvolutionInteraction(4, 2, "dot")], ids=repr
)
def test_ranking_memory_does_not_grow_with_users_times_items(interaction, monkeypatch):
    monkeypatch.setattr("recbench.contracts.victim._SCORES_PER_BLOCK", 2**15)
    monkeypatch.setattr("recbench.contracts.victim._MAX_CACHED_SCORES", 2**15)
    pair_counts = []

    class CountingInteraction(type(interaction)):
        def __call__(self, weights, p, q, pairs):
            pair_counts.append(len(p) * len(q))
            return super().__call__(weights, p, q, pairs)

    class Model(recbench.Recommender):
        name = "model"

        def scores(self, users):
            return self.network.compute_scores(users)

    def measure_peak_memory(users):
        split = recbench.load_split(f"synthetic:users={users},items=2000,ratings={20 * users}")
        model = Model()
        model.network = replace(
            create_network(USER_ONLY, interaction, train=split.train),
            interaction=CountingInteraction(**vars(interaction)),
        )
        recbench.Victim(model, split).scores(np.arange(2))
        tracemalloc.start()
        recbench.Victim(model, split).accuracy()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(1600) < 1.3 * measure_peak_memory(200)
    # tracemalloc does not see torch's memory, which is proportional to the pairs per call.
    assert max(pair_counts) < 40_000
