"""The adjacency matrix and the loss terms of all graph models. Tables hold the items, then the users.

`weights`, if not None, has a float32 for each triple, which multiplies the triple's term of a mean.
"""

import numpy as np

from recbench import Array, Interactions
from recbench_builtin.numerics.bpr_kernels import add_bpr_gradient
from recbench_builtin.numerics.custom_loss import MAX_LOSS_BATCH_SIZE, CustomLoss, add_triple_gradients
from recbench_builtin.numerics.sample_weights import sum_item_weights, sum_user_weights
from recbench_builtin.numerics.simd import allocate_aligned
from recbench_builtin.numerics.sparse_kernels import CsrMatrix

_LOSS_SAMPLE_SIZE = 4096


def create_normalized_adjacency(train: Interactions) -> CsrMatrix:
    """Return the weighted adjacency matrix of the user-item graph, scaled on both sides by degree^(-1/2)."""
    edges, user_degrees, item_degrees = train.weighted, sum_user_weights(train), sum_item_weights(train)
    edges.data = edges.data / np.sqrt(1.0 * user_degrees[train.users] * item_degrees[train.items])
    return CsrMatrix.from_bipartite_graph(edges)


def compute_mean_bpr_gradient(
    embeddings: Array, triples: Array, weights: Array | None = None, custom_loss: CustomLoss | None = None
) -> tuple[Array, float]:
    """Return the gradient of the mean BPR loss of `triples`, or of the mean of `custom_loss`.

    `custom_loss` receives the triples in chunks, because a batch can be a large share of the data. The second
    result is the unweighted BPR loss, as estimated from a sample.
    """
    margins, gradient = (
        np.empty(len(triples), np.float32),
        allocate_aligned(embeddings.shape, embeddings.dtype),
    )
    scale = np.float32(1 / len(triples))
    if custom_loss is None:
        add_bpr_gradient(embeddings, triples, scale, margins, gradient, weights, 0)
    else:
        dim = embeddings.shape[1]
        for start in range(0, len(triples), MAX_LOSS_BATCH_SIZE):
            chunk = slice(start, start + MAX_LOSS_BATCH_SIZE)
            triple_gradients = custom_loss.compute_gradients(embeddings, triples[chunk], margins[chunk], dim)
            chunk_weights = None if weights is None else weights[chunk]
            add_triple_gradients(triple_gradients, triples[chunk], scale, chunk_weights, gradient)
    with np.errstate(invalid="ignore"):
        return gradient, float(np.logaddexp(0, -margins[:_LOSS_SAMPLE_SIZE]).mean())


def add_weight_decay(
    table: Array, triples: Array, reg: float, gradient: Array, weights: Array | None = None
) -> None:
    """Add to `gradient` that of `reg` / 2 times the mean, over `triples`, of their rows' squared norms."""
    occurrence_weights = None if weights is None else np.repeat(weights, 3)
    occurrence_counts = np.bincount(triples.ravel(), occurrence_weights, minlength=len(table)).astype(
        np.float32
    )
    gradient += (np.float32(reg) * np.float32(1 / len(triples)) * occurrence_counts)[:, None] * table
