"""The convolution layer, and the selection and construction of convolution stacks."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.core.spaces import Image
from headstart.networks.layers import ACTIVATIONS, Activation, Linear, concatenate_features


class ConvLayerSpec(NamedTuple):
    """The shape of one convolution. `channels` counts its output channels."""

    channels: int
    kernel_size: int
    stride: int
    padding: int = 0

    def __str__(self) -> str:
        return ":".join(map(str, self if self.padding else self[:-1]))


NATURE_DQN_LAYERS = (ConvLayerSpec(32, 8, 4), ConvLayerSpec(64, 4, 2), ConvLayerSpec(64, 3, 1))
HALVING_CHANNELS = (16, 32, 32, 64, 64, 64)
MAX_FEATURE_MAP_SIDE = 6  # Halving stops once the shorter side is at most this.
MAX_GRID_IMAGE_SIDE = 12  # In an image this small each pixel is a grid cell, so the stride is 1.


@register_schema("network.conv")
class Conv(eqx.Module):
    """A 2D convolution over (..., height, width, channels).

    It is computed as space-to-depth, shifted slices and one matrix product, because XLA's own
    convolution is 10 to 20 times slower inside a compiled loop on the CPU. The weights cover
    `span * stride` pixels per side; those beyond `kernel_size` are masked.
    """

    linear: Linear
    stride: int = eqx.field(static=True)
    kernel_size: int = eqx.field(static=True)
    padding: int = eqx.field(static=True)

    def __init__(self, input_channels: int, layer: ConvLayerSpec, rng: np.random.Generator) -> None:
        self.stride = layer.stride
        self.kernel_size = layer.kernel_size
        self.padding = layer.padding
        input_size = input_channels * (self.span * self.stride) ** 2
        self.linear = Linear(input_size, layer.channels, rng, gain=math.sqrt(2))

    @property
    def span(self) -> int:
        """The kernel size in strides, rounded up."""
        return math.ceil(self.kernel_size / self.stride)

    def compute_output_size(self, input_size: int) -> int:
        """Return the output height or width for an input height or width."""
        return (input_size + 2 * self.padding - self.kernel_size) // self.stride + 1

    def __call__(self, images: Array) -> Array:
        weight = self.linear.weight
        masked_pixel_count = self.span * self.stride - self.kernel_size
        if masked_pixel_count:
            weight = weight * self._create_kernel_mask(images.shape[-1])[:, None]
        if masked_pixel_count or self.padding:
            side_padding = (self.padding, self.padding + masked_pixel_count)
            images = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [side_padding, side_padding, (0, 0)])
        return jnp.matmul(self._extract_patches(images), weight) + self.linear.bias

    def _create_kernel_mask(self, channel_count: int) -> np.ndarray:
        is_in_kernel = np.arange(self.span * self.stride).reshape(self.span, self.stride) < self.kernel_size
        return np.einsum("iy,jx->ijyx", is_in_kernel, is_in_kernel).repeat(channel_count).astype(np.float32)

    def _extract_patches(self, images: Array) -> Array:
        *batch_shape, height, width, _ = images.shape
        stride = self.stride
        row_count, column_count = height // stride, width // stride
        cells = images[..., : row_count * stride, : column_count * stride, :]
        cells = cells.reshape(*batch_shape, row_count, stride, column_count, -1)
        cells = cells.swapaxes(-3, -2).reshape(*batch_shape, row_count, column_count, -1)
        output_height, output_width = row_count - self.span + 1, column_count - self.span + 1
        shifted_cells = (
            cells[..., row : row + output_height, column : column + output_width, :]
            for row, column in product(range(self.span), repeat=2)
        )
        return concatenate_features(*shifted_cells)


def parse_conv_layer(text: str) -> ConvLayerSpec:
    """Parse one value of `--convolutions`."""
    match = re.fullmatch(r"([1-9]\d*):([1-9]\d*):([1-9]\d*)(?::(\d+))?", text)
    if not match:
        raise InputError(f"--convolutions: expected CHANNELS:KERNEL:STRIDE[:PADDING], got {text!r}.")
    return ConvLayerSpec(*map(int, match.groups("0")))


def select_halving_layers(side: int) -> list[ConvLayerSpec]:
    """Return layers that shrink an image's shorter `side` to at most `MAX_FEATURE_MAP_SIDE`."""
    layers = []
    for channels in HALVING_CHANNELS:
        if side > MAX_FEATURE_MAP_SIDE:
            stride = 4 if side >= 64 else 2
            layers.append(ConvLayerSpec(channels, 2 * stride, stride))
            side = side // stride - 1
    return layers


def select_default_layers(spatial_shape: Sequence[int]) -> list[ConvLayerSpec]:
    """Return the online algorithms' default layers for an image of (height, width) `spatial_shape`."""
    if min(spatial_shape) <= MAX_GRID_IMAGE_SIDE:
        return [ConvLayerSpec(16, 3, 1)]
    return select_halving_layers(min(spatial_shape))


def create_conv_stack(
    image: Image, layers: Sequence[ConvLayerSpec], rng: np.random.Generator, resolution_hint: str
) -> tuple[tuple[Conv, ...], int]:
    """Return the convolutions for `image` and the size of their flattened output.

    If `layers` leave no pixel, raise an `InputError` that ends with `resolution_hint`.
    """
    convolutions = []
    spatial_shape, channel_count = image.spatial_shape, image.channel_count
    for layer in layers:
        convolution = Conv(channel_count, layer, rng)
        convolutions.append(convolution)
        spatial_shape, channel_count = (
            tuple(map(convolution.compute_output_size, spatial_shape)),
            layer.channels,
        )
    if min(spatial_shape) < 1:
        raise InputError(
            f"--convolutions: the layers {' '.join(map(str, layers))} reduce an image of "
            f"{image.spatial_shape} to {spatial_shape}; expected at least 1 pixel per side. {resolution_hint}"
        )
    return tuple(convolutions), math.prod(spatial_shape) * channel_count


def apply_conv_stack(convolutions: Sequence[Conv], activation: Activation, images: Array) -> Array:
    """Map images of shape (..., height, width, channels) to flat features."""
    features = images
    for convolution in convolutions:
        features = ACTIVATIONS[activation](convolution(features))
    return features.reshape(*features.shape[:-3], -1)
