"""The recurrent state-space model (Hafner et al. 2019; arXiv 1811.04551).

A latent is one vector: the deterministic belief, followed by the stochastic state. `noise` arguments
are standard normal samples of the stochastic state's shape; with `None`, the state is its mean.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.networks.layers import ACTIVATIONS, MLP, Activation, Linear, concatenate_features

MIN_STD = 0.1


class DiagonalGaussian(NamedTuple):
    """Independent normal distributions along the last axis."""

    mean: Any
    std: Any

    @classmethod
    def from_outputs(cls, outputs: Array) -> Self:
        """Split network outputs into the mean and a std above `MIN_STD`."""
        mean, raw_std = jnp.split(outputs, 2, -1)
        return cls(mean, jax.nn.softplus(raw_std) + MIN_STD)

    def compute_kl_divergence(self, other: DiagonalGaussian) -> Array:
        """Return KL(self ‖ other), summed over the last axis."""
        std_ratio, mean_distance = self.std / other.std, (self.mean - other.mean) / other.std
        return ((std_ratio**2 + mean_distance**2 - 1) / 2 - jnp.log(std_ratio)).sum(-1)


@register_schema("latent.rssm")
class RSSM(eqx.Module):
    """A GRU over the belief, with a prior and a posterior of the stochastic state. Actions are encoded."""

    input_layer: Linear  # Of the stochastic state and the action.
    gate_layer: Linear  # All gates of the GRU, in one matrix product.
    prior_network: MLP
    embedding_layer: Linear  # The posterior's hidden layer is the sum of this layer and the next.
    belief_layer: Linear
    posterior_layer: Linear

    def __init__(
        self,
        belief_size: int,
        stochastic_size: int,
        hidden_size: int,
        action_size: int,
        embedding_size: int,
        activation: Activation,
        rng: np.random.Generator,
    ) -> None:
        self.input_layer = Linear(stochastic_size + action_size, hidden_size, rng)
        self.gate_layer = Linear(hidden_size + belief_size, 3 * belief_size, rng)
        self.prior_network = MLP([belief_size, hidden_size, 2 * stochastic_size], activation, rng)
        self.embedding_layer = Linear(embedding_size, hidden_size, rng)
        self.belief_layer = Linear(belief_size, hidden_size, rng)
        self.posterior_layer = Linear(hidden_size, 2 * stochastic_size, rng)

    @property
    def belief_size(self) -> int:
        return len(self.belief_layer.weight)

    @property
    def stochastic_size(self) -> int:
        return len(self.posterior_layer.bias) // 2

    @property
    def latent_size(self) -> int:
        return self.belief_size + self.stochastic_size

    def sample_noise(self, key: Array | None, *batch_shape: int) -> Any:
        """Return a `noise` argument for latents with `batch_shape`, or `None` if `key` is `None`."""
        return None if key is None else jax.random.normal(key, (*batch_shape, self.stochastic_size))

    def compute_prior(self, latent: Array) -> DiagonalGaussian:
        """Return the distribution of the stochastic state of `latent`, given only its belief."""
        return DiagonalGaussian.from_outputs(self.prior_network(latent[..., : self.belief_size]))

    def compute_prior_step(self, latent: Array, action: Array, noise: Any = None) -> Array:
        """Return the latent after `action`, without an observation."""
        belief = self._update_belief(latent, action)
        return concatenate_features(belief, _sample_state(self.prior_network(belief), noise))

    def compute_posterior_step(
        self, latent: Array, action: Array, embedding: Array, noise: Any = None
    ) -> Array:
        """Return the latent after `action`, given the `embedding` of the observation that followed."""
        return self._apply_posterior(latent, action, self.embedding_layer(embedding), noise)[0]

    def filter_sequences(
        self, actions: Array, embeddings: Array, is_first: Array, noise: Any
    ) -> tuple[Array, DiagonalGaussian]:
        """Return the latents and the posteriors of sequences with the leading axes (time, batch).

        Where `is_first` is true, the previous latent and the action are replaced by zeros.
        """

        def filter_step(latent: Array, inputs: tuple[Any, ...]) -> tuple[Array, Any]:
            action, projected_embedding, is_reset, step_noise = inputs
            latent = jnp.where(is_reset[..., None], 0, latent)
            action = jnp.where(is_reset[..., None], 0, action)
            latent, outputs = self._apply_posterior(latent, action, projected_embedding, step_noise)
            return latent, (latent, outputs)

        initial_latent = jnp.zeros((*is_first.shape[1:], self.latent_size))
        sequences: tuple[Any, ...] = actions, self.embedding_layer(embeddings), is_first, noise
        _, (latents, outputs) = jax.lax.scan(filter_step, initial_latent, sequences)
        return latents, DiagonalGaussian.from_outputs(outputs)

    def _apply_posterior(
        self, latent: Array, action: Array, projected_embedding: Array, noise: Any
    ) -> tuple[Array, Array]:
        """Return the next latent, and the network outputs that parameterize its posterior."""
        belief = self._update_belief(latent, action)
        hidden = self._apply_activation(projected_embedding + self.belief_layer(belief))
        outputs = self.posterior_layer(hidden)
        return concatenate_features(belief, _sample_state(outputs, noise)), outputs

    def _update_belief(self, latent: Array, action: Array) -> Array:
        belief, stochastic_state = jnp.split(latent, [self.belief_size], -1)
        inputs = self._apply_activation(self.input_layer(concatenate_features(stochastic_state, action)))
        reset, candidate, update = jnp.split(self.gate_layer(concatenate_features(inputs, belief)), 3, -1)
        return belief + jax.nn.sigmoid(update - 1) * (jnp.tanh(jax.nn.sigmoid(reset) * candidate) - belief)

    def _apply_activation(self, features: Array) -> Array:
        return ACTIVATIONS[self.prior_network.activation](features)


def _sample_state(outputs: Array, noise: Any) -> Array:
    if noise is None:
        return jnp.split(outputs, 2, -1)[0]
    mean, std = DiagonalGaussian.from_outputs(outputs)
    return mean + std * noise
