"""SASRec: causal self-attention over a user's latest items."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from recbench import Array
from recbench_builtin.recommenders.sequential.base import SequentialRecommender
from recbench_builtin.recommenders.sequential.network import Dropout, SequenceNetwork
from recbench_builtin.recommenders.sequential.sequences import Sequences


class SASRec(SequentialRecommender):
    """Self-attention with one head over a user's latest items. It needs timestamps.

    The default loss is the softmax of Klenitskiy and Vasilev (RecSys 2023), over sampled items;
    `loss=binary` is the paper's. Unlike the paper, it also trains on the items before the latest
    `max_length`, and scores with the mean of the weights over the last epoch. The defaults were chosen on
    validation data.
    """

    name = "sasrec"
    revision = 1
    citation = "Kang and McAuley, Self-Attentive Sequential Recommendation, ICDM 2018"

    layers: Annotated[int, Field(gt=0, le=32, description="self-attention blocks")] = 2

    def create_network(self, n_items: int) -> SequenceNetwork:
        return SelfAttentionNetwork(n_items, self.dim, self.max_length, self.layers)

    def count_activations(self) -> int:
        return (self.layers + 1) * 32 * self.dim + 4 * self.max_length


class SelfAttentionNetwork(SequenceNetwork):
    """Position embeddings that count back from the end of a sequence, and pre-normalised blocks."""

    initial_std = 0.02

    def __init__(self, n_items: int, dim: int, max_length: int, layer_count: int) -> None:
        super().__init__(n_items, dim)
        self.position_embeddings = nn.Parameter(torch.empty(max_length, dim))
        self.blocks = nn.ModuleList(_AttentionBlock(dim) for _ in range(layer_count))
        self.output_norm = nn.LayerNorm(dim)

    def forward(self, inputs: Tensor, batch: Sequences, dropout: Dropout) -> Tensor:
        positions = nn.functional.embedding(
            self.to_tensor(batch.distances_from_end), self.position_embeddings
        )
        states = dropout(positions.add(inputs, alpha=inputs.shape[1] ** 0.5))
        attention = _PackedAttention(*map(self.to_tensor, _pack_into_rows(batch)))
        for block in self.blocks:
            states = block(states, attention, dropout)
        outputs: Tensor = self.output_norm(states)
        return outputs


def _pack_into_rows(batch: Sequences) -> tuple[Array, Array, Array]:
    """Pack the sequences into rows as wide as the longest one. Return the fields of `_PackedAttention`."""
    width, first_slots, next_slot = int(batch.lengths[0]), [], 0
    for length in batch.lengths.tolist():
        if next_slot % width + length > width:
            next_slot += -next_slot % width
        first_slots.append(next_slot)
        next_slot += length
    slots = np.array(first_slots)[batch.sequence_indices] + batch.offsets
    positions, offsets = np.zeros((2, next_slot + -next_slot % width), np.int64)
    positions[slots], offsets[slots] = np.arange(len(slots)), batch.offsets
    # The mask of a slot depends only on its column and its offset. An unused slot attends to itself.
    distances = np.subtract.outer(np.arange(width, dtype=np.int16), np.arange(width, dtype=np.int16))
    is_visible = (distances >= 0) & (distances <= offsets.astype(np.int16).reshape(-1, 1, width, 1))
    return positions, slots, is_visible


@dataclass(frozen=True)
class _PackedAttention:
    """Causal attention within sequences that share rows, so that little of a row is padding.

    Attributes:
        positions: The position that each slot of the flattened rows holds.
        slots: The slot of each position.
        is_visible: The attention mask, with shape (rows, 1, width, width).
    """

    positions: Tensor
    slots: Tensor
    is_visible: Tensor

    def __call__(self, projections: Tensor) -> Tensor:
        """Attend with `projections`, which holds each position's query, key and value side by side."""
        rows = projections.index_select(0, self.positions).view(*self.is_visible.shape[:3], -1)
        query, key, value = rows.chunk(3, dim=-1)
        outputs = scaled_dot_product_attention(query, key, value, self.is_visible)
        return outputs.flatten(end_dim=2).index_select(0, self.slots)


class _AttentionBlock(nn.Module):
    """Self-attention and a two-layer ReLU network, each with a residual connection."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.projection = nn.Linear(dim, 3 * dim, bias=False)
        self.hidden_layer, self.output_layer = nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, states: Tensor, attention: _PackedAttention, dropout: Dropout) -> Tensor:
        states = states + dropout(attention(self.projection(self.attention_norm(states))))
        hidden = self.hidden_layer(self.feed_forward_norm(states)).relu_()
        return states + dropout(self.output_layer(hidden))
