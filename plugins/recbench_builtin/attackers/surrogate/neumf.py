"""The original NeuMF, which is trained pointwise with sampled negatives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from recbench import Array, Profiles
from recbench_builtin.numerics.perceptron import Perceptron, draw_glorot_normal, initialize_layers

# The defaults of the authors' code: 8 GMF factors, and a tower with layers of 64, 32, 16 and 8 units.
_GMF_DIM = 8
_TOWER_WIDTHS = (32, 16, 8)
_NEGATIVES_PER_POSITIVE = 4
# Scoring few users at a time keeps the hidden layers in the CPU cache.
_USERS_PER_BLOCK = 8


@dataclass(frozen=True)
class PointwiseNeuMF:
    """NeuMF, with the tower's first linear layer folded into the embeddings.

    Attributes:
        user_embeddings: A user's row holds the GMF factors, then the user's term of the first layer's output.
        item_embeddings: The same for items.
        tower: The remaining layers.
        gmf_weights: The output layer's weights for the GMF factors.
    """

    user_embeddings: Tensor
    item_embeddings: Tensor
    tower: Perceptron
    gmf_weights: Tensor

    @classmethod
    def create_random(cls, n_users: int, n_items: int, rng: np.random.Generator, device: str = "cpu") -> Self:
        """Create an untrained model."""
        width = _GMF_DIM + _TOWER_WIDTHS[0]
        embeddings = [rng.normal(0, 0.05, (row_count, width)) for row_count in (n_users, n_items)]
        tower_arrays = initialize_layers((*_TOWER_WIDTHS, 1), draw_glorot_normal, rng)
        return cls.from_arrays([*embeddings, *tower_arrays, np.ones(_GMF_DIM)], device)

    @classmethod
    def from_arrays(cls, arrays: list[Array], device: str) -> Self:
        """Create a model from copies of `arrays`, which are in the order of `parameters`."""
        user_embeddings, item_embeddings, *tower_parameters, gmf_weights = (
            torch.tensor(array, dtype=torch.float32, device=device, requires_grad=True) for array in arrays
        )
        return cls(user_embeddings, item_embeddings, Perceptron(tower_parameters, torch.relu), gmf_weights)

    @property
    def parameters(self) -> list[Tensor]:
        """All trainable tensors."""
        return [self.user_embeddings, self.item_embeddings, *self.tower.parameters, self.gmf_weights]

    def to_arrays(self) -> list[Array]:
        """Return NumPy copies of the parameters."""
        return [parameter.detach().cpu().numpy().copy() for parameter in self.parameters]

    def compute_logits(self, users: Array | Tensor, items: Array | Tensor) -> Tensor:
        """Return the logit of every user-item pair. `users` and `items` are broadcast against each other."""
        user_rows, item_rows = (
            embedding(torch.as_tensor(indices, device=table.device).long(), table)
            for indices, table in ((users, self.user_embeddings), (items, self.item_embeddings))
        )
        tower_logits = self.tower((user_rows[..., _GMF_DIM:] + item_rows[..., _GMF_DIM:]).relu())[..., 0]
        return tower_logits + torch.einsum(
            "...f,...f->...", user_rows[..., :_GMF_DIM] * self.gmf_weights, item_rows[..., :_GMF_DIM]
        )

    def score_all_items(self, users: Array) -> Tensor:
        """Return the users x items logits."""
        items = np.arange(len(self.item_embeddings))
        blocks = (users[start : start + _USERS_PER_BLOCK] for start in range(0, len(users), _USERS_PER_BLOCK))
        return torch.cat([self.compute_logits(block[:, None], items) for block in blocks])

    def compute_training_loss(
        self, interactions: Profiles, entry_indices: Array, rng: np.random.Generator
    ) -> Tensor:
        """Return the summed binary cross-entropy of a minibatch, with four negatives per positive.

        Args:
            interactions: The binary users x items matrix.
            entry_indices: The minibatch, as indices into `interactions.data`.
            rng: Draws the negatives. A drawn item that the user has interacted with gets weight 0.
        """
        users = np.searchsorted(interactions.indptr, entry_indices, side="right") - 1
        negatives = rng.integers(interactions.shape[1], size=(len(users), _NEGATIVES_PER_POSITIVE))
        is_unobserved = interactions[np.repeat(users, _NEGATIVES_PER_POSITIVE), negatives.ravel()] == 0
        items = np.column_stack([interactions.indices[entry_indices], negatives])
        logits = self.compute_logits(users[:, None], items)
        labels = torch.zeros_like(logits)
        labels[:, 0] = 1
        weights = np.column_stack([np.ones(len(users)), is_unobserved.reshape(negatives.shape)])
        return binary_cross_entropy_with_logits(
            logits, labels, torch.as_tensor(weights).to(logits), reduction="sum"
        )
