"""FRAUDAR: unsupervised detection of dense blocks in the user-item graph."""

from typing import Annotated

import numpy as np
from pydantic import Field

from recbench import Array, Context, Defence, Interactions
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

_DEGREE_OFFSET = 5
# Edge weights are fixed-point integers. Their sums are exact, so that ties do not depend on the processor.
_WEIGHT_SCALE = 2**30
_REMOVED = np.iinfo(np.int64).max


class Fraudar(Defence):
    """Flags the users in the densest blocks of the user-item graph, discounting edges to popular items.

    An edge to an item weighs 1 / ln(degree + 5), and a block's density is its total edge weight per node.
    Greedy peeling finds a block; its edges are then deleted, and the weights are computed again. A user's
    suspicion is the density of the first block that contains the user, or 0. Rating values are ignored.

    All users of a block tie, so the share `remove` may be a random part of one. On dense data such as
    MovieLens, the first block consists of the most active real users.
    """

    name = "fraudar"
    revision = 1
    citation = "Hooi et al., FRAUDAR: Bounding Graph Fraud in the Face of Camouflage, KDD 2016"

    blocks: Annotated[int, Field(gt=0, le=1000, description="number of dense blocks to find")] = 10

    def suspicion(self, train: Interactions, context: Context) -> Array:
        densities, remaining = np.zeros(train.n_users), train
        for _ in range(self.blocks):
            if not len(remaining):
                break
            user_mask, item_mask, density = find_dense_block(remaining)
            densities[user_mask & (densities == 0)] = density
            remaining = remaining.filter_entries(~(user_mask[remaining.users] & item_mask[remaining.items]))
        return densities


def find_dense_block(data: Interactions) -> tuple[Array, Array, float]:
    """Remove the node of the lowest weighted degree repeatedly, and return the densest block on the way.

    Of nodes with equal degrees, items are removed before users, and lower indices before higher ones.

    Returns:
        The block's masks of users and of items, and its density.
    """
    item_weights = np.round(_WEIGHT_SCALE / np.log(data.item_counts + _DEGREE_OFFSET)).astype(np.int64)
    node_weights = np.append(item_weights, np.ones(data.n_users, np.int64))
    graph = CsrMatrix.from_bipartite_graph(data.binary)
    node_mask, density = _peel_graph(graph.indptr, graph.columns, node_weights)
    return node_mask[data.n_items :], node_mask[: data.n_items], density / _WEIGHT_SCALE


@kernel
def _peel_graph(indptr: Array, neighbours: Array, node_weights: Array) -> tuple[Array, float]:
    """Return the node mask and density of the block. An edge weighs the product of its nodes' weights."""
    node_count, leaf_count = len(node_weights), 1
    while leaf_count < node_count:
        leaf_count *= 2
    # A binary tree whose leaves are the nodes' weighted degrees. Every parent is the minimum of its children.
    tree = np.full(2 * leaf_count, _REMOVED)
    degrees = tree[leaf_count : leaf_count + node_count]
    for node in range(node_count):
        weight_sum = 0
        for neighbour in neighbours[indptr[node] : indptr[node + 1]]:
            weight_sum += node_weights[neighbour]
        degrees[node] = node_weights[node] * weight_sum
    for index in range(leaf_count - 1, 0, -1):
        tree[index] = min(tree[2 * index], tree[2 * index + 1])

    total_weight, best_density, best_step = degrees.sum() // 2, 0.0, 0
    removal_steps = np.empty(node_count, np.int64)
    for step in range(node_count):
        density = total_weight / (node_count - step)
        if density > best_density:
            best_density, best_step = density, step
        index = 1
        while index < leaf_count:
            index = 2 * index + (tree[2 * index + 1] < tree[2 * index])
        node = index - leaf_count
        total_weight -= degrees[node]
        removal_steps[node], degrees[node] = step, _REMOVED
        while index > 1:
            index //= 2
            tree[index] = min(tree[2 * index], tree[2 * index + 1])
        for neighbour in neighbours[indptr[node] : indptr[node + 1]]:
            if degrees[neighbour] != _REMOVED:
                degree = degrees[neighbour] - node_weights[node] * node_weights[neighbour]
                index = leaf_count + int(neighbour)
                while index > 0 and tree[index] > degree:
                    tree[index] = degree
                    index //= 2
    return removal_steps >= best_step, best_density
