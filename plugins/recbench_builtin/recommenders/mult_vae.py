"""A variational autoencoder of implicit feedback."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbench import Array, Context, Interactions, Range, Recommender, SearchSpace
from recbench_builtin.limits import MAX_COUNT, MAX_ITERATIONS
from recbench_builtin.numerics.devices import require_device
from recbench_builtin.numerics.epoch_loop import EpochLoop
from recbench_builtin.numerics.perceptron import Perceptron, draw_glorot_uniform, initialize_layers


class MultVAE(Recommender):
    """Encodes a user's interactions as a Gaussian, and decodes that into a distribution over the items.

    The defaults were chosen on validation data. The paper's network is `hidden=600,latent=200`, trained
    with `lr=0.001,batch_size=500,epochs=200`. The weight of the KL term rises to `beta` over the first half
    of training, where the paper counts steps.
    """

    name = "mult-vae"
    revision = 1
    citation = "Liang et al., Variational Autoencoders for Collaborative Filtering, WWW 2018"
    search_space: ClassVar[SearchSpace] = {
        "hidden": Range(100, 600, log=True),
        "dropout": Range(0.1, 0.8),
        "beta": Range(0.0, 1.0),
        "epochs": Range(10, 80, log=True),
        "lr": Range(0.001, 0.02, log=True),
    }

    hidden: Annotated[int, Field(gt=0, le=16_384, description="width of the hidden layer on each side")] = 200
    latent: Annotated[int, Field(gt=0, le=16_384, description="dimensions of the latent Gaussian")] = 64
    dropout: Annotated[float, Field(ge=0, lt=1, description="dropout rate of the input")] = 0.5
    beta: Annotated[float, Field(ge=0, description="final weight of the KL term")] = 0.2
    epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="passes over the users")] = 20
    batch_size: Annotated[int, Field(gt=0, le=MAX_COUNT, description="users per Adam step")] = 128
    lr: Annotated[float, Field(gt=0, description="learning rate")] = 0.006
    refit_epochs: Annotated[int, Field(gt=0, le=MAX_ITERATIONS, description="epochs of a warm start")] = 5

    def memory_needed(self, train: Interactions) -> int:
        # Six float32 copies of the weights and of a batch's activations.
        weight_count = self.hidden * (2 * train.n_items + 3 * self.latent)
        batch_size = min(self.batch_size, train.n_users)
        return 24 * (weight_count + batch_size * (train.n_items + self.hidden + self.latent))

    def fit(self, train: Interactions, context: Context) -> None:
        encoder_widths = train.n_items, self.hidden, 2 * self.latent
        decoder_widths = self.latent, self.hidden, train.n_items
        encoder, decoder = (
            Perceptron.from_arrays(
                initialize_layers(widths, draw_glorot_uniform, context.rng), torch.tanh, "cpu"
            )
            for widths in (encoder_widths, decoder_widths)
        )
        self._autoencoder = VariationalAutoencoder(encoder, decoder)
        self._train(train, context, np.minimum(2 * np.arange(self.epochs) / self.epochs, 1))

    def refit(self, train: Interactions, context: Context) -> None:
        self._train(train, context, np.ones(self.refit_epochs))

    @torch.no_grad()
    def scores(self, users: Array) -> Array:
        inputs = functional.normalize(torch.from_numpy(self._interactions[users].toarray()))
        mean, _ = self._autoencoder.encode(inputs)
        return self._autoencoder.decoder(mean).numpy()

    def _train(self, train: Interactions, context: Context, kl_schedule: Array) -> None:
        """Train one epoch per element of `kl_schedule`, which holds the KL weights as fractions of `beta`."""
        require_device(context.device)
        self._interactions = train.binary.astype(np.float32)
        autoencoder = self._autoencoder.copy_to(context.device)

        def create_snapshot() -> MultVAE:
            model = copy.copy(self)
            model._autoencoder = autoencoder.copy_to("cpu")
            return model

        EpochLoop(
            model_name=self.name,
            losses=self._train_epochs(autoencoder, train, context, kl_schedule),
            hyperparameters={"lr": self.lr},
        ).train(context, create_snapshot)
        self._autoencoder = autoencoder.copy_to("cpu")

    def _train_epochs(
        self, autoencoder: VariationalAutoencoder, train: Interactions, context: Context, kl_schedule: Array
    ) -> Iterator[float]:
        """Train `autoencoder` in place one epoch at a time, and yield that epoch's mean loss per user."""
        rng, device = context.rng, context.device
        adam = torch.optim.Adam(autoencoder.parameters, self.lr, fused=True)
        for kl_fraction in kl_schedule:
            shuffled_users = rng.permutation(np.flatnonzero(train.user_counts))
            total_loss = torch.zeros((), device=device)
            for users in np.array_split(shuffled_users, math.ceil(len(shuffled_users) / self.batch_size)):
                batch = self._sample_batch(train, users, rng)
                targets, inputs, noise = (torch.from_numpy(array).to(device) for array in batch)
                loss = autoencoder.compute_loss(targets, inputs, noise, self.beta * kl_fraction)
                adam.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                adam.step()
                total_loss += loss.detach() * len(users)
            yield float(total_loss) / len(shuffled_users)

    def _sample_batch(
        self, train: Interactions, users: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return the dense targets of `users`, their normalised inputs after dropout, and latent noise."""
        targets = self._interactions[users]
        inputs = targets.multiply(train.user_counts[users, None] ** -0.5 / (1 - self.dropout)).tocsr()
        inputs.data *= rng.random(inputs.nnz) >= self.dropout
        noise = rng.standard_normal((len(users), self.latent), np.float32)
        return targets.toarray(), inputs.astype(np.float32).toarray(), noise


@dataclass(frozen=True)
class VariationalAutoencoder:
    """An encoder to a diagonal Gaussian, and a decoder from its samples to item logits."""

    encoder: Perceptron
    decoder: Perceptron

    @property
    def parameters(self) -> list[Tensor]:
        return [*self.encoder.parameters, *self.decoder.parameters]

    def copy_to(self, device: str) -> Self:
        """Return a trainable copy on `device`."""
        encoder, decoder = (
            Perceptron.from_arrays(perceptron.to_arrays(), perceptron.activation, device)
            for perceptron in (self.encoder, self.decoder)
        )
        return type(self)(encoder, decoder)

    def encode(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the mean and the log variance of the posterior of each row of `inputs`."""
        return self.encoder(inputs).chunk(2, dim=1)

    def compute_loss(self, targets: Tensor, inputs: Tensor, noise: Tensor, beta: float) -> Tensor:
        """Return the multinomial loss plus `beta` times the KL divergence from N(0, I), per user.

        `noise` holds the standard normal samples of the reparameterisation trick.
        """
        mean, log_variance = self.encode(inputs)
        logits = self.decoder(mean + noise * (log_variance / 2).exp())
        kl_divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return (beta * kl_divergence - (targets * logits.log_softmax(1)).sum()) / len(targets)
