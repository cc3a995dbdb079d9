"""SimGCL's graph encoder, which can add random noise to the output of every layer."""

import numpy as np

from recbench import Array, Interactions
from recbench_builtin.numerics.graph_kernels import add_noise, multiply_and_add
from recbench_builtin.numerics.graph_training import create_normalized_adjacency


class NoisyEncoder:
    """The mean of the outputs of layers 1 to `layer_count`. Tables hold the items, then the users.

    A noisy pass adds a random vector of length `eps` to every row of every layer's output.
    """

    def __init__(self, train: Interactions, layer_count: int, eps: float, rng: np.random.Generator) -> None:
        self._adjacency, self._layer_count = create_normalized_adjacency(train), layer_count
        self._eps, self._rng = np.float32(eps), rng

    def propagate_embeddings(self, table: Array) -> Array:
        """Return the result of a pass without noise."""
        # This linear map is symmetric, so it equals its own backward pass.
        return self.backpropagate(table)

    def propagate_with_noise(self, table: Array, view_layer: int = 0) -> tuple[Array, Array]:
        """Return the result of a noisy pass, and the output of its layer `view_layer`. Layer 0 is `table`."""
        layer_output = view = table
        total = np.zeros_like(table)
        for layer in range(1, self._layer_count + 1):
            layer_output = multiply_and_add(self._adjacency, layer_output)
            add_noise(layer_output, self._eps, self._rng.integers(2**32, dtype=np.uint32))
            total += layer_output
            if layer == view_layer:
                view = layer_output
        total /= self._layer_count
        return total, view

    def backpropagate(self, grad_output: Array, view_layer: int = 0, grad_view: Array | None = None) -> Array:
        """Return the gradient with respect to the table. Noise has no gradient, so this serves every pass.

        Args:
            grad_output: The gradient with respect to the result of a pass, or its sum over several passes.
            view_layer: The layer, from 0 to `layer_count`, to which `grad_view` refers.
            grad_view: The gradient of a loss that reads the output of that layer directly.
        """
        # addends[l] is the gradient that reaches layer l other than through layer l + 1.
        addends: dict[int, Array] = dict.fromkeys(
            range(1, self._layer_count + 1), grad_output / np.float32(self._layer_count)
        )
        if grad_view is not None:
            addends[view_layer] = grad_view + addends.get(view_layer, 0)
        gradient = addends[self._layer_count]
        for layer in reversed(range(self._layer_count)):
            gradient = multiply_and_add(self._adjacency, gradient, addends.get(layer))
        return gradient
