import numpy as np
import pytest
import torch

import recbench
from recbench_builtin.recommenders.mult_vae import MultVAE
from support.devices import DEVICES
from support.recommender_fitting import (
    create_implicit_feedback,
    fit_and_score,
    fit_model,
)


def test_loss_matches_weighted_elbo():
    dense, train = create_implicit_feedback(12, 10)
    model = MultVAE(hidden=5, latent=3, epochs=2)
    fit_and_score(model, train)
    w1, b1, w2, b2, w3, b3, w4, b4 = model._autoencoder.parameters
    x, noise = torch.tensor(dense, dtype=torch.float32), torch.linspace(-1, 1, 36).reshape(12, 3)
    encoding = (x @ w1 + b1).tanh() @ w2 + b2
    posterior = torch.distributions.Normal(encoding[:, :3], (encoding[:, 3:] / 2).exp())
    logits = ((posterior.mean + noise * posterior.stddev) @ w3 + b3).tanh() @ w4 + b4
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1)
    expected = torch.nn.functional.cross_entropy(logits, x) + 0.3 * divergence.mean()
    assert model._autoencoder.compute_loss(x, x, noise, 0.3).item() == pytest.approx(
        expected.item(), rel=1e-5
    )


@pytest.mark.parametrize("device", DEVICES[1:])
def test_gpu_training_matches_cpu(device):
    _, train = create_implicit_feedback(40, 30)
    cpu_scores, gpu_scores = (
        fit_and_score(MultVAE(epochs=3), train, device_name) for device_name in ("cpu", device)
    )
    np.testing.assert_allclose(cpu_scores, gpu_scores, atol=0.02)


def test_fit_raises_on_divergence():
    with pytest.raises(recbench.InputError, match=r"mult-vae diverged.*lr=1e\+30"):
        fit_model(MultVAE(hidden=5, latent=3, lr=1e30), create_implicit_feedback(12, 10)[1])
