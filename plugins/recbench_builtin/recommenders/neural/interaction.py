"""Interaction functions, which map a user's vector p and an item's vector q to a score."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from recbench import Array
from recbench_builtin.numerics.embedding_rows import IndexedTriples
from recbench_builtin.numerics.neumf_gradients import compute_neumf_gradients
from recbench_builtin.numerics.pairs import Pairs
from recbench_builtin.numerics.perceptron import Perceptron, draw_he_normal, initialize_layers

Weights = Mapping[str, Tensor]

_MIN_WIDTH = 8  # in a narrower layer, all ReLU units may die


@runtime_checkable
class ClosedFormGradients(Protocol):
    """An interaction function that can be trained on the CPU without autograd."""

    def compute_bpr_gradients(
        self, weights: Mapping[str, Array], table: Array, batch: IndexedTriples
    ) -> tuple[float, Array, Mapping[str, Array]]:
        """Return the summed BPR loss of `batch`, and its gradients for `table[batch.rows]` and `weights`."""


@dataclass(frozen=True)
class InteractionFunction:
    """The dot product, and the base class of the interaction functions that have weights."""

    dim: int

    @property
    def width(self) -> int:
        """The length of p and q."""
        return self.dim

    def count_floats_per_pair(self, device: str) -> int:
        """Estimate how many floats per pair are in memory at once when all users and items are paired."""
        return 1

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return the initial weights by name. `output_reg` applies to the names that start with `output`."""
        return {}

    def __call__(self, weights: Weights, p: Tensor, q: Tensor, pairs: Pairs) -> Tensor:
        """Return the score of each of `pairs`. `p` has one row per user, and `q` one per item."""
        return pairs.compute_dot_products(p, q)


@dataclass(frozen=True)
class GMFInteraction(InteractionFunction):
    """A dot product with one weight per factor. The weights start at 1."""

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        return {"output product": np.ones(self.dim)}

    def __call__(self, weights: Weights, p: Tensor, q: Tensor, pairs: Pairs) -> Tensor:
        return pairs.compute_dot_products(p * weights["output product"], q)


@dataclass(frozen=True)
class MLPInteraction(InteractionFunction):
    """ReLU layers that halve in width, on the concatenation of p and q or on their elementwise product.

    There is no output bias, because it cancels in the BPR loss.
    """

    layer_count: int
    on_product: bool = False

    def count_floats_per_pair(self, device: str) -> int:
        return self.dim

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        input_width = self.dim * (1 if self.on_product else 2)
        hidden_widths = [max(input_width >> layer, _MIN_WIDTH) for layer in range(1, self.layer_count + 1)]
        output_weights = rng.normal(0, hidden_widths[-1] ** -0.5, hidden_widths[-1])
        parameters = initialize_layers([input_width, *hidden_widths], draw_he_normal, rng)
        return {"output": output_weights} | dict(zip(self._parameter_names, parameters, strict=True))

    def __call__(self, weights: Weights, p: Tensor, q: Tensor, pairs: Pairs) -> Tensor:
        parameters = [weights[name] for name in self._parameter_names]
        if self.on_product:
            hidden = torch.mul(*pairs.align(p, q))
        else:
            # The first layer is linear in p and q, so each distinct user and item is transformed only once.
            weight, bias, *parameters = parameters
            hidden = pairs.add_relu(torch.addmm(bias, p, weight[: self.dim]), q @ weight[self.dim :])
        if parameters:
            outputs = Perceptron(parameters, torch.relu_)(hidden.flatten(end_dim=-2)).relu_()
            hidden = outputs.view(*hidden.shape[:-1], outputs.shape[-1])
        return hidden @ weights["output"]

    @property
    def _parameter_names(self) -> list[str]:
        """The keys of the hidden layers' weights, in the order of `Perceptron.parameters`."""
        return [f"{prefix} {layer}" for layer in range(self.layer_count) for prefix in ("layer", "bias")]


@dataclass(frozen=True)
class NeuMFInteraction(MLPInteraction):
    """GMF on the first halves of p and q, plus the MLP on the second halves."""

    @property
    def width(self) -> int:
        return 2 * self.dim

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        weights = super().initialize_weights(rng)
        # Scaled down, so that the untrained MLP does not dominate the pre-trained GMF branch.
        return weights | {"output": weights["output"] / 10} | GMFInteraction(self.dim).initialize_weights(rng)

    def __call__(self, weights: Weights, p: Tensor, q: Tensor, pairs: Pairs) -> Tensor:
        (p_gmf, p_mlp), (q_gmf, q_mlp) = p.chunk(2, dim=-1), q.chunk(2, dim=-1)
        gmf_scores = GMFInteraction(self.dim)(weights, p_gmf, q_gmf, pairs)
        return gmf_scores + super().__call__(weights, p_mlp, q_mlp, pairs)

    def compute_bpr_gradients(
        self, weights: Mapping[str, Array], table: Array, batch: IndexedTriples
    ) -> tuple[float, Array, Mapping[str, Array]]:
        """Implement `ClosedFormGradients`."""
        names = ["output", *self._parameter_names, "output product"]
        output_weights, *layers, product_weights = (weights[name] for name in names)
        loss, grad_rows, grad_weights = compute_neumf_gradients(
            table, batch, layers, output_weights, product_weights
        )
        return loss, grad_rows, dict(zip(names, grad_weights, strict=True))
