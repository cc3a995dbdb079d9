"""Leg-UP's generators: autoencoders with a differentiable discretisation of their output."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, embedding, normalize

from recbench_builtin.numerics.perceptron import Perceptron, draw_glorot_normal, initialize_layers

_RATING_HIDDEN_WIDTH = 125
_INTERACTION_HIDDEN_WIDTH = 512
_MIN_THRESHOLD_GAP = 1e-4
_POSITIVE_WEIGHT = 20.0


class Generator(Protocol):
    """Maps templates to profiles. Both are users x items tensors of levels, in which 0 means unrated."""

    parameters: list[Tensor]

    def __call__(self, templates: Tensor) -> Tensor:
        """Return the discrete profiles, which have a surrogate gradient."""

    def compute_selection_scores(self, templates: Tensor) -> Tensor:
        """Return the priority of every entry, which is positive if and only if its level is."""

    def compute_reconstruction_loss(self, templates: Tensor) -> Tensor:
        """Return the pre-training loss."""


def apply_step_function(values: Tensor) -> Tensor:
    """Return 1 where `values` is positive and 0 elsewhere, with the gradient of tanh."""
    smooth = values.tanh()
    return (values > 0) + (smooth - smooth.detach())


def create_network(widths: tuple[int, ...], rng: np.random.Generator, device: str) -> Perceptron:
    """Create a ReLU perceptron with the input width `widths[0]`."""
    return Perceptron.from_arrays(initialize_layers(widths, draw_glorot_normal, rng), torch.relu, device)


class RatingGenerator:
    """Generates the ratings of a template's items, and rounds them by thresholds that every item learns."""

    def __init__(self, n_items: int, level_count: int, rng: np.random.Generator, device: str) -> None:
        self._autoencoder = create_network((n_items, _RATING_HIDDEN_WIDTH, n_items), rng, device)
        # Column 0 is the lowest threshold, and the others are the gaps to the next ones.
        self._threshold_steps = torch.ones(n_items, level_count - 1, device=device, requires_grad=True)
        self._levels = torch.arange(1, level_count + 1, device=device)
        self.parameters = [*self._autoencoder.parameters, self._threshold_steps]

    def __call__(self, templates: Tensor) -> Tensor:
        levels = (self._compute_level_indicators(templates) * self._levels).sum(dim=1)
        return torch.zeros_like(templates).masked_scatter(templates > 0, levels)

    def compute_selection_scores(self, templates: Tensor) -> Tensor:
        return templates

    def compute_reconstruction_loss(self, templates: Tensor) -> Tensor:
        return cross_entropy(self._compute_level_indicators(templates), templates[templates > 0].long() - 1)

    def _compute_level_indicators(self, templates: Tensor) -> Tensor:
        """Return a one-hot row over the levels for every rated entry of `templates`, in row-major order."""
        is_rated = templates > 0
        values = (self._autoencoder(normalize(templates))[is_rated].tanh() + 1) * (len(self._levels) / 2)
        gaps = self._threshold_steps[:, 1:].relu() + _MIN_THRESHOLD_GAP
        thresholds = torch.cat([self._threshold_steps[:, :1], gaps], dim=1).cumsum(dim=1)
        is_above = apply_step_function(values[:, None] - embedding(is_rated.nonzero()[:, 1], thresholds))
        # Level n is above the first n - 1 thresholds and below the others.
        indicators = torch.ones(len(values), len(self._levels), device=values.device)
        for index, column in enumerate(is_above.T[..., None], start=1):
            indicators = indicators * torch.where(self._levels > index, column, 1 - column)
        return indicators


class InteractionGenerator:
    """Generates a binary profile over all items, by thresholding the autoencoder's output at 0."""

    def __init__(self, n_items: int, rng: np.random.Generator, device: str) -> None:
        self._autoencoder = create_network((n_items, _INTERACTION_HIDDEN_WIDTH, n_items), rng, device)
        self.parameters = list(self._autoencoder.parameters)

    def __call__(self, templates: Tensor) -> Tensor:
        return apply_step_function(self.compute_selection_scores(templates))

    def compute_selection_scores(self, templates: Tensor) -> Tensor:
        return self._autoencoder(normalize(templates))

    def compute_reconstruction_loss(self, templates: Tensor) -> Tensor:
        logits = self.compute_selection_scores(templates)
        return binary_cross_entropy_with_logits(
            logits, templates, pos_weight=logits.new_tensor(_POSITIVE_WEIGHT)
        )
