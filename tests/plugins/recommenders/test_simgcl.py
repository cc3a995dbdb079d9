import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn import functional

import recbench
from recbench import Interactions
from recbench_builtin.numerics import noisy_propagation
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.graph_kernels import add_noise
from recbench_builtin.recommenders.simgcl import SimGCL, XSimGCL
from support.recommender_fitting import (
    add_random_weights,
    create_implicit_feedback,
    fit_and_score,
    fit_model,
    refit_copy,
    score_all_users,
)

N_USERS, N_ITEMS = 20, 15
MODELS = [SimGCL, XSimGCL]


@pytest.fixture
def noise_directions(monkeypatch):
    """Record the non-negative unit vectors of each `add_noise` call, whatever its table and `eps`."""
    directions = []

    def record_and_add_noise(table, eps, seed):
        ones = np.ones_like(table)
        add_noise(ones, np.float32(1), seed)
        directions.append(torch.tensor(ones - 1, dtype=torch.float64))
        add_noise(table, eps, seed)

    monkeypatch.setattr(noisy_propagation, "add_noise", record_and_add_noise)
    return directions


def compute_reference_layers(model, dense, table, directions=None):
    """Return `table` and each layer's output. A noisy pass consumes one of `directions` per layer."""
    adjacency = np.block([[np.zeros((N_ITEMS, N_ITEMS)), dense.T], [dense, np.zeros((N_USERS, N_USERS))]])
    normalizer = np.maximum(adjacency.sum(axis=1), 1e-9) ** -0.5
    propagation, layers = torch.tensor(normalizer[:, None] * adjacency * normalizer), [table]
    for _ in range(model.layers):
        output = propagation @ layers[-1]
        layers.append(
            output if directions is None else output + model.eps * output.sign() * directions.pop(0)
        )
    return torch.stack(layers)


def compute_reference_loss(model, dense, table, triples, directions):
    """Return the papers' loss, with the contrastive term averaged over the groups, and the weight decay."""
    layers = compute_reference_layers(model, dense, table, directions)
    first_view = layers[1:].mean(0)
    if isinstance(model, XSimGCL):
        output, second_view = first_view, layers[model.contrast_layer]
    else:
        second_view = compute_reference_layers(model, dense, table, directions)[1:].mean(0)
        output = compute_reference_layers(model, dense, table)[1:].mean(0)
    user, positive, negative = output[triples.T]
    loss = functional.softplus((user * (negative - positive)).sum(1)).mean()
    groups = triples.split(model.group_size)[: model.groups]
    for group in groups:
        for rows in (group[:, 0].unique(), group[:, 1].unique()):
            cosines = functional.cosine_similarity(first_view[rows, None], second_view[None, rows], dim=2)
            info_nce = functional.cross_entropy(cosines / model.temperature, torch.arange(len(rows)))
            loss = loss + model.contrast_weight * info_nce * len(group) / sum(map(len, groups))
    return loss, model.reg * table[triples].square().sum() / 2 / len(triples)


@pytest.mark.parametrize(
    "model",
    [
        XSimGCL(layers=2, contrast_weight=0.2, eps=0.2, temperature=0.15, groups=1, group_size=2048),
        XSimGCL(layers=3, contrast_layer=2, group_size=16, groups=2, reg=0.1),
        XSimGCL(layers=3, contrast_layer=3, group_size=32, groups=100),
        XSimGCL(layers=1, contrast_layer=0),
        XSimGCL(temperature=0.02, contrast_weight=0.01),
        SimGCL(layers=2, contrast_weight=0.5, eps=0.1, temperature=0.2, groups=1, group_size=2048),
        SimGCL(layers=3, group_size=32, groups=100, reg=0.1),
        SimGCL(layers=1, eps=0),
    ],
    ids=lambda model: model.name,
)
def test_loss_and_gradient_match_autograd(model, noise_directions):
    dense, train = create_implicit_feedback(N_USERS, N_ITEMS)
    rng = np.random.default_rng(2)
    table = rng.normal(size=(N_ITEMS + N_USERS, 8)).astype(np.float32)
    reference_table = torch.tensor(table, dtype=torch.float64, requires_grad=True)
    triples = TripleSampler(train).draw(np.uint64(1))

    gradient, loss = model._create_objective(train, rng).compute_gradient(table, triples, None, None)

    expected_loss, penalty = compute_reference_loss(
        model, dense, reference_table, torch.tensor(triples.astype(np.int64)), noise_directions
    )
    (expected_loss + penalty).backward()
    assert not noise_directions
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, reference_table.grad, atol=2e-6, rtol=1e-4)
    np.testing.assert_array_equal(table, reference_table.detach())


@pytest.mark.parametrize("model_class", MODELS)
def test_weighted_gradient_matches_autograd_on_repeated_triples(model_class, noise_directions):
    model = model_class(group_size=16, groups=3, reg=0.1)
    train = add_random_weights(create_implicit_feedback(N_USERS, N_ITEMS)[1])
    rng = np.random.default_rng(2)
    table = rng.normal(size=(N_ITEMS + N_USERS, 8)).astype(np.float32)
    reference_table = torch.tensor(table, dtype=torch.float64, requires_grad=True)
    triples, repeat_counts = TripleSampler(train).draw(np.uint64(1))[:54], np.tile([0, 2, 0, 3, 1, 0], 9)

    objective = model._create_objective(train, rng)
    gradient, _ = objective.compute_gradient(table, triples, repeat_counts.astype(np.float32), None)

    repeated_triples = torch.tensor(np.repeat(triples, repeat_counts, axis=0).astype(np.int64))
    edges = train.weighted.toarray()
    sum(compute_reference_loss(model, edges, reference_table, repeated_triples, noise_directions)).backward()
    np.testing.assert_allclose(gradient, reference_table.grad, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("model_class", MODELS)
@pytest.mark.parametrize(
    ("schedule", "scale_lr", "rates"), [("constant", False, [0.03] * 3), ("linear", True, [0.03, 0.02, 0.01])]
)
def test_fit_matches_torch_adam_and_scores_without_noise(
    model_class, schedule, scale_lr, rates, noise_directions, monkeypatch
):
    dense, train = create_implicit_feedback(N_USERS, N_ITEMS)
    model = model_class(
        dim=8, epochs=3, batches=2, lr=0.03, init_scale=0.3, schedule=schedule, scale_lr=scale_lr
    )
    steps, compute_gradient = [], model._compute_gradient

    def record_step(encoder, table, triples, weights, custom_loss):
        steps.append((table.astype(float), torch.tensor(triples.astype(np.int64))))
        return compute_gradient(encoder, table, triples, weights, custom_loss)

    monkeypatch.setattr(model, "_compute_gradient", record_step)
    scores = fit_and_score(model, train)

    assert len({directions.sum().item() for directions in noise_directions}) == len(noise_directions)
    table = torch.tensor(steps[0][0], requires_grad=True)
    degrees = np.concatenate([dense.sum(0), dense.sum(1)])
    optimizer = torch.optim.Adam([table])
    for (_, triples), rate in zip(steps, np.repeat(rates, 2), strict=True):
        optimizer.param_groups[0]["lr"] = rate * (degrees[degrees > 0].mean() ** 0.5 if scale_lr else 1)
        optimizer.zero_grad()
        sum(compute_reference_loss(model, dense, table, triples, noise_directions)).backward()
        optimizer.step()
    output = compute_reference_layers(model, dense, table.detach())[1:].mean(0)
    np.testing.assert_allclose(scores, output[N_ITEMS:] @ output[:N_ITEMS].T, atol=1e-4)


@pytest.mark.parametrize("model_class", MODELS)
def test_refit_continues_from_fitted_state_with_new_users(model_class):
    dense, train = create_implicit_feedback(N_USERS, N_ITEMS)
    model = fit_model(model_class(dim=8), train)
    scores = score_all_users(model, train)
    extended = Interactions.from_matrix(sp.csr_array(np.vstack([dense, dense[:1]])))

    refitted_scores = score_all_users(refit_copy(model, extended), extended)

    assert np.corrcoef(refitted_scores[:N_USERS].ravel(), scores.ravel())[0, 1] > 0.95
    assert refitted_scores[-1, dense[0] > 0].mean() > refitted_scores[-1, dense[0] == 0].mean()
    np.testing.assert_array_equal(score_all_users(model, train), scores)


@pytest.mark.parametrize("model_class", MODELS)
def test_fit_raises_on_divergence(model_class):
    with pytest.raises(recbench.InputError, match=r"simgcl diverged.*lr=1e\+30"):
        fit_model(model_class(lr=1e30), create_implicit_feedback(N_USERS, N_ITEMS)[1])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"layers": 2, "contrast_layer": 3}, "contrast_layer=3 must be at most layers=2"),
        ({"layers": 0}, "layers=0"),
        ({"temperature": 0.001}, "temperature=0.001"),
        ({"group_size": 1}, "group_size=1"),
        ({"epochs": 0}, "epochs=0"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(recbench.InputError, match=message):
        XSimGCL(**parameters)


@pytest.mark.slow
def test_defaults_beat_popularity_on_lastfm(real_data):
    table = recbench.evaluate(real_data / "lastfm-seq", ["popularity", "simgcl", "xsimgcl"], k=100)
    popularity_ndcg, *model_ndcgs = table["ndcg@100"]
    assert min(model_ndcgs) > 1.5 * popularity_ndcg
