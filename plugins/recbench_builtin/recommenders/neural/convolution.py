"""ConvNCF's interaction function: 2 x 2 convolutions of stride 2 on the outer product of p and q."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from recbench import Array
from recbench_builtin.numerics.convolution_kernels import ConvolutionTower
from recbench_builtin.numerics.embedding_rows import IndexedTriples
from recbench_builtin.numerics.initialization import draw_truncated_normal
from recbench_builtin.numerics.pairs import Pairs
from recbench_builtin.numerics.rows import add_to_rows
from recbench_builtin.recommenders.neural.interaction import InteractionFunction, Weights

Initialization = Literal["dot", "random"]

_INITIAL_SCALE = _INITIAL_BIAS = 0.1


@dataclass(frozen=True)
class ConvolutionInteraction(InteractionFunction):
    """Convolutional layers that reduce the outer product of p and q to one position, then a linear output.

    A layer's weights have one row per kernel position (in row-major order) and input channel, then the bias.
    """

    channel_count: int
    initialization: Initialization

    def count_floats_per_pair(self, device: str) -> int:
        return 2 * self.dim if device == "cpu" else self.dim**2 // 4 * self.channel_count

    def initialize_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        channel_count, later_layer_count = self.channel_count, self.dim.bit_length() - 2
        first_layer = draw_truncated_normal(5, channel_count, _INITIAL_SCALE, rng)
        output = draw_truncated_normal(1, channel_count, _INITIAL_SCALE, rng)[0]
        rows_per_layer = 4 * channel_count + 1
        later_layers = draw_truncated_normal(
            later_layer_count * rows_per_layer, channel_count, _INITIAL_SCALE, rng
        )
        later_layers = later_layers.reshape(later_layer_count, rows_per_layer, channel_count)
        first_layer[-1] = later_layers[:, -1] = _INITIAL_BIAS
        if self.initialization == "dot":
            # Two channels carry the positive and the negative part of the sum along the diagonal.
            signs = np.array([1, -1])
            first_layer[:, :2] = later_layers[:, :, :2] = 0
            first_layer[[0, 3], :2], output[:2] = signs, signs
            for first_row in (0, 3 * channel_count):  # the two kernel positions on the diagonal
                later_layers[:, first_row : first_row + 2, :2] = np.outer(signs, signs)
            output[2:] /= 10
        return {"first layer": first_layer, "later layers": later_layers, "output": output}

    def __call__(self, weights: Weights, p: Tensor, q: Tensor, pairs: Pairs) -> Tensor:
        p, q = torch.broadcast_tensors(*pairs.align(p, q))  # type: ignore[no-untyped-call]
        operands = (
            p.reshape(-1, self.dim),
            q.reshape(-1, self.dim),
            weights["first layer"],
            weights["later layers"],
        )
        features: Tensor = _KernelTower.apply(*operands) if p.is_cpu else apply_tower(*operands)
        return (features @ weights["output"]).view(p.shape[:-1])

    def compute_bpr_gradients(
        self, weights: Mapping[str, Array], table: Array, batch: IndexedTriples
    ) -> tuple[float, Array, Mapping[str, Array]]:
        """Implement `ClosedFormGradients`, with the same rounding as autograd."""
        tower, items = ConvolutionTower(weights["first layer"], weights["later layers"]), batch.items.ravel()
        p, q = (table.take(batch.rows[indices], axis=0) for indices in (np.tile(batch.users, 2), items))
        features, output_weights = map(torch.from_numpy, (tower.compute_features(p, q), weights["output"]))
        positive_scores, negative_scores = (features @ output_weights).view(2, -1)
        differences = negative_scores - positive_scores
        slopes = torch.ops.aten.softplus_backward(torch.ones_like(differences), differences, 1, 20)
        grad_scores = torch.cat([-slopes, slopes])
        grad_p, grad_q, grad_first_layer, grad_later_layers = tower.compute_gradients(
            p, q, torch.outer(grad_scores, output_weights).numpy()
        )
        grad_rows = np.zeros((len(batch.rows), self.dim), np.float32)
        add_to_rows(grad_rows, batch.users, np.add(*grad_p.reshape(2, -1, self.dim)))
        add_to_rows(grad_rows, items, grad_q)
        grad_weights = {
            "first layer": grad_first_layer,
            "later layers": grad_later_layers,
            "output": (features.T @ grad_scores).numpy(),
        }
        return float(softplus(differences).sum()), grad_rows, grad_weights


def apply_tower(p: Tensor, q: Tensor, first_layer: Tensor, later_layers: Tensor) -> Tensor:
    """Return the last layer's channels for each pair of rows of `p` and `q`, on any device."""
    layer_count = 1 + len(later_layers)
    # Interleaving the bits of the two indices puts the outer product in Z-order: windows are contiguous.
    feature_maps = p.reshape(-1, *[2, 1] * layer_count) * q.reshape(-1, *[1, 2] * layer_count)
    for weights in (first_layer, *later_layers):
        feature_maps = torch.addmm(
            weights[-1], feature_maps.reshape(-1, len(weights) - 1), weights[:-1]
        ).relu_()
    return feature_maps


class _KernelTower(torch.autograd.Function):
    """`apply_tower` in CPU kernels. It stores no feature maps: recomputing them beats loading them."""

    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        p, q, first_layer, later_layers = (operand.detach().contiguous().numpy() for operand in operands)
        ctx.tower, ctx.pairs = ConvolutionTower(first_layer, later_layers), (p, q)
        return torch.from_numpy(ctx.tower.compute_features(p, q))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        gradients = ctx.tower.compute_gradients(*ctx.pairs, grad_outputs[0].contiguous().numpy())
        return tuple(map(torch.from_numpy, gradients))
