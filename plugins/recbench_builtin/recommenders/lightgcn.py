"""Matrix factorisation whose embeddings are propagated over the user-item graph."""

from typing import ClassVar

import numpy as np

from recbench import Array, Interactions, Range, SearchSpace
from recbench_builtin.numerics.custom_loss import CustomLoss
from recbench_builtin.numerics.graph_training import (
    add_weight_decay,
    compute_mean_bpr_gradient,
    create_normalized_adjacency,
)
from recbench_builtin.numerics.simd import allocate_aligned
from recbench_builtin.recommenders.graph_model import GraphModel, GraphObjective


class InteractionGraph:
    """The degree-normalised bipartite graph of `train`. Tables hold the items, then the users."""

    def __init__(self, train: Interactions, layer_count: int) -> None:
        self._adjacency, self._layer_count = create_normalized_adjacency(train), layer_count

    def propagate_embeddings(self, table: Array) -> Array:
        """Return the mean of `table` and the outputs of all graph convolution layers.

        This linear map is symmetric, so it also backpropagates gradients.
        """
        # An unaligned row spans one more cache line than the kernels prefetch.
        layer_output = total = allocate_aligned(table.shape, table.dtype)
        total[:] = table
        for _ in range(self._layer_count):
            layer_output = self._adjacency.multiply_dense(layer_output)
            total += layer_output
        total /= self._layer_count + 1
        return total

    def compute_bpr_gradient(
        self,
        table: Array,
        triples: Array,
        reg: float,
        weights: Array | None = None,
        custom_loss: CustomLoss | None = None,
    ) -> tuple[Array, float]:
        """Return the gradient of the mean penalised loss of `triples`, and their estimated BPR loss."""
        grad_output, loss = compute_mean_bpr_gradient(
            self.propagate_embeddings(table), triples, weights, custom_loss
        )
        gradient = self.propagate_embeddings(grad_output)
        add_weight_decay(table, triples, reg, gradient, weights)
        return gradient, loss


class LightGCN(GraphModel):
    """A dot product of embeddings that are propagated over the user-item graph, trained with the BPR loss.

    Every step traverses the whole graph, whatever the batch size, so an epoch has few batches, at a high
    learning rate that decays linearly. The paper uses batches of 1024, a constant 0.001 and 1000 epochs.
    Attacks on embeddings perturb the propagated embeddings.

    A sample weight multiplies its interaction's edge, and its triples' share of the mean loss and penalty.
    A defence's loss receives each step's triples 1024 at a time.
    """

    name = "lightgcn"
    revision = 1
    honours_sample_weights = True
    citation = "He et al., LightGCN: Simplifying and Powering Graph Convolution Network, SIGIR 2020"
    search_space: ClassVar[SearchSpace] = {
        "dim": Range(16, 256, log=True),
        "layers": Range(1, 4),
        "epochs": Range(15, 100, log=True),
        "lr": Range(0.02, 0.3, log=True),
        "reg": Range(1e-5, 1e-2, log=True),
    }

    def memory_needed(self, train: Interactions) -> int:
        # Ten float32 tables: the factors, Adam's moments, the layer outputs and the gradients.
        return 40 * (train.n_users + train.n_items) * self.dim

    def _create_objective(self, train: Interactions, rng: np.random.Generator) -> GraphObjective:
        graph = InteractionGraph(train, self.layers)
        return GraphObjective(
            graph.propagate_embeddings,
            lambda table, triples, weights, loss: graph.compute_bpr_gradient(
                table, triples, self.reg, weights, loss
            ),
        )
