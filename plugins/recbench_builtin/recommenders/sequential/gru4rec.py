"""GRU4Rec: a gated recurrent unit over a user's latest items."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from recbench_builtin.recommenders.sequential.base import LearningRate, SequentialRecommender
from recbench_builtin.recommenders.sequential.network import Dropout, SequenceNetwork
from recbench_builtin.recommenders.sequential.sequences import Sequences


class GRU4Rec(SequentialRecommender):
    """One GRU layer over a user's latest items, trained like `sasrec`. It needs timestamps.

    This is the form that the sequential recommendation papers compare with: Adam, backpropagation through
    whole windows, and one item table for input and output. The authors' session-parallel batches and BPR-max
    loss are not implemented. The defaults were chosen on validation data.
    """

    name = "gru4rec"
    revision = 1
    citation = "Hidasi et al., Session-based Recommendations with Recurrent Neural Networks, ICLR 2016"

    lr: LearningRate = 0.02

    def create_network(self, n_items: int) -> SequenceNetwork:
        return RecurrentNetwork(n_items, self.dim)

    def count_activations(self) -> int:
        return 48 * self.dim


class RecurrentNetwork(SequenceNetwork):
    """A GRU that starts each sequence from a zero state, with dropout on its inputs and outputs."""

    initial_std = 0.1

    def __init__(self, n_items: int, dim: int) -> None:
        super().__init__(n_items, dim)
        self.gru = nn.GRU(dim, dim)

    def forward(self, inputs: Tensor, batch: Sequences, dropout: Dropout) -> Tensor:
        time_major_order = np.argsort(batch.offsets, kind="stable")
        packed_inputs = dropout(inputs).index_select(0, self.to_tensor(time_major_order))
        outputs, _ = self.gru(PackedSequence(packed_inputs, torch.from_numpy(np.bincount(batch.offsets))))
        return dropout(outputs.data.index_select(0, self.to_tensor(np.argsort(time_major_order))))
