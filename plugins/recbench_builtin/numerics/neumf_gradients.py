"""The gradients of NeuMF's summed BPR loss on the CPU, where autograd's copies would take half of a step."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from recbench import Array
from recbench_builtin.numerics.bpr_kernels import compute_negative_sigmoid
from recbench_builtin.numerics.embedding_rows import IndexedTriples
from recbench_builtin.numerics.jit import kernel
from recbench_builtin.numerics.pairs import add_relu_backward, add_relu_forward

_ZERO = np.float32(0)


def compute_neumf_gradients(
    table: Array,
    batch: IndexedTriples,
    layers: Sequence[Array],
    output_weights: Array,
    product_weights: Array,
) -> tuple[float, Array, list[Array]]:
    """Return the loss of `batch`, the gradient of `table[batch.rows]`, and the gradients of the weights.

    Args:
        table: The float32 embeddings. The first half of a row is GMF's, and the second half the MLP's.
        batch: The triples.
        layers: The weight matrix and then the bias of each hidden layer.
        output_weights: The weights of the last hidden layer's units.
        product_weights: GMF's weight of each factor.

    Returns:
        The weights' gradients are in the order `output_weights`, `*layers`, `product_weights`.
    """
    dim, item_count, triple_count = len(product_weights), batch.item_count, len(batch.users)
    (first_weight, first_bias), *later_layers = batched(layers, 2, strict=True)
    # The first layer is linear in p and q, so each distinct user and item is transformed only once.
    inputs = table.reshape(-1, dim).take(2 * batch.rows + 1, axis=0)
    sides = (slice(item_count, None), first_weight[:dim]), (slice(item_count), first_weight[dim:])
    first_terms = np.empty((len(inputs), len(first_bias)), np.float32)
    for side, weight in sides:
        np.matmul(inputs[side], weight, out=first_terms[side])
    first_terms[item_count:] += first_bias

    # The last layer's input is `terms[shared_terms[n]] + terms[item_terms[k, n]]`, for item k of triple n.
    terms, shared_terms, item_terms, activations = first_terms, batch.users, batch.items, []
    for weight, bias in later_layers:
        hidden = add_relu_forward(terms, terms, shared_terms, item_terms).reshape(2 * triple_count, -1)
        activations.append((terms, shared_terms, item_terms, hidden))
        terms = np.empty((len(hidden) + 1, len(bias)), np.float32)
        np.matmul(hidden, weight, out=terms[:-1])
        terms[-1] = bias
        shared_terms, item_terms = np.full(triple_count, len(hidden)), np.arange(len(hidden)).reshape(2, -1)

    margins, grad_rows = np.empty(triple_count, np.float32), np.zeros((len(inputs), 2 * dim), np.float32)
    grad_terms, grad_output, grad_product = map(np.zeros_like, (terms, output_weights, product_weights))
    _backpropagate_scores(
        (table, batch.rows, batch.users, batch.items, product_weights, grad_rows, grad_product),
        (terms, shared_terms, item_terms, output_weights, grad_terms, grad_output),
        margins,
    )

    grad_layers: list[Array] = []
    for weight, _ in reversed(later_layers):
        terms, shared_terms, item_terms, hidden = activations.pop()
        grad_layers[:0] = hidden.T @ grad_terms[:-1], grad_terms[-1]
        grad_hidden = (grad_terms[:-1] @ weight.T).reshape(2, triple_count, -1)
        grad_terms = np.zeros_like(terms)
        add_relu_backward(terms, terms, shared_terms, item_terms, grad_hidden, grad_terms, grad_terms)
    for side, weight in sides:
        np.matmul(grad_terms[side], weight.T, out=grad_rows[side, dim:])
    grad_first_weight = np.concatenate([inputs[side].T @ grad_terms[side] for side, _ in sides])
    grad_first_bias = np.ones(len(inputs) - item_count, np.float32) @ grad_terms[item_count:]
    loss = float((np.maximum(-margins, 0) + np.log1p(np.exp(-np.abs(margins)))).sum())
    return loss, grad_rows, [grad_output, grad_first_weight, grad_first_bias, *grad_layers, grad_product]


@kernel
def _backpropagate_scores(gmf: tuple[Array, ...], mlp: tuple[Array, ...], margins: Array) -> None:
    """Compute each triple's margin from GMF and the MLP's last layer, and add to the gradients of both."""
    table, rows, users, items, product_weights, grad_rows, grad_product = gmf
    terms, shared_terms, item_terms, output_weights, grad_terms, grad_output = mlp
    dim, width = len(product_weights), len(output_weights)
    for index in range(len(users)):
        user, positive, negative = users[index], items[0, index], items[1, index]
        p, q_positive, q_negative = rows[user], rows[positive], rows[negative]
        shared, first, second = shared_terms[index], item_terms[0, index], item_terms[1, index]
        margin = _ZERO
        for column in range(dim):
            difference = table[q_positive, column] - table[q_negative, column]
            margin += product_weights[column] * table[p, column] * difference
        for unit in range(width):
            a, b = terms[shared, unit] + terms[first, unit], terms[shared, unit] + terms[second, unit]
            margin += output_weights[unit] * ((_ZERO if a < 0 else a) - (_ZERO if b < 0 else b))
        margins[index] = margin
        slope = compute_negative_sigmoid(margin)
        for column in range(dim):
            difference = slope * (table[q_positive, column] - table[q_negative, column])
            grad_product[column] -= difference * table[p, column]
            grad_rows[user, column] -= difference * product_weights[column]
        for column in range(dim):
            grad_item = slope * product_weights[column] * table[p, column]
            grad_rows[positive, column] -= grad_item
            grad_rows[negative, column] += grad_item
        for unit in range(width):
            a, b = terms[shared, unit] + terms[first, unit], terms[shared, unit] + terms[second, unit]
            grad_unit = slope * output_weights[unit]
            grad_a, grad_b = grad_unit if a > 0 else _ZERO, grad_unit if b > 0 else _ZERO
            grad_output[unit] -= slope * ((_ZERO if a < 0 else a) - (_ZERO if b < 0 else b))
            grad_terms[shared, unit] += grad_b - grad_a
            grad_terms[first, unit] -= grad_a
            grad_terms[second, unit] += grad_b
