"""The DCGAN's architecture, training and sampling."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn.functional import binary_cross_entropy

import recbench
import support
from recbench_builtin.attackers.generative import dcgan, dcgan_networks
from recbench_builtin.attackers.generative.dcgan import DCGAN, DCGANTrainer
from recbench_builtin.attackers.generative.dcgan_networks import (
    DiscriminatorNetwork,
    GeneratorNetwork,
    compute_image_shape,
)
from support.devices import needs_gpu

TRAIN = support.create_interactions([[5, None, 1, None, 3, None, None]] * 3 + [[None] * 7])


@pytest.fixture
def narrow_networks(monkeypatch):
    """Reduce the channel counts, so that training is fast."""
    monkeypatch.setattr(dcgan_networks, "_CHANNEL_COUNTS", (1, 8, 8, 8, 8))


def fit_dcgan(epochs, seed="", device="cpu"):
    context = recbench.Context(TRAIN, seed, device=device)
    return DCGAN.fit(TRAIN, epochs, context), context.curves


def sample_levels(model, count=70):
    return model.sample_profiles(count, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("n_items", "shape"), [(1682, (29, 58)), (3706, (34, 109)), (1, (1, 1)), (3, (1, 3)), (1009, (31, 33))]
)
def test_image_shape_matches_paper_and_pads_primes(n_items, shape):
    assert compute_image_shape(n_items) == shape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_items", "bottleneck_pixels"), [(1682, 2 * 4), (3706, 3 * 7), (1009, 2 * 3), (1, 1)]
)
def test_network_layers_match_paper(n_items, bottleneck_pixels):
    with torch.device("meta"):
        generator, discriminator = GeneratorNetwork(n_items), DiscriminatorNetwork(n_items)
        profiles = generator(torch.zeros(2, 100))
        assert (profiles.shape, discriminator(profiles).shape) == ((2, n_items), (2,))
    kernels = [(64, 1, 5, 5), (128, 64, 5, 5), (256, 128, 5, 5), (512, 256, 5, 5)]
    shapes = [
        [weight.shape for weight in network.parameters() if weight.ndim > 1]
        for network in (generator, discriminator)
    ]
    assert shapes == [
        [(512 * bottleneck_pixels, 100), *kernels[::-1]],
        [*kernels, (1, 512 * bottleneck_pixels)],
    ]


@pytest.mark.slow
def test_train_batch_matches_reference_training_loop(narrow_networks):
    rng = np.random.default_rng(0)
    trainer = DCGANTrainer(300, rng, "cpu")
    trained_networks = trainer.generator.double(), trainer.discriminator.double()
    generator, discriminator = reference_networks = [
        copy.deepcopy(network).to(memory_format=torch.contiguous_format) for network in trained_networks
    ]
    optimizers = [
        torch.optim.Adam(network.parameters(), 0.0002, (0.5, 0.999)) for network in reference_networks
    ]

    def compute_loss(profiles, label):
        return binary_cross_entropy(discriminator(profiles).sigmoid(), torch.full((16,), label).double())

    def apply_update(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    for _ in range(3):
        real, noise = torch.tensor(rng.uniform(-1, 1, (16, 300))), torch.tensor(rng.normal(size=(16, 100)))
        expected = [
            apply_update(optimizers[1], compute_loss(real, 1) + compute_loss(generator(noise), 0)),
            apply_update(optimizers[0], compute_loss(generator(noise), 1)),
        ]
        np.testing.assert_allclose(trainer.train_batch(real, noise), expected, rtol=1e-6)
    for actual, reference in zip(trained_networks, reference_networks, strict=True):
        torch.testing.assert_close(list(actual.parameters()), list(reference.parameters()))


@pytest.mark.slow
def test_fit_learns_sparsity_and_logs_every_epoch(monkeypatch):
    monkeypatch.setattr(dcgan_networks, "_CHANNEL_COUNTS", (1, 32, 32, 32, 32))
    monkeypatch.setattr(dcgan, "_LEARNING_RATE", 1e-3)
    rng = np.random.default_rng(0)
    ratings = (rng.random((640, 64)) < 0.1) * rng.integers(3, 6, (640, 64))
    train = recbench.Interactions.from_matrix(sp.csr_array(ratings))
    divergences = []
    for seed in "abc":  # a GAN this small often diverges
        context = recbench.Context(train, seed)
        DCGAN.fit(train, 12, context)
        divergences.append([point["js_divergence"] for point in context.curves])
    assert [point["step"] for point in context.curves] == list(range(1, 13))
    assert context.curves[0].keys() == {"step", "discriminator_loss", "generator_loss", "js_divergence"}
    assert min(curve[0] for curve in divergences) > 0.8
    assert min(curve[-1] for curve in divergences) < 0.3


@pytest.mark.slow
def test_fit_depends_only_on_context_seed(narrow_networks):
    rng_state = torch.get_rng_state()
    first, repeated, other_seed = (sample_levels(fit_dcgan(2, seed)[0]) for seed in "aab")
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other_seed)
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.slow
def test_dcgan_pickles_without_torch_and_samples_users_independently():
    pickled_model = pickle.dumps(fit_dcgan(1)[0])
    assert b"torch" not in pickled_model
    batch_sample, single_sample = (sample_levels(pickle.loads(pickled_model), count) for count in (70, 1))
    assert batch_sample.shape == (70, 7)
    assert 0 <= batch_sample.min() < batch_sample.max() <= 5
    np.testing.assert_allclose(single_sample[0], batch_sample[0], atol=1e-5)


@needs_gpu
def test_fit_on_cuda_is_deterministic_and_matches_cpu_in_first_epoch():
    rng_state = torch.cuda.get_rng_state()
    (first, curves), (repeated, _) = fit_dcgan(3, device="cuda"), fit_dcgan(3, device="cuda")
    np.testing.assert_array_equal(sample_levels(first), sample_levels(repeated))
    assert torch.equal(rng_state, torch.cuda.get_rng_state())
    assert curves[0] == pytest.approx(fit_dcgan(1)[1][0], rel=0.02)
