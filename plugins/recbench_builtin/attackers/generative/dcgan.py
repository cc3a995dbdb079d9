"""The DCGAN of Christakopoulou and Banerjee, which generates a user's profile as an image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recbench import Array, Context, Interactions
from recbench.metrics import compute_js_divergence
from recbench_builtin.attackers.generative.dcgan_networks import (
    NOISE_DIM,
    DiscriminatorNetwork,
    GeneratorNetwork,
)
from recbench_builtin.attackers.generative.quantizer import RatingQuantizer
from recbench_builtin.attackers.surrogate.training import take_optimizer_step
from recbench_builtin.numerics.devices import require_device

_BATCH_SIZE = 64
_LEARNING_RATE = 2e-4
_MONITOR_SAMPLE_SIZE = 700  # the number of generated users whose divergence is logged


@dataclass(frozen=True, eq=False)
class DCGAN:
    """A trained generator network. It samples on the CPU, regardless of the training device."""

    state_dict: dict[str, Array]
    n_items: int
    level_count: int

    @classmethod
    def fit(cls, train: Interactions, epochs: int, context: Context) -> Self:
        """Train on `context.device`, and log both losses and the JS divergence after every epoch."""
        require_device(context.device)
        rng, device, matrix = context.rng, context.device, train.matrix
        quantizer = RatingQuantizer.from_interactions(train)
        trainer = DCGANTrainer(train.n_items, rng, device)
        users = np.flatnonzero(train.user_counts)
        batch_count = math.ceil(len(users) / _BATCH_SIZE)
        monitor_noise = _sample_noise(_MONITOR_SAMPLE_SIZE, rng)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            for epoch in range(1, epochs + 1):
                losses = []
                # The last batch wraps around, since batch normalisation needs full batches.
                for batch in np.resize(rng.permutation(users), (batch_count, _BATCH_SIZE)):
                    pixels = quantizer.encode(matrix[batch]) * (2 / quantizer.level_count) - 1
                    real_batch, noise = torch.from_numpy(pixels).float(), _sample_noise(_BATCH_SIZE, rng)
                    losses.append(trainer.train_batch(real_batch.to(device), noise.to(device)))
                discriminator_loss, generator_loss = torch.stack(losses).mean(dim=0).tolist()
                level_batches = _generate_levels(trainer.generator, monitor_noise, quantizer.level_count)
                monitor_sample = sp.vstack(list(map(quantizer.decode, level_batches)), format="csr")
                context.log(
                    epoch,
                    discriminator_loss=discriminator_loss,
                    generator_loss=generator_loss,
                    js_divergence=compute_js_divergence(train, monitor_sample),
                )
        state_dict = {name: tensor.cpu().numpy() for name, tensor in trainer.generator.state_dict().items()}
        return cls(state_dict, train.n_items, quantizer.level_count)

    def sample_profiles(self, count: int, rng: np.random.Generator) -> Array:
        """Return a dense `count` x items array of unrounded levels."""
        with torch.device("meta"):
            network = GeneratorNetwork(self.n_items)
        network.load_state_dict(
            {name: torch.tensor(array) for name, array in self.state_dict.items()}, assign=True
        )
        level_batches = _generate_levels(network, _sample_noise(count, rng), self.level_count)
        return np.concatenate(list(level_batches), dtype=np.float64)


class DCGANTrainer:
    """The generator and the discriminator, with their optimisers."""

    def __init__(self, n_items: int, rng: np.random.Generator, device: str) -> None:
        with torch.device("meta"):  # torch's default initialisation would consume its global RNG
            generator, discriminator = GeneratorNetwork(n_items), DiscriminatorNetwork(n_items)
        self.generator = _initialize_network(generator, rng, device)
        self.discriminator = _initialize_network(discriminator, rng, device)
        self._generator_optimizer, self._discriminator_optimizer = (
            torch.optim.Adam(network.parameters(), lr=_LEARNING_RATE, betas=(0.5, 0.999), fused=True)
            for network in (generator, discriminator)
        )

    def train_batch(self, real_batch: Tensor, noise: Tensor) -> Tensor:
        """Update the discriminator and then the generator. Return their losses, in that order."""
        fake_batch = self.generator(noise)
        discriminator_loss = (
            softplus(-self.discriminator(real_batch)).mean()
            + softplus(self.discriminator(fake_batch.detach())).mean()
        )
        take_optimizer_step(self._discriminator_optimizer, discriminator_loss)
        generator_loss = softplus(-self.discriminator(fake_batch)).mean()
        take_optimizer_step(self._generator_optimizer, generator_loss)
        return torch.stack([discriminator_loss, generator_loss]).detach()


def _initialize_network[Network: nn.Module](
    network: Network, rng: np.random.Generator, device: str
) -> Network:
    """Allocate `network` on `device`, and draw its weights from `rng`."""
    network.to_empty(device=device)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            layer.weight.data.copy_(
                torch.from_numpy(0.02 * rng.standard_normal(layer.weight.shape, np.float32))
            )
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    network.to(memory_format=torch.channels_last)
    return network


def _sample_noise(count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal((count, NOISE_DIM), np.float32))


def _generate_levels(network: GeneratorNetwork, noise: Tensor, level_count: int) -> Iterator[Array]:
    """Yield batches of unrounded levels. In evaluation mode, a profile is independent of its batch."""
    network.eval()
    for batch in torch.split(noise, _BATCH_SIZE):
        with torch.no_grad():
            pixels = network(batch.to(network.dense.weight.device))
        yield (pixels.cpu().numpy() + 1) * (level_count / 2)
    network.train()
