"""The image encoder and decoder."""

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.dynamics.latent.autoencoder import select_patch_layers
from support.world_models import (
    TINY_OPTIONS,
    create_world_model,
)


def test_decoder_is_transposed_convolution_with_paper_shapes():
    space = hs.Dict({"frame": hs.Image((64, 64, 3))})
    autoencoder = create_world_model(hs.PlaNet.preset("paper"), space)[1].model.autoencoder
    assert autoencoder.embedding_size == 1024
    assert autoencoder.image_decoders["frame"].feature_map_shapes == (
        (64, 64, 3),
        (30, 30, 32),
        (13, 13, 64),
        (5, 5, 128),
        (1, 1, 1024),
    )

    algorithm = hs.Dreamer(**TINY_OPTIONS, deconvolutions=["1:3:2"], activation="relu")
    decoder = create_world_model(algorithm, hs.Dict({"frame": hs.Image((5, 5))}))[
        1
    ].model.autoencoder.image_decoders["frame"]
    ones = jax.tree.map(np.ones_like, decoder)
    overlaps = np.array([1, 1, 2, 1, 1])
    np.testing.assert_allclose(ones(np.zeros(8))[..., 0], np.outer(overlaps, overlaps) + 1)


@pytest.mark.parametrize("spatial_shape", [(64, 64), (84, 84), (120, 160), (49, 50), (27, 7)])
def test_default_convolutions_cover_every_pixel(spatial_shape):
    sides = np.array(spatial_shape)
    for _, kernel, stride, padding in select_patch_layers(spatial_shape):
        outputs = (sides + 2 * padding - kernel) // stride + 1
        assert (outputs * stride - padding >= sides).all()
        sides = outputs
    assert sides.min() <= 6
