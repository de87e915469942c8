"""The actor of the world-model algorithms."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.networks.layers import MLP


@register_schema("latent.actor")
class WorldModelActor(eqx.Module):
    """Maps a latent to an action. If `is_stochastic`, half of the outputs are stds, for imagined rollouts."""

    network: MLP
    is_stochastic: bool = eqx.field(static=True)

    def compute_normalized_action(self, latent: Array) -> Array:
        """Return the deterministic action in [-1, 1]."""
        outputs = self.network(latent)
        return jnp.tanh(jnp.split(outputs, 2, -1)[0] if self.is_stochastic else outputs)
