"""The world model: latent dynamics, prediction heads, and the statistics that normalize its inputs."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Image
from headstart.dynamics.latent.autoencoder import ObservationAutoencoder
from headstart.dynamics.latent.rssm import RSSM
from headstart.networks.layers import MLP, Scaler
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation


def apply_symlog(values: Array) -> Array:
    """Return `sign(x) * log(1 + |x|)`."""
    return jnp.sign(values) * jnp.log1p(abs(values))


def invert_symlog(values: Array) -> Array:
    return jnp.sign(values) * jnp.expm1(abs(values))


@register_schema("latent.dynamics_model")
class LatentDynamicsModel(eqx.Module):
    """The trainable part of a world model."""

    autoencoder: ObservationAutoencoder
    rssm: RSSM
    heads: MLP  # Outputs the reward, the logit of continuing, and the logit of failure given termination.


class HeadPrediction(NamedTuple):
    """The predictions for the step that arrives at a latent. Rewards are standardized."""

    reward: Array
    continue_probability: Array
    absorbing_reward: Array  # The reward of each step after a termination.


@register_schema("latent.world_model")
class NormalizedWorldModel(eqx.Module):
    """A `LatentDynamicsModel` with the observation and reward statistics that it was trained on."""

    model: LatentDynamicsModel
    normalizer: ObservationNormalizer
    reward_scaler: Scaler
    reward_bounds: Any  # The lowest and highest real reward so far, to which predictions are clipped.
    has_terminated: Any  # 1 once any episode has terminated.
    has_failures: bool = eqx.field(static=True)  # Whether a termination can be a failure.
    uses_symlog: bool = eqx.field(static=True)
    image_bits: int = eqx.field(static=True)

    def normalize_observation(self, obs: Any, key: Array | None = None) -> NormalizedObservation:
        """Normalize `obs`, after quantizing its uint8 images to `image_bits`.

        A quantized pixel is the center of its bin or, with a `key`, uniformly distributed in it.
        """
        parts = dict(obs) if isinstance(obs, dict) else {"obs": obs}
        bin_width = 2.0 ** (8 - self.image_bits)
        for name, image in self.normalizer.select_parts(Image).items():
            if bin_width > 1 and image.dtype == "uint8":
                offset = 0.5 if key is None else jax.random.uniform(key, parts[name].shape)
                parts[name] = (jnp.floor(parts[name].astype(jnp.float32) / bin_width) + offset) * bin_width
        return self.normalizer(parts)

    def compute_reward_target(self, reward: Array) -> Array:
        """Return the regression target of the reward head for a reward in the user's units."""
        standardized = self.reward_scaler(reward)
        return apply_symlog(standardized) if self.uses_symlog else standardized

    def predict_heads(self, latent: Array) -> HeadPrediction:
        reward, continue_logit, failure_logit = jnp.moveaxis(self.model.heads(latent), -1, 0)
        if self.uses_symlog:
            reward = invert_symlog(reward)
        if self.has_failures:
            absorbing_reward = jax.nn.sigmoid(failure_logit) * jnp.minimum(self.reward_bounds[0], 0)
        else:
            absorbing_reward = jnp.zeros(())
        return HeadPrediction(
            reward=reward.clip(*self.reward_scaler(self.reward_bounds)),
            continue_probability=1 - self.has_terminated * jax.nn.sigmoid(-continue_logit),
            absorbing_reward=self.reward_scaler(absorbing_reward),
        )

    def map_action(self, normalized_action: Array, previous_action: Array) -> Array:
        """Map an actor's output in [-1, 1] to an encoded action within any rate limit."""
        if not self.normalizer.max_action_change:
            return normalized_action
        return self.normalizer.compute_rate_limit_bounds(previous_action).map_action(normalized_action)
