"""Encoders from an observation to one feature vector.

`ObservationEncoder` standardizes with the fixed statistics of a log. `FeatureExtractor` takes the
output of an `ObservationNormalizer`, whose statistics change during online training.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Box, Choice, Image, Space, get_subspaces, split_observation
from headstart.core.task_spec import ColumnStatistics, TaskSpec
from headstart.networks.convolutions import (
    NATURE_DQN_LAYERS,
    Conv,
    ConvLayerSpec,
    apply_conv_stack,
    create_conv_stack,
    parse_conv_layer,
    select_default_layers,
    select_halving_layers,
)
from headstart.networks.layers import Activation, Scaler, concatenate_features
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation, flatten_part, move_channels_last

type ConvArchitecture = Literal["halving", "nature"]


@register_schema("network.box_encoder")
class BoxEncoder(eqx.Module):
    """Flattens and standardizes numbers."""

    scaler: Scaler
    space: Box = eqx.field(static=True)

    @property
    def output_size(self) -> int:
        return self.space.size

    def __call__(self, values: Array) -> Array:
        return self.scaler(flatten_part(self.space, values))


@register_schema("network.discrete_encoder")
class DiscreteEncoder(eqx.Module):
    """One-hot encodes ids. An unknown id maps to all zeros."""

    space: Choice = eqx.field(static=True)

    @property
    def output_size(self) -> int:
        return self.space.size

    def __call__(self, ids: Array) -> Array:
        return (ids[..., None] == np.array(self.space.ids, np.int32)).astype(jnp.float32)


@register_schema("network.image_encoder")
class ImageEncoder(eqx.Module):
    """Standardizes pixels and applies convolutions."""

    scaler: Scaler
    convolutions: tuple[Conv, ...]
    space: Image = eqx.field(static=True)
    output_size: int = eqx.field(static=True)

    def __init__(
        self,
        space: Image,
        statistics: ColumnStatistics,
        architecture: ConvArchitecture,
        rng: np.random.Generator,
    ) -> None:
        layers = (
            NATURE_DQN_LAYERS if architecture == "nature" else select_halving_layers(min(space.spatial_shape))
        )
        self.convolutions, self.output_size = create_conv_stack(
            space, layers, rng, "nature needs images of at least 36 by 36. Choose halving."
        )
        self.scaler = Scaler.from_statistics(statistics)
        self.space = space

    def __call__(self, images: Array) -> Array:
        pixels = self.scaler(move_channels_last(self.space, images))
        return apply_conv_stack(self.convolutions, "relu", pixels)


@register_schema("network.observation_encoder")
class ObservationEncoder(eqx.Module):
    """Encodes each part of an observation, given in the user's units, and concatenates the results."""

    encoders: dict[str, BoxEncoder | DiscreteEncoder | ImageEncoder]
    space: Space = eqx.field(static=True)

    def __init__(
        self, task: TaskSpec, rng: np.random.Generator, architecture: ConvArchitecture = "halving"
    ) -> None:
        self.space = task.observation_space
        self.encoders = {}
        for key, part in get_subspaces(self.space).items():
            match part:
                case Box():
                    self.encoders[key] = BoxEncoder(Scaler.from_statistics(task.statistics.obs[key]), part)
                case Choice():
                    self.encoders[key] = DiscreteEncoder(part)
                case Image():
                    self.encoders[key] = ImageEncoder(part, task.statistics.obs[key], architecture, rng)

    @property
    def output_size(self) -> int:
        return sum(encoder.output_size for encoder in self.encoders.values())

    def __call__(self, obs: Any) -> Array:
        parts = split_observation(self.space, obs)
        return concatenate_features(*(self.encoders[key](values) for key, values in parts.items()))


@register_schema("network.feature_extractor")
class FeatureExtractor(eqx.Module):
    """Concatenates a normalized observation's vector with the convolved features of its images.

    Each of `layers` is "CHANNELS:KERNEL:STRIDE[:PADDING]". If there are none, `select_layers`
    chooses them from each image's (height, width).
    """

    convolutions: dict[str, tuple[Conv, ...]]
    activation: Activation = eqx.field(static=True)
    output_size: int = eqx.field(static=True)

    def __init__(
        self,
        normalizer: ObservationNormalizer,
        layers: Sequence[str],
        activation: Activation,
        rng: np.random.Generator,
        select_layers: Callable[[Sequence[int]], Sequence[ConvLayerSpec]] = select_default_layers,
    ) -> None:
        self.convolutions = {}
        self.activation = activation
        self.output_size = normalizer.vector_size
        for key, image in normalizer.select_parts(Image).items():
            layer_specs = [parse_conv_layer(layer) for layer in layers] or select_layers(image.spatial_shape)
            self.convolutions[key], feature_count = create_conv_stack(
                image, layer_specs, rng, "Give smaller kernels or strides."
            )
            self.output_size += feature_count

    def __call__(self, obs: NormalizedObservation) -> Array:
        image_features = [
            apply_conv_stack(self.convolutions[key], self.activation, images)
            for key, images in sorted(obs.images.items())
        ]
        return concatenate_features(obs.vector, *image_features)
