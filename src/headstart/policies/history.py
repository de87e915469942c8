"""A wrapper that maintains the history vector for a policy that was trained on a log with one."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from headstart.core.history import History, HistoryLengths
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Space, flatten_observation
from headstart.policies.wrappers import INNER_STATE, PolicyWrapper


@register_schema("policy.history")
@final
class HistoryPolicy(PolicyWrapper):
    """Passes `policy` the flattened observation followed by the history vector."""

    history: History = eqx.field(static=True)
    observation_space: Space = eqx.field(static=True)
    action_space: ActionSpace = eqx.field(static=True)

    def get_segment_sizes(self) -> dict[str, int]:
        return {
            "is_started": 1,
            "previous_obs": len(self.history.endogenous_mask),
            "previous_action": self.action_space.size,  # as features
            "history": self.history.size,  # of the steps before those
        }

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        segments = self.state_layout.split_state(state)
        flat_obs = flatten_observation(self.observation_space, obs, jnp)
        history = self.history.push_step(
            segments["history"], flat_obs - segments["previous_obs"], segments["previous_action"], jnp
        )
        history = jnp.where(segments["is_started"] > 0, history, self.history.create_initial_vector())
        inner_obs = jnp.concatenate([flat_obs, history])
        inner_state, action = self.policy.compute_action(segments[INNER_STATE], inner_obs, key)
        segments |= {
            "is_started": jnp.ones(1),
            "previous_obs": flat_obs,
            "history": history,
            INNER_STATE: inner_state,
        }
        return self.record_applied_action(self.state_layout.join_segments(segments), action), action

    def update_applied_segments(self, segments: dict[str, Array], action: Array) -> dict[str, Array]:
        space = self.action_space
        return {"previous_action": space.compute_features(space.encode_action(action))}

    def get_metadata(self) -> dict[str, Any]:
        return {"history": HistoryLengths(*self.history.lengths).to_json()} | super().get_metadata()
