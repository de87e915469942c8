"""The networks of `switch` and `psdp` that policy files hold."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.networks.actors import ContinuousActor
from headstart.networks.encoders import FeatureExtractor
from headstart.networks.layers import ACTIVATIONS, MLP, concatenate_features
from headstart.networks.observations import NormalizedObservation


@register_schema("switch.critic")
class SwitchingCritic(eqx.Module):
    """A Q-function of actions, and a dueling Q-function of two options, on one shared layer."""

    encoder: FeatureExtractor
    shared_layer: MLP
    action_head: MLP
    option_layer: MLP
    value_head: MLP
    advantage_head: MLP

    def compute_action_value(self, obs: NormalizedObservation, action: Array) -> Array:
        """Return Q(obs, action) for an encoded action."""
        inputs = concatenate_features(self._compute_features(obs), obs.compute_action_features(action))
        return self.action_head(inputs)[..., 0]

    def compute_option_values(self, obs: NormalizedObservation) -> Array:
        """Return the values of the controller and of the actor, with the shape (..., 2)."""
        features = ACTIVATIONS[self.option_layer.activation](self.option_layer(self._compute_features(obs)))
        advantages = self.advantage_head(features)
        return self.value_head(features) + advantages - advantages.mean(-1, keepdims=True)

    def _compute_features(self, obs: NormalizedObservation) -> Array:
        return ACTIVATIONS[self.shared_layer.activation](self.shared_layer(self.encoder(obs)))


@register_schema("switch.actor")
class SwitchingActor(eqx.Module):
    """Selects the option with the higher value. The controller wins ties, and so acts before training."""

    actor: ContinuousActor
    critic: SwitchingCritic

    def prefers_actor(self, obs: NormalizedObservation) -> Array:
        """Return a mask of shape (..., 1)."""
        controller_value, actor_value = jnp.split(self.critic.compute_option_values(obs), 2, axis=-1)
        return actor_value > controller_value

    def __call__(self, obs: NormalizedObservation) -> Array:
        return jnp.where(self.prefers_actor(obs), self.actor(obs), obs.base_action)


@register_schema("psdp.actor")
class TimeIndexedActor(eqx.Module):
    """One actor per step of an episode. The last one also acts at all later steps."""

    stacked_networks: MLP  # Each weight and bias has a leading stage axis.

    @property
    def stage_count(self) -> int:
        return len(self.stacked_networks.layers[0].weight)

    def __call__(self, obs: NormalizedObservation) -> Array:
        stage_index = jnp.minimum(obs.episode_step, self.stage_count - 1).astype(jnp.int32)
        features = obs.vector
        for layer_index, layer in enumerate(self.stacked_networks.layers):
            if layer_index > 0:
                features = ACTIVATIONS[self.stacked_networks.activation](features)
            weight, bias = jnp.asarray(layer.weight)[stage_index], jnp.asarray(layer.bias)[stage_index]
            features = (features[..., None] * weight).sum(-2) + bias
        return obs.map_action(jnp.tanh(features))
