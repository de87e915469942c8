"""Dense layers and standardization. All accept any number of leading batch axes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.task_spec import ColumnStatistics

type Activation = Literal["silu", "relu", "celu"]

ACTIVATIONS = {"silu": jax.nn.silu, "relu": jax.nn.relu, "celu": jax.nn.celu}
# From this layer width on, stacked networks train faster with the batch on the last axis.
MIN_TRANSPOSED_WIDTH = 128


def concatenate_features(*arrays: Array) -> Array:
    """Concatenate along the last axis."""
    return jnp.concatenate(arrays, axis=-1)


@register_schema("network.scaler")
class Scaler(eqx.Module):
    """Standardizes inputs as `(x - mean) / std`. A column with `std == 0` maps to 0.

    Gradient steps never change a `Scaler`, wherever it is nested in a network.
    """

    mean: Any
    std: Any

    @classmethod
    def from_statistics(cls, *statistics: ColumnStatistics) -> Self:
        """Create a scaler for the concatenated columns of `statistics`."""
        means = np.hstack([columns.mean for columns in statistics])
        return cls(means, np.hstack([columns.std for columns in statistics]))

    def __call__(self, values: Array) -> Array:
        return (values - self.mean) * jnp.where(self.std > 0, jnp.reciprocal(self.std), 0)

    def denormalize_values(self, values: Array) -> Array:
        """Map standardized values back to their original units."""
        return values * self.std + self.mean


@register_schema("network.linear")
class Linear(eqx.Module):
    """An affine layer, with weights drawn from `N(0, gain² / input_size)`.

    If `member_count > 0`, it stacks that many independent layers and takes inputs of shape
    (member, batch, input_size).
    """

    weight: Any
    bias: Any

    def __init__(
        self,
        input_size: int,
        output_size: int,
        rng: np.random.Generator,
        gain: float = 1,
        member_count: int = 0,
    ) -> None:
        weight_shape = (member_count, input_size, output_size) if member_count else (input_size, output_size)
        self.weight = rng.normal(0, gain / math.sqrt(input_size), weight_shape).astype(np.float32)
        self.bias = np.zeros((member_count, 1, output_size) if member_count else output_size, np.float32)

    def __call__(self, inputs: Array) -> Array:
        return jnp.matmul(inputs, self.weight) + self.bias

    def apply_transposed(self, inputs: Array) -> Array:
        """Apply stacked layers to (member, input_size, batch), so the weight gradient needs no transpose."""
        return jnp.matmul(self.weight.mT, inputs) + self.bias.mT


@register_schema("network.mlp")
class MLP(eqx.Module):
    """A multilayer perceptron with a linear output layer.

    Args:
        layer_sizes: The input size, each hidden size and the output size.
        output_gain: The initialization gain of the output layer. At 0 the network starts at zero.
        member_count: If positive, stack that many independent networks, as `Linear` does.
        layer_norm: Standardize the output of each hidden layer.
    """

    layers: tuple[Linear, ...]
    activation: Activation = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(
        self,
        layer_sizes: Sequence[int],
        activation: Activation,
        rng: np.random.Generator,
        output_gain: float = 1,
        member_count: int = 0,
        layer_norm: bool = False,
    ) -> None:
        *hidden_shapes, output_shape = pairwise(layer_sizes)
        hidden_layers = [Linear(*shape, rng, member_count=member_count) for shape in hidden_shapes]
        self.layers = (*hidden_layers, Linear(*output_shape, rng, output_gain, member_count))
        self.activation = activation
        self.layer_norm = layer_norm

    def select_member(self, index: int) -> Self:
        """Return one of the stacked networks as an unstacked network."""
        member = jax.tree.map(lambda stacked: stacked[index], self)
        return eqx.tree_at(
            lambda mlp: [layer.bias for layer in mlp.layers], member, replace_fn=lambda bias: bias[0]
        )

    def __call__(self, inputs: Array) -> Array:
        first_weight = self.layers[0].weight
        if first_weight.ndim == 3 and first_weight.shape[-1] >= MIN_TRANSPOSED_WIDTH:
            return self._apply_layers(inputs.mT, is_transposed=True).mT
        return self._apply_layers(inputs, is_transposed=False)

    def _apply_layers(self, features: Array, is_transposed: bool) -> Array:
        apply_layer = Linear.apply_transposed if is_transposed else Linear.__call__
        for layer in self.layers[:-1]:
            features = ACTIVATIONS[self.activation](apply_layer(layer, features))
            if self.layer_norm:  # The next layer supplies the usual gain and offset.
                features = jax.nn.standardize(features, axis=-2 if is_transposed else -1)
        return apply_layer(self.layers[-1], features)
