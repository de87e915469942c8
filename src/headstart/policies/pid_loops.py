"""PID loops in the ISA standard form, as a policy."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Box, Space, flatten_observation
from headstart.policies import pid_law
from headstart.policies.base import Policy


@register_schema("policy.pid_loops")
@final
class PIDLoopPolicy(Policy):
    """Runs `pid_law` on columns of the observation.

    Attributes:
        measurement_selector: The one-hot [observation, loop] matrix that selects the controlled observations.
        setpoint_selector: The same for setpoints that are observations; zero columns for the others.
        constant_setpoints: The setpoints that are constants; 0 for the others.
        disturbance_selector: The one-hot [observation, disturbance] matrix for the feedforward terms.
    """

    parameters: pid_law.PIDParameters
    measurement_selector: Any
    setpoint_selector: Any
    constant_setpoints: Any
    disturbance_selector: Any
    observation_space: Space = eqx.field(static=True)
    action_space: Box = eqx.field(static=True)

    @property
    def state_size(self) -> int:
        return pid_law.get_state_size(self.parameters)

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        flat_obs = flatten_observation(self.observation_space, obs, jnp)
        state, action = pid_law.compute_action(
            self.parameters,
            state,
            flat_obs @ self.measurement_selector,
            flat_obs @ self.setpoint_selector + self.constant_setpoints,
            flat_obs @ self.disturbance_selector if self.disturbance_selector.size else jnp.zeros(0),
            jnp,
        )
        return state, action.reshape(self.action_space.shape)

    def record_applied_action(self, state: Array, action: Array) -> Array:
        return pid_law.record_applied_action(self.parameters, state, action.ravel(), jnp)

    def initialize_previous_action(self, state: Array, action: Array) -> Array:
        # After the first step the law has already recorded `action`, so this changes nothing.
        return self.record_applied_action(state, action)
