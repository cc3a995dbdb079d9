"""Tests the defences that replace the BPR loss, against torch autograd and in a trial."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, softplus

from recbench import TripleBatch
from recbench_builtin.defences.pamacf import PamaCF
from recbench_builtin.defences.truncated_loss import TruncatedLoss

USERS = np.random.default_rng(0).integers(12, size=50)


def create_batch(progress, scale=0.5, dim=21):
    rng = np.random.default_rng(1)
    users = (rng.normal(size=(12, dim)) * rng.uniform(0.3, 1.5, (12, 1)))[USERS]
    vectors = scale * np.stack([users, *rng.normal(size=(2, len(USERS), dim))])
    return TripleBatch(USERS, *vectors.astype(np.float32), progress)


def get_tensor(batch):
    vectors = np.stack([batch.user_vectors, batch.positive_vectors, batch.negative_vectors])
    return torch.tensor(vectors, dtype=torch.float64, requires_grad=True)


def compute_losses(vectors):
    users, positives, negatives = vectors
    return softplus((users * (negatives - positives)).sum(1))


def assert_gradients_match(defence, batch, vectors, loss):
    np.testing.assert_allclose(
        defence.compute_gradients(batch), torch.autograd.grad(loss, vectors)[0], atol=2e-5
    )


@pytest.mark.parametrize("radius", ["pamacf", "vat"])
@pytest.mark.parametrize(("progress", "adv_weight"), [(0.19, 0), (0.2, 0.7)])
def test_pamacf_gradients_match_autograd(radius, progress, adv_weight):
    batch = create_batch(progress)
    vectors = get_tensor(batch)
    losses = compute_losses(vectors)
    if radius == "vat":
        user_losses = torch.stack([losses[user == USERS].mean() for user in range(12)])
        ratios = user_losses.mean() / user_losses[USERS]
    else:
        ratios = vectors[0].square().sum(1) / vectors[0].square().sum(1).mean()
    directions = normalize(torch.autograd.grad(losses.sum(), vectors, retain_graph=True)[0], dim=2)
    perturbations = (0.6 * 2 * torch.sigmoid(ratios - 1)[:, None] * directions).detach()
    loss = losses.sum() + adv_weight * compute_losses(vectors + perturbations).sum()
    assert_gradients_match(PamaCF(eps=0.6, adv_weight=0.7, start=0.2, radius=radius), batch, vectors, loss)


@pytest.mark.parametrize(
    ("drop", "progress", "kept_count"),
    [(0.2, 0, 50), (0.2, 0.2, 45), (0.2, 0.4, 40), (0.2, 0.9, 40), (0.999, 0.9, 1)],
)
def test_truncated_gradients_match_autograd_on_best_fitted_positives(drop, progress, kept_count):
    batch = create_batch(progress)
    vectors = get_tensor(batch)
    cross_entropies = softplus(-(vectors[0] * vectors[1]).sum(1))
    loss = compute_losses(vectors)[cross_entropies.argsort()[:kept_count]].sum()
    assert_gradients_match(TruncatedLoss(drop=drop, ramp=0.4), batch, vectors, loss)


def test_reweighted_gradients_match_autograd():
    batch = create_batch(0.5)
    vectors = get_tensor(batch)
    losses = compute_losses(vectors)
    loss = torch.exp(-0.3 * losses.detach()) @ losses
    assert_gradients_match(TruncatedLoss(method="reweight", beta=0.3), batch, vectors, loss)


@pytest.mark.parametrize("scale", [0, 1e-20, 100])
@pytest.mark.parametrize(
    "defence", [PamaCF(), PamaCF(radius="vat"), TruncatedLoss(), TruncatedLoss(method="reweight")], ids=repr
)
def test_gradients_are_finite_for_extreme_vectors(defence, scale):
    assert np.isfinite(defence.compute_gradients(create_batch(0.9, scale))).all()


@pytest.mark.slow
def test_defences_change_supported_backbones_and_skip_others(run):
    results = run(
        recommenders=["mf-bpr:dim=8,epochs=20", "amf", "ease"],
        defences=["none", "truncated-loss", "pamacf"],
    )
    is_supported = results.recommender.str.startswith("mf-bpr")
    assert results[is_supported].status.tolist() == ["ok"] * 3
    assert results[is_supported].loss_clean.nunique() == 3
    skipped = results[~is_supported & results.defence.notna()]
    assert skipped.status.tolist() == ["skipped"] * 4
    assert skipped.reason.str.contains("replaces the BPR loss").all()
