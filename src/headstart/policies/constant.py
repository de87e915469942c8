"""A policy that ignores its observation."""

from typing import Any, final

import jax.numpy as jnp
from jax import Array

from headstart.policies.base import Policy


@final
class ConstantPolicy(Policy):
    """Always returns `action`. It is a placeholder until a policy is trained, and is never stored."""

    action: Any

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        return state, jnp.asarray(self.action)
