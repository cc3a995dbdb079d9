from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit

from recbench import InputError, Interactions
from recbench_builtin.numerics.bpr_kernels import add_bpr_gradient, compute_negative_sigmoid, perturb_rows
from recbench_builtin.numerics.bpr_sampling import TripleSampler
from recbench_builtin.numerics.bpr_trainer import BprConfig, BprTrainer
from support.recommender_fitting import add_random_weights

TRAIN = Interactions.from_matrix((np.random.default_rng(0).random((12, 15)) < 0.35).astype(float))
TRIPLES = TripleSampler(TRAIN).draw(np.uint64(1))
SGD_CONFIG = BprConfig(epochs=1, lr=0.05, reg=0.0, optimizer="sgd", batch_size=1, schedule="constant")


def create_initial_table(dim=20):
    return np.random.default_rng(1).normal(0, 0.4, (TRAIN.n_items + TRAIN.n_users, dim)).astype(np.float32)


def compute_bpr_loss(table, triples, weights=1):
    users, positives, negatives = torch.as_tensor(table)[triples.T.astype(np.int64),]
    return (weights * torch.nn.functional.softplus(-(users * (positives - negatives)).sum(1))).sum()


def train_with_autograd(table, train, epochs, rates, config):
    """Return the table after `epochs`, which holds each epoch's triples, and each epoch's mean loss."""
    table = torch.tensor(table, dtype=torch.float64, requires_grad=True)
    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD([table])
    else:
        optimizer = torch.optim.Adagrad([table], initial_accumulator_value=0.1, eps=0)
    losses = []
    for triples, rate in zip(epochs, rates, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        batch_size, total_loss = min(config.batch_size, len(triples)), 0.0
        batches = triples[: len(triples) // batch_size * batch_size].reshape(-1, batch_size, 3)
        for batch in batches:
            weights = torch.tensor(train.weighted.toarray()[batch[:, 0] - train.n_items, batch[:, 1]])
            clean_loss = compute_bpr_loss(table, batch, weights)
            (gradient,) = torch.autograd.grad(clean_loss, table, retain_graph=True)
            perturbation = config.eps * torch.nn.functional.normalize(gradient, dim=1, eps=1e-6)
            penalty = config.reg * weights @ table[batch.astype(np.int64),].square().sum((1, 2))
            unweighted_loss = compute_bpr_loss(table, batch).item()
            optimizer.zero_grad()
            (
                clean_loss
                + config.adv_weight * compute_bpr_loss(table + perturbation, batch, weights)
                + penalty
            ).backward()
            optimizer.step()
            total_loss += unweighted_loss
        losses.append(total_loss / (len(batches) * batch_size))
    return table.detach().numpy(), losses


@pytest.mark.slow
@pytest.mark.parametrize("adv_weight", [0.0, 0.7])
def test_grouped_sgd_steps_equal_single_steps(adv_weight):
    # With over 4096 rows, most groups are full, some end at a repeated row, and some rows share a tag slot.
    rng = np.random.default_rng(0)
    train = Interactions.from_matrix((rng.random((5000, 600)) < 0.001).astype(float))
    triples = TripleSampler(train).draw(np.uint64(1))
    initial_table = rng.normal(0, 0.4, (5600, 20)).astype(np.float32)
    config = replace(SGD_CONFIG, reg=0.02, eps=0.5, adv_weight=adv_weight)
    grouped, single = (BprTrainer(initial_table, train, config) for _ in range(2))
    margins = grouped.train_batches(triples, 0.05)
    expected_margins = [single.train_batches(triple[None], 0.05)[0] for triple in triples]
    np.testing.assert_array_equal(margins, expected_margins)
    np.testing.assert_array_equal(grouped.table, single.table)


def train_one_epoch(config):
    trainer = BprTrainer(create_initial_table(), TRAIN, config)
    trainer.train_batches(TRIPLES, config.lr)
    return trainer.table


def compute_perturbation(table, triples, eps):
    gradient, perturbation = np.zeros_like(table), np.zeros_like(table)
    add_bpr_gradient(table, triples, np.float32(1), np.empty(len(triples), np.float32), gradient)
    perturb_rows(perturbation, gradient, np.float32(eps))
    return perturbation


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
# With 27 rows, every batch of 16 repeats some; it also leaves an incomplete batch. 512 exceeds the data.
@pytest.mark.parametrize("batch_size", [1, 16, 512])
@pytest.mark.parametrize("adv_weight", [0.0, 0.7])
@pytest.mark.parametrize(
    ("train", "dim", "schedule", "rates"),
    [
        (TRAIN, 20, "constant", [0.06] * 3),
        (TRAIN, 64, "linear", [0.06, 0.04, 0.02]),
        (add_random_weights(TRAIN), 64, "linear", [0.06, 0.04, 0.02]),
    ],
)
def test_training_matches_autograd(optimizer, batch_size, adv_weight, train, dim, schedule, rates):
    config = BprConfig(
        epochs=3,
        lr=0.06,
        reg=0.02,
        optimizer=optimizer,
        batch_size=batch_size,
        schedule=schedule,
        eps=0.5,
        adv_weight=adv_weight,
    )
    trainer = BprTrainer(create_initial_table(dim), train, config)
    losses = list(trainer.train_epochs(np.random.default_rng(2)))
    seeds = np.random.default_rng(2).integers(2**64, size=3, dtype=np.uint64)
    epochs = [TripleSampler(TRAIN).draw(seed) for seed in seeds]
    expected, expected_losses = train_with_autograd(create_initial_table(dim), train, epochs, rates, config)
    assert np.abs(expected - create_initial_table(dim)).max() > 0.05
    np.testing.assert_allclose(trainer.table, expected, atol=2e-5)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)


def test_sigmoid_approximation_is_accurate():
    margins = np.append(np.linspace(-40, 40, 4001), [-1e30, 1e30]).astype(np.float32)
    np.testing.assert_allclose(
        [compute_negative_sigmoid(margin) for margin in margins], expit(-margins), rtol=0, atol=2e-6
    )


@pytest.mark.parametrize("batch_size", [1, 16])
def test_zero_eps_only_scales_the_loss(batch_size):
    plain_config = replace(SGD_CONFIG, batch_size=batch_size)
    zero_eps_config = replace(plain_config, eps=0.0, adv_weight=2.0)
    np.testing.assert_allclose(
        train_one_epoch(zero_eps_config),
        train_one_epoch(replace(plain_config, lr=3 * plain_config.lr)),
        atol=1e-5,
    )


def test_perturbation_has_norm_eps_on_batch_rows_only():
    batch = TRIPLES[:6]
    is_in_batch = np.isin(np.arange(len(create_initial_table())), batch)
    np.testing.assert_allclose(
        np.linalg.norm(compute_perturbation(create_initial_table(), batch, 0.5), axis=1),
        0.5 * is_in_batch,
        rtol=1e-5,
    )


def test_perturbation_is_invariant_to_duplicated_batch():
    doubled = np.tile(TRIPLES, (2, 1))
    np.testing.assert_allclose(
        compute_perturbation(create_initial_table(), doubled, 0.5),
        compute_perturbation(create_initial_table(), TRIPLES, 0.5),
        atol=1e-6,
    )


def test_small_perturbation_increases_loss():
    assert compute_bpr_loss(
        create_initial_table() + compute_perturbation(create_initial_table(), TRIPLES, 0.01), TRIPLES
    ) > compute_bpr_loss(create_initial_table(), TRIPLES)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_zero_gradient_gives_zero_perturbation(batch_size):
    trainer = BprTrainer(
        0 * create_initial_table(), TRAIN, replace(SGD_CONFIG, batch_size=batch_size, eps=0.5, adv_weight=1.0)
    )
    trainer.train_batches(TRIPLES, 0.05)
    assert not trainer.table.any()


def test_final_epochs_repeat_last_learning_rates():
    config = replace(SGD_CONFIG, epochs=10, lr=1.0, schedule="linear")
    assert [config.get_final_epochs(3).get_lr(epoch) for epoch in range(3)] == pytest.approx([0.3, 0.2, 0.1])
    assert config.get_final_epochs(20) == replace(config, epochs=20)


def test_trainer_raises_on_wrong_row_count():
    with pytest.raises(InputError, match="one row for each"):
        BprTrainer(create_initial_table()[:-1], TRAIN, SGD_CONFIG)
