"""A multilayer perceptron whose weights are drawn from a NumPy generator, so that all devices start alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from recbench import Array

Activation = Callable[[Tensor], Tensor]
# Takes a generator, the fan-in and the fan-out, and returns a weight matrix of shape (fan-in, fan-out).
Initializer = Callable[[np.random.Generator, int, int], Array]


def draw_glorot_uniform(rng: np.random.Generator, fan_in: int, fan_out: int) -> Array:
    """Draw uniform weights of variance 2 / (`fan_in` + `fan_out`)."""
    bound = (6 / (fan_in + fan_out)) ** 0.5
    return rng.uniform(-bound, bound, (fan_in, fan_out))


def draw_glorot_normal(rng: np.random.Generator, fan_in: int, fan_out: int) -> Array:
    """Draw normal weights of variance 2 / (`fan_in` + `fan_out`)."""
    return rng.normal(0, (2 / (fan_in + fan_out)) ** 0.5, (fan_in, fan_out))


def draw_he_normal(rng: np.random.Generator, fan_in: int, fan_out: int) -> Array:
    """Draw normal weights of variance 2 / `fan_in`, which suits ReLU."""
    return rng.normal(0, (2 / fan_in) ** 0.5, (fan_in, fan_out))


def initialize_layers(
    widths: Iterable[int], initializer: Initializer, rng: np.random.Generator
) -> list[Array]:
    """Return a random weight matrix and a zero bias for each layer, in the order of `Perceptron.parameters`.

    Args:
        widths: The width of the input, then of each layer's output.
        initializer: Draws one weight matrix. It is called for the layers in order.
        rng: The generator that is passed to `initializer`.
    """
    parameters = []
    for fan_in, fan_out in pairwise(widths):
        parameters += [initializer(rng, fan_in, fan_out), np.zeros(fan_out)]
    return parameters


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Fully connected layers with `activation` between them. The last layer's output is not activated.

    Attributes:
        parameters: The weight matrix, of shape (fan-in, fan-out), and then the bias of each layer.
        activation: An elementwise function. It may work in place.
    """

    parameters: Sequence[Tensor]
    activation: Activation

    @classmethod
    def from_arrays(cls, arrays: Iterable[Array], activation: Activation, device: str) -> Self:
        """Create a perceptron whose parameters are trainable float32 copies of `arrays` on `device`."""
        parameters = [
            torch.tensor(array, dtype=torch.float32, device=device, requires_grad=True) for array in arrays
        ]
        return cls(parameters, activation)

    def to_arrays(self) -> list[Array]:
        """Return NumPy copies of the parameters."""
        return [parameter.detach().cpu().numpy().copy() for parameter in self.parameters]

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the layers to the last axis of `inputs`."""
        hidden = inputs
        for index, (weight, bias) in enumerate(batched(self.parameters, 2, strict=True)):
            hidden = linear(self.activation(hidden) if index else hidden, weight.T, bias)
        return hidden
