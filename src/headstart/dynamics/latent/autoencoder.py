"""The encoder from an observation to an embedding, and the decoders from a latent to an observation."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Image
from headstart.networks.convolutions import MAX_FEATURE_MAP_SIDE, Conv, ConvLayerSpec
from headstart.networks.encoders import FeatureExtractor
from headstart.networks.layers import ACTIVATIONS, MLP, Activation, Linear
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation

MIN_SIDE_FOR_STRIDE_4 = 48


def select_patch_layers(spatial_shape: Sequence[int]) -> list[ConvLayerSpec]:
    """Return convolutions whose kernels don't overlap: on a CPU, copying pixels is most of the cost."""
    layers: list[ConvLayerSpec] = []
    sides = np.array(spatial_shape)
    while sides.min() > MAX_FEATURE_MAP_SIDE:
        stride = 4 if sides.min() >= MIN_SIDE_FOR_STRIDE_4 else 2
        # The smallest padding with which the patches cover every pixel.
        padding = next(size for size in range(stride) if ((sides + 2 * size) % stride <= size).all())
        layers.append(ConvLayerSpec(32 if layers else 16, stride, stride, padding))
        sides = (sides + 2 * padding) // stride
    return layers or [ConvLayerSpec(16, 1, 1)]


@register_schema("latent.image_decoder")
class ImageDecoder(eqx.Module):
    """Transposed convolutions. Each is the VJP of a `Conv`, and so is as fast inside a compiled loop."""

    input_layer: Linear
    convolutions: tuple[Conv, ...]  # Ordered from the image toward the latent.
    biases: tuple[Any, ...]  # Of each transposed convolution: per pixel for the image, else per channel.
    feature_map_shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)  # The image's is first.
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        latent_size: int,
        image: Image,
        convolutions: Sequence[Conv],
        activation: Activation,
        rng: np.random.Generator,
    ) -> None:
        shapes = [(*image.spatial_shape, image.channel_count)]
        for convolution in convolutions:
            spatial_shape = map(convolution.compute_output_size, shapes[-1][:2])
            shapes.append((*spatial_shape, len(convolution.linear.bias)))
        self.input_layer = Linear(latent_size, math.prod(shapes[-1]), rng)
        self.convolutions = tuple(convolutions)
        bias_shapes = [shapes[0], *(shape[-1:] for shape in shapes[1:-1])]
        self.biases = tuple(np.zeros(shape, np.float32) for shape in bias_shapes)
        self.feature_map_shapes = tuple(shapes)
        self.activation = activation

    def __call__(self, latent: Array) -> Array:
        """Return normalized images of shape (..., height, width, channels)."""
        return self.apply_outer_layers(self.apply_inner_layers(latent))

    def apply_inner_layers(self, latent: Array) -> Array:
        """Apply the layers on feature maps of at most 2 pixels a side, which are fastest on a whole batch."""
        features = self.input_layer(latent).reshape(*latent.shape[:-1], *self.feature_map_shapes[-1])
        return self._apply_layers(features, range(self._outer_layer_count, len(self.convolutions)))

    def apply_outer_layers(self, features: Array) -> Array:
        """Map the result of `apply_inner_layers` to images."""
        return self._apply_layers(features, range(self._outer_layer_count))

    @property
    def _outer_layer_count(self) -> int:
        return sum(min(shape[:2]) > 2 for shape in self.feature_map_shapes[1:])

    def _apply_layers(self, features: Array, layer_indices: range) -> Array:
        for index in reversed(layer_indices):
            zeros = jnp.zeros((*features.shape[:-3], *self.feature_map_shapes[index]))
            _, apply_transposed = jax.vjp(self.convolutions[index], zeros)
            features = apply_transposed(ACTIVATIONS[self.activation](features))[0] + self.biases[index]
        return features


@register_schema("latent.autoencoder")
class ObservationAutoencoder(eqx.Module):
    """Encodes and decodes normalized observations. Without a vector part, both MLPs are `None`.

    `encoder_layers` and `decoder_layers` are "CHANNELS:KERNEL:STRIDE[:PADDING]", both ordered from
    the image toward the latent; if empty, `select_patch_layers` chooses them.
    """

    vector_encoder: MLP | None
    feature_extractor: FeatureExtractor
    vector_decoder: MLP | None
    image_decoders: dict[str, ImageDecoder]
    embedding_size: int = eqx.field(static=True)

    def __init__(
        self,
        normalizer: ObservationNormalizer,
        latent_size: int,
        embedding_sizes: Sequence[int],
        encoder_layers: Sequence[str],
        decoder_layers: Sequence[str],
        activation: Activation,
        rng: np.random.Generator,
    ) -> None:
        self.feature_extractor = FeatureExtractor(
            normalizer, encoder_layers, activation, rng, select_patch_layers
        )
        decoder_template = FeatureExtractor(normalizer, decoder_layers, activation, rng, select_patch_layers)
        self.image_decoders = {
            key: ImageDecoder(latent_size, image, decoder_template.convolutions[key], activation, rng)
            for key, image in normalizer.select_parts(Image).items()
        }
        vector_size = normalizer.vector_size
        image_feature_size = self.feature_extractor.output_size - vector_size
        if vector_size:
            self.vector_encoder = MLP([vector_size, *embedding_sizes], activation, rng)
            self.vector_decoder = MLP([latent_size, *embedding_sizes[:-1], vector_size], activation, rng)
            self.embedding_size = image_feature_size + embedding_sizes[-1]
        else:
            self.vector_encoder = self.vector_decoder = None
            self.embedding_size = image_feature_size

    def encode_observation(self, obs: NormalizedObservation) -> Array:
        """Return the embedding, with the shape (..., embedding_size)."""
        if self.vector_encoder is not None:
            obs = obs._replace(vector=self.vector_encoder(obs.vector))
        return self.feature_extractor(obs)

    def decode_vector(self, latent: Array) -> Array:
        """Return the prediction of `NormalizedObservation.vector`."""
        return latent[..., :0] if self.vector_decoder is None else self.vector_decoder(latent)

    def decode_images(self, latent: Array) -> dict[str, Array]:
        """Return the prediction of `NormalizedObservation.images`."""
        return {key: decoder(latent) for key, decoder in self.image_decoders.items()}
