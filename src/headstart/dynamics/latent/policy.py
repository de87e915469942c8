"""The policy that filters observations into a latent state, and acts on it."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.dynamics.latent.actor import WorldModelActor
from headstart.dynamics.latent.cem import CEMPlanner
from headstart.dynamics.latent.model import NormalizedWorldModel
from headstart.networks.layers import concatenate_features
from headstart.networks.observations import NormalizedObservation
from headstart.policies.base import Policy


@register_schema("policy.latent_state")
class LatentStatePolicy(Policy):
    """A recurrent policy. Its state is the latent, followed by the previous encoded action."""

    world_model: NormalizedWorldModel
    actor: WorldModelActor
    planner: CEMPlanner | None = None  # The planner that `actor` was distilled from, if any.
    uses_planner: bool = eqx.field(static=True, default=False)

    @property
    def state_size(self) -> int:
        return self._latent_size + self.world_model.normalizer.action_space.size

    def enable_planning(self) -> Self:
        """Return a copy that acts with `planner` in place of `actor`."""
        return replace(self, uses_planner=True)

    def compute_normalized_action(
        self, state: Array, obs: Any, key: Array | None
    ) -> tuple[Array, NormalizedObservation, Array]:
        """Return the next latent, the normalized `obs` and the action in [-1, 1]. Batch axes are allowed."""
        model = self.world_model.model
        normalized_obs = self.world_model.normalize_observation(obs)
        latent, previous_action = jnp.split(state, [self._latent_size], -1)
        noise = model.rssm.sample_noise(key, *latent.shape[:-1])
        embedding = model.autoencoder.encode_observation(normalized_obs)
        latent = model.rssm.compute_posterior_step(latent, previous_action, embedding, noise)
        if not self.uses_planner:
            return latent, normalized_obs, self.actor.compute_normalized_action(latent)
        assert self.planner is not None
        planner_key = jax.random.key(0) if key is None else key
        action = self.planner.plan_action(self.world_model, self.actor, latent, previous_action, planner_key)
        return latent, normalized_obs, action.clip(-1, 1)

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        latent, normalized_obs, normalized_action = self.compute_normalized_action(state, obs, key)
        action = normalized_obs.map_action(normalized_action)
        action_space = self.world_model.normalizer.action_space
        return concatenate_features(latent, action), action_space.decode_action(action)

    def record_applied_action(self, state: Array, action: Array) -> Array:
        encoded_action = self.world_model.normalizer.action_space.encode_action(action)
        return concatenate_features(state[..., : self._latent_size], encoded_action)

    def get_metadata(self) -> dict[str, Any]:
        return {"belief": self._latent_size}

    @property
    def _latent_size(self) -> int:
        return self.world_model.model.rssm.latent_size
