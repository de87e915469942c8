import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from headstart.core.errors import InputError
from headstart.core.spaces import Image
from headstart.networks.convolutions import (
    NATURE_DQN_LAYERS,
    Conv,
    ConvLayerSpec,
    create_conv_stack,
    parse_conv_layer,
)


@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 1), st.integers(9, 12), st.integers(9, 12))
def test_conv_equals_sliding_window_convolution(stride, kernel_size, padding, height, width):
    conv = Conv(2, ConvLayerSpec(3, kernel_size, stride, padding), np.random.default_rng(0))
    images = np.random.default_rng(1).normal(size=(2, height, width, 2)).astype(np.float32)
    span = conv.span
    kernel = conv.linear.weight.reshape(span, span, stride, stride, 2, 3).swapaxes(1, 2)
    kernel = kernel.reshape(span * stride, span * stride, 2, 3)[:kernel_size, :kernel_size]
    padded = np.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = sliding_window_view(padded, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    outputs = conv(images)
    np.testing.assert_allclose(outputs, np.einsum("bhwcij,ijco->bhwo", windows, kernel), atol=1e-5)
    assert outputs.shape[1:3] == (conv.compute_output_size(height), conv.compute_output_size(width))


def test_layer_text_is_parsed_with_optional_padding():
    assert parse_conv_layer("16:3:1") == ConvLayerSpec(16, 3, 1, 0)
    assert str(parse_conv_layer("8:4:2:1")) == "8:4:2:1"
    with pytest.raises(InputError, match=r"--convolutions.*'16:0:1'"):
        parse_conv_layer("16:0:1")


def test_conv_stack_rejects_an_image_that_is_too_small():
    rng = np.random.default_rng(0)
    assert create_conv_stack(Image((36, 36)), NATURE_DQN_LAYERS, rng, "")[1] == 64
    with pytest.raises(InputError, match=r"--convolutions.*\(35, 36\)"):
        create_conv_stack(Image((35, 36)), NATURE_DQN_LAYERS, rng, "")
