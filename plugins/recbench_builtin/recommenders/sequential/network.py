"""The base class of the sequence encoders, and dropout that draws from a NumPy generator."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from recbench import Array
from recbench_builtin.recommenders.sequential.sequences import Sequences

INFERENCE_BATCH_SIZE = 2048


@dataclass(frozen=True)
class Dropout:
    """Inverted dropout. Its masks are the same on every device, and cost less than torch's on a CPU."""

    rate: float = 0.0
    rng: np.random.Generator | None = None

    def __call__(self, values: Tensor) -> Tensor:
        if self.rng is None or not self.rate:
            return values
        random_bits = self.rng.bit_generator.random_raw(-(-values.numel() // 4)).view(np.uint16)
        mask = (random_bits[: values.numel()] >= int(self.rate * 2**16)).astype(np.float32)
        mask *= 1 / (1 - self.rate)
        return values * torch.from_numpy(mask).to(values.device).view(values.shape)


class SequenceNetwork(nn.Module):
    """An item table and an encoder. An item's score is the dot product of its row with the encoder's state.

    Subclasses implement `forward`, and set `initial_std`.
    """

    initial_std: ClassVar[float]

    def __init__(self, n_items: int, dim: int) -> None:
        super().__init__()
        self.item_embeddings = nn.Parameter(torch.empty(n_items, dim))

    def forward(self, inputs: Tensor, batch: Sequences, dropout: Dropout) -> Tensor:
        """Return the state after each position, which depends on no later position and no other sequence.

        Args:
            inputs: The item embedding at each position of `batch`, with shape (positions, dim).
            batch: Non-empty sequences, in descending order of length.
            dropout: The dropout to apply.
        """
        raise NotImplementedError

    @torch.no_grad()
    def initialize_parameters(self, rng: np.random.Generator) -> None:
        """Draw all matrices from N(0, `initial_std`^2), and set the biases to zero."""
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                parameter.copy_(torch.from_numpy(rng.normal(0, self.initial_std, parameter.shape)))
            elif "bias" in name:
                parameter.zero_()

    def to_tensor(self, array: Array) -> Tensor:
        """Return `array` as a tensor on the network's device."""
        return torch.from_numpy(array).to(self.item_embeddings.device)

    def encode_last_positions(self, inputs: Tensor, batch: Sequences) -> Tensor:
        """Return the state after each sequence's last position, without dropout. See `forward`."""
        return self.forward(inputs, batch, Dropout())[self.to_tensor(np.cumsum(batch.lengths) - 1)]

    @torch.no_grad()
    def compute_scores(self, sequences: Sequences) -> Array:
        """Score every item as the next one of each sequence. An empty sequence gets zeros."""
        table = self.item_embeddings
        states = table.new_zeros(len(sequences), table.shape[1])
        for indices in sequences.iterate_batches(np.flatnonzero(sequences.lengths), INFERENCE_BATCH_SIZE):
            batch = sequences.select(indices)
            inputs = table[self.to_tensor(batch.gather_items())]
            states[self.to_tensor(indices)] = self.encode_last_positions(inputs, batch)
        return (states @ table.T).cpu().numpy()
