"""A variational autoencoder of logged steps. Its reconstruction error measures distance from the data."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.task_spec import ColumnStatistics
from headstart.core.updates import Metrics
from headstart.networks.actors import create_pre_tanh_scaler
from headstart.networks.layers import MLP, Activation, Scaler, concatenate_features

LATENT_LOG_STD_RANGE = (-4, 15)


@register_schema("network.vae")
class VAE(eqx.Module):
    """A VAE of a standardized state and an encoded action in [-1, 1].

    If `is_conditional`, it decodes the action from the state and the latent. Otherwise it decodes
    the state and the standardized action from the latent alone.
    """

    encoder: MLP
    decoder: MLP
    action_scaler: Scaler
    output_scaler: Scaler
    is_conditional: bool = eqx.field(static=True)

    def __init__(
        self,
        state_size: int,
        action_statistics: ColumnStatistics,
        latent_size: int,
        is_conditional: bool,
        hidden_sizes: Sequence[int],
        activation: Activation,
        rng: np.random.Generator,
    ) -> None:
        action_size = action_statistics.mean.size
        self.encoder = MLP([state_size + action_size, *hidden_sizes, 2 * latent_size], activation, rng)
        if is_conditional:
            self.decoder = MLP([state_size + latent_size, *hidden_sizes, action_size], activation, rng)
        else:
            self.decoder = MLP([latent_size, *hidden_sizes, state_size + action_size], activation, rng)
        self.action_scaler = Scaler.from_statistics(action_statistics)
        self.output_scaler = create_pre_tanh_scaler(action_statistics)
        self.is_conditional = is_conditional

    def compute_posterior(self, state: Array, action: Array) -> tuple[Array, Array]:
        """Return the latent's mean and log standard deviation."""
        outputs = self.encoder(concatenate_features(state, self.action_scaler(action)))
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return mean, log_std.clip(*LATENT_LOG_STD_RANGE)

    def decode_latent(self, state: Array, latent: Array) -> Array:
        if not self.is_conditional:
            return self.decoder(latent)
        return jnp.tanh(
            self.output_scaler.denormalize_values(self.decoder(concatenate_features(state, latent)))
        )

    def sample_prior(self, state: Array, key: Array, max_latent: float = np.inf) -> Array:
        """Decode a latent that is drawn from the prior and clipped to ±`max_latent`."""
        latent_size = self.encoder.layers[-1].bias.size // 2
        latent = jax.random.normal(key, (*state.shape[:-1], latent_size))
        return self.decode_latent(state, latent.clip(-max_latent, max_latent))

    def compute_reconstruction_error(self, state: Array, action: Array, latent: Array | None = None) -> Array:
        """Return the scaled reconstruction minus the input. `latent` defaults to the posterior mean."""
        if latent is None:
            latent = self.compute_posterior(state, action)[0]
        reconstruction = self.decode_latent(state, latent)
        if self.is_conditional:
            return (reconstruction - action) / self.output_scaler.std
        return reconstruction - concatenate_features(state, self.action_scaler(action))

    def compute_loss(
        self, state: Array, action: Array, kl_weight: float, key: Array
    ) -> tuple[Array, Metrics]:
        """Return the squared reconstruction error plus `kl_weight` times the KL, each a mean per element."""
        mean, log_std = self.compute_posterior(state, action)
        latent = mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)
        reconstruction_loss = jnp.mean(self.compute_reconstruction_error(state, action, latent) ** 2)
        kl = jnp.mean(mean**2 + jnp.exp(2 * log_std) - 1 - 2 * log_std) / 2
        loss = reconstruction_loss + kl_weight * kl
        return loss, {"vae_loss": loss, "reconstruction_loss": reconstruction_loss, "kl": kl}
