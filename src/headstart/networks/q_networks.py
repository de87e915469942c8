"""Networks with one value, or one return distribution, per discrete action."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.networks.encoders import FeatureExtractor
from headstart.networks.layers import ACTIVATIONS, MLP, Linear, concatenate_features
from headstart.networks.observations import NormalizedObservation


@register_schema("network.q_network")
class QNetwork(eqx.Module):
    """A Q-network with an optional dueling head and an optional categorical return distribution.

    The concatenated outputs of `streams` form one row per action, preceded by a row for the state
    value if `is_dueling`. `support` lists the returns of the atoms, and is empty for scalar values.
    """

    encoder: FeatureExtractor
    trunk: MLP | None
    streams: tuple[MLP, ...]
    is_dueling: bool = eqx.field(static=True)
    support: tuple[float, ...] = eqx.field(static=True)

    def __call__(self, obs: NormalizedObservation) -> Array:
        """Return (..., action, atom): logits over the support, or one value if there is no support."""
        features = self.encoder(obs)
        if self.trunk is not None:
            features = ACTIVATIONS[self.trunk.activation](self.trunk(features))
        outputs = concatenate_features(*(stream(features) for stream in self.streams))
        rows = outputs.reshape(*features.shape[:-1], -1, len(self.support) or 1)
        if not self.is_dueling:
            return rows
        value, advantage = jnp.split(rows, [1], axis=-2)
        return value + advantage - advantage.mean(-2, keepdims=True)

    def compute_expected_values(self, outputs: Array) -> Array:
        """Reduce the last (atom) axis of `outputs` to the expected return."""
        if not self.support:
            return outputs.reshape(outputs.shape[:-1])
        return (jax.nn.softmax(outputs) * np.array(self.support, np.float32)).sum(-1)


@register_schema("network.q_ensemble")
class QEnsemble(eqx.Module):
    """Q-networks that share no weights. Every result has a leading member axis.

    For noisy layers (Fortunato et al. 2018), `noise_stds` holds the learned noise scale of each
    parameter of the members' streams.
    """

    members: tuple[QNetwork, ...]
    noise_stds: tuple[Linear, ...] = ()

    @classmethod
    def from_members(cls, members: Sequence[QNetwork], noise_std: float) -> Self:
        """Create an ensemble with noise scales of `noise_std / sqrt(input size)`; 0 disables noise."""
        if not noise_std:
            return cls(tuple(members))

        def create_noise_stds(layer: Linear) -> Linear:
            return jax.tree.map(
                lambda leaf: np.full_like(leaf, noise_std / np.sqrt(len(layer.weight))), layer
            )

        return cls(tuple(members), tuple(map(create_noise_stds, _get_stream_layers(members))))

    def __call__(self, obs: NormalizedObservation) -> Array:
        """Return the members' outputs, with the shape (member, ..., action, atom)."""
        return jnp.stack([member(obs) for member in self.members])

    def compute_expected_values(self, outputs: Array) -> Array:
        """Reduce the last (atom) axis of `outputs` to the expected return."""
        return self.members[0].compute_expected_values(outputs)

    def compute_values(self, obs: NormalizedObservation) -> Array:
        """Return the expected returns, with the shape (member, ..., action)."""
        return self.compute_expected_values(self(obs))

    def sample_noisy_weights(self, key: Array) -> QEnsemble:
        """Return an ensemble with one draw of factorized Gaussian noise added to the streams."""
        if not self.noise_stds:
            return self
        # Each layer takes one factor per input, then one per output.
        offsets = np.cumsum([size for stds in self.noise_stds for size in stds.weight.shape])
        # XLA fuses Philox into its consumers and redraws it per broadcast element: 7 times slower here.
        key = jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
        normal = jax.random.normal(key, (int(offsets[-1]),))
        factors = jnp.split(jnp.sign(normal) * jnp.sqrt(abs(normal)), offsets[:-1])
        layers = _get_stream_layers(self.members)
        noisy_layers = list(
            map(_add_noise, layers, self.noise_stds, factors[::2], factors[1::2], strict=True)
        )
        return QEnsemble(eqx.tree_at(_get_stream_layers, self.members, noisy_layers))


def _get_stream_layers(members: Sequence[QNetwork]) -> list[Linear]:
    return [layer for member in members for stream in member.streams for layer in stream.layers]


def _add_noise(layer: Linear, stds: Linear, input_factors: Array, output_factors: Array) -> Linear:
    weight = layer.weight + stds.weight * jnp.outer(input_factors, output_factors)
    bias = layer.bias + stds.bias * output_factors
    return eqx.tree_at(lambda linear: (linear.weight, linear.bias), layer, (weight, bias))


@register_schema("network.ensemble_greedy_actor")
class EnsembleGreedyActor(eqx.Module):
    """Selects the action with the highest mean value, or mean softmax probability if `temperature > 0`."""

    members: tuple[QNetwork, ...]
    temperature: float = eqx.field(static=True, default=0.0)

    def __call__(self, obs: NormalizedObservation) -> Array:
        scores = [
            obs.add_base_action_bonus(member.compute_expected_values(member(obs))) for member in self.members
        ]
        if self.temperature:
            scores = [jax.nn.softmax(values / self.temperature) for values in scores]
        return sum(scores[1:], scores[0]).argmax(-1)
