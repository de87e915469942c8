"""The base class of policies that wrap another, and the action-repeat wrapper."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace
from headstart.policies.base import Policy
from headstart.policies.state_layout import StateLayout

INNER_STATE = "inner_state"  # the segment of a wrapper's state that belongs to the wrapped policy


class PolicyWrapper(Policy):
    """A policy around `policy`, whose state is the last segment of its own.

    The defaults forward to `policy`. An override extends them, so wrappers compose in any order.
    """

    policy: Policy

    @abstractmethod
    def get_segment_sizes(self) -> dict[str, int]:
        """Return the sizes of the wrapper's own state segments, in order."""

    @property
    def state_layout(self) -> StateLayout:
        return StateLayout(self.get_segment_sizes() | {INNER_STATE: self.policy.state_size})

    @property
    def state_size(self) -> int:
        return self.state_layout.size

    def record_applied_action(self, state: Array, action: Array) -> Array:
        segments = self.state_layout.split_state(state)
        segments[INNER_STATE] = self.policy.record_applied_action(segments[INNER_STATE], action)
        return self.state_layout.join_segments(segments | self.update_applied_segments(segments, action))

    def initialize_previous_action(self, state: Array, action: Array) -> Array:
        segments = self.state_layout.split_state(state)
        segments[INNER_STATE] = self.policy.initialize_previous_action(segments[INNER_STATE], action)
        return self.state_layout.join_segments(segments | self.update_initial_segments(segments, action))

    def update_applied_segments(self, segments: dict[str, Array], action: Array) -> dict[str, Array]:
        """Return the wrapper's own segments that `record_applied_action` changes."""
        return {}

    def update_initial_segments(self, segments: dict[str, Array], action: Array) -> dict[str, Array]:
        """Return the wrapper's own segments that `initialize_previous_action` changes."""
        return {}

    def get_metadata(self) -> dict[str, Any]:
        return self.policy.get_metadata()


def find_policy[P: Policy](policy: Policy, policy_class: type[P]) -> P | None:
    """Return the outermost `policy_class` among `policy` and the policies that it wraps.

    A base policy whose action is only an input to another policy is not searched.
    """
    if isinstance(policy, policy_class):
        return policy
    return find_policy(policy.policy, policy_class) if isinstance(policy, PolicyWrapper) else None


def replace_policy(policy: Policy, old_policy: Policy, new_policy: Policy) -> Policy:
    """Return `policy` with `new_policy` in place of `old_policy`, a result of `find_policy`."""
    if policy is old_policy:
        return new_policy
    assert isinstance(policy, PolicyWrapper), "old_policy is not inside policy"
    return replace(policy, policy=replace_policy(policy.policy, old_policy, new_policy))


@register_schema("policy.action_repeat")
@final
class ActionRepeatPolicy(PolicyWrapper):
    """Queries `policy` every `repeat_count` steps, and holds its action in between."""

    action_space: ActionSpace = eqx.field(static=True)
    repeat_count: int = eqx.field(static=True)

    def get_segment_sizes(self) -> dict[str, int]:
        return {"remaining_steps": 1, "held_action": math.prod(self.action_space.shape)}

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        layout = self.state_layout
        segments = layout.split_state(state)
        remaining_steps = segments["remaining_steps"]
        inner_state, action = self.policy.compute_action(segments[INNER_STATE], obs, key)
        queried_state = layout.join_segments(
            {
                "remaining_steps": jnp.full(1, self.repeat_count - 1.0),
                "held_action": action.ravel().astype(jnp.float32),
                INNER_STATE: inner_state,
            }
        )
        held_state = layout.join_segments(segments | {"remaining_steps": remaining_steps - 1})
        next_state = jnp.where(remaining_steps > 0, held_state, queried_state)
        held_action = layout.split_state(next_state)["held_action"]
        return next_state, held_action.reshape(action.shape).astype(action.dtype)

    def get_metadata(self) -> dict[str, Any]:
        return {"action_repeat": self.repeat_count} | super().get_metadata()
