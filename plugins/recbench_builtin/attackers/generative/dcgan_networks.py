"""The DCGAN's generator and discriminator, which treat a profile as a single-channel image."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

NOISE_DIM = 100
_CHANNEL_COUNTS = (1, 64, 128, 256, 512)
_MAX_ASPECT_RATIO = 4

Shape = tuple[int, int]


def compute_image_shape(n_items: int) -> Shape:
    """Return the most nearly square shape with one pixel per item; a padded square if that is too narrow."""
    side = math.isqrt(n_items)
    height = max(divisor for divisor in range(1, side + 1) if n_items % divisor == 0)
    if n_items > _MAX_ASPECT_RATIO * height**2:
        height = side
    return height, math.ceil(n_items / height)


def _compute_feature_map_shapes(n_items: int) -> list[Shape]:
    """Return the image's shape, and then the shape after every stride-2 convolution."""
    height, width = compute_image_shape(n_items)
    return [
        (math.ceil(height / 2**layer), math.ceil(width / 2**layer)) for layer in range(len(_CHANNEL_COUNTS))
    ]


class GeneratorNetwork(nn.Module):
    """Maps noise vectors to profiles, with values from -1 (unrated) to 1 (the highest level)."""

    def __init__(self, n_items: int) -> None:
        super().__init__()
        self.n_items, self.shapes = n_items, _compute_feature_map_shapes(n_items)[::-1]
        channel_counts = _CHANNEL_COUNTS[::-1]
        self.dense = nn.Linear(NOISE_DIM, channel_counts[0] * math.prod(self.shapes[0]))
        self.norms = nn.ModuleList(nn.BatchNorm2d(channel_count) for channel_count in channel_counts[:-1])
        # A bias before batch normalisation would have no effect.
        self.convolutions = nn.ModuleList(
            nn.ConvTranspose2d(in_channels, out_channels, 5, stride=2, padding=2, bias=out_channels == 1)
            for in_channels, out_channels in pairwise(channel_counts)
        )

    def forward(self, noise: Tensor) -> Tensor:
        images = self.dense(noise).view(len(noise), *self.shapes[0], -1).permute(0, 3, 1, 2)
        for norm, convolution, shape in zip(self.norms, self.convolutions, self.shapes[1:], strict=True):
            images = convolution(norm(images).relu_(), output_size=shape)
        return torch.tanh(images.flatten(1)[:, : self.n_items])


class DiscriminatorNetwork(nn.Module):
    """Maps every profile to the log-odds that it is real."""

    def __init__(self, n_items: int) -> None:
        super().__init__()
        shapes = _compute_feature_map_shapes(n_items)
        self.shape = shapes[0]
        self.layers = nn.Sequential()
        for in_channels, out_channels in pairwise(_CHANNEL_COUNTS):
            self.layers.append(
                nn.Conv2d(in_channels, out_channels, 5, stride=2, padding=2, bias=in_channels == 1)
            )
            if in_channels > 1:
                self.layers.append(nn.BatchNorm2d(out_channels))
            self.layers.append(nn.LeakyReLU(0.2, inplace=True))
        self.dense = nn.Linear(_CHANNEL_COUNTS[-1] * math.prod(shapes[-1]), 1)

    def forward(self, profiles: Tensor) -> Tensor:
        # Padding pixels mean "unrated" in real and fake images, so they cannot reveal the label.
        pixels = functional.pad(profiles, (0, math.prod(self.shape) - profiles.shape[1]), value=-1)
        images = pixels.view(len(profiles), *self.shape, 1).permute(0, 3, 1, 2)
        logits: Tensor = self.dense(self.layers(images).permute(0, 2, 3, 1).flatten(1))
        return logits[:, 0]
