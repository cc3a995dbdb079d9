"""ConvNCF's interaction function as its paper states it, with `nn.Conv2d`."""

import torch
from torch import nn


class Conv2dTower(nn.Module):
    """A reference implementation that copies the weights of a `ConvolutionInteraction`."""

    def __init__(self, weights):
        super().__init__()
        self.layers = nn.ModuleList()
        for layer_weights in (weights["first layer"], *weights["later layers"]):
            layer_weights = torch.as_tensor(layer_weights, dtype=torch.float32).detach()
            layer = nn.Conv2d(len(layer_weights) // 4, layer_weights.shape[1], kernel_size=2, stride=2)
            layer.weight.data = (
                layer_weights[:-1].reshape(2, 2, -1, layer_weights.shape[1]).permute(3, 2, 0, 1).contiguous()
            )
            layer.bias.data = layer_weights[-1].clone()
            self.layers.append(layer)
        self.output = nn.Parameter(torch.as_tensor(weights["output"], dtype=torch.float32).detach().clone())

    def forward(self, p, q):
        feature_maps = (p[:, :, None] * q[:, None, :])[:, None]
        for layer in self.layers:
            feature_maps = torch.relu(layer(feature_maps))
        return feature_maps.flatten(1) @ self.output

    def get_gradients(self):
        """Return the gradients in the layout of the constructor's `weights`."""
        first_layer, *later_layers = (
            torch.cat([layer.weight.grad.permute(2, 3, 1, 0).flatten(0, 2), layer.bias.grad[None]])
            for layer in self.layers
        )
        stacked = (
            torch.stack(later_layers)
            if later_layers
            else torch.empty(0, 4 * first_layer.shape[1] + 1, first_layer.shape[1])
        )
        return {"first layer": first_layer, "later layers": stacked, "output": self.output.grad}
