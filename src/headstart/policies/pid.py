"""The full-matrix PID law of format-1 policy files. New designs use `pid_loops`."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Box, Space, flatten_observation, get_observation_names
from headstart.policies.base import Policy

DERIVATIVE_FILTER_RATE = 0.5  # The weight of the newest difference in the derivative's low-pass filter.
SATURATION_TOLERANCE = 1e-4  # An encoded action this close to the requested one counts as applied.


class PIDState(NamedTuple):
    """The segments of the policy's flat state, in order."""

    is_started: Array  # 0 at the first step, which has no previous measurement.
    previous_measurement: Array
    filtered_difference: Array
    integral: Array
    pending_integral: Array  # Added at the next step, unless anti-windup cancels it.
    requested_action: Array  # Encoded, before clipping.


@register_schema("policy.pid")
class PIDPolicy(Policy):
    """The law `u = bias + P e + I Σe − D Δy`, for encoded actions `u` in [-1, 1].

    `y` holds the controlled observations and `e` their setpoint errors, in the user's units. The
    derivative acts on the filtered measurement. Integration stops while it would push an action
    further from the one that was applied (conditional integration).

    Attributes:
        gains: P, I and D per step, with the shape (3, controlled, action).
        bias: The encoded action at zero error and zero integral.
        measurement_selector: The one-hot (observation, controlled) matrix that selects `y`.
        setpoint_selector: The same for setpoints that are observations; zero columns for the others.
        constant_setpoints: The setpoints that are constants; 0 for the others.
    """

    gains: Any
    bias: Any
    measurement_selector: Any
    setpoint_selector: Any
    constant_setpoints: Any
    observation_space: Space = eqx.field(static=True)
    action_space: Box = eqx.field(static=True)

    @property
    def state_size(self) -> int:
        return sum(self._segment_sizes)

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        flat_obs = flatten_observation(self.observation_space, obs, jnp)
        state, action = self.compute_encoded_action(state, flat_obs)
        return state, self.action_space.decode_action(action)

    def compute_errors(self, flat_obs: Array) -> Array:
        """Return setpoint minus measurement for each controlled observation."""
        return flat_obs @ (self.setpoint_selector - self.measurement_selector) + self.constant_setpoints

    def compute_encoded_action(self, state: Array, flat_obs: Array) -> tuple[Array, Array]:
        """Return the next state and the action in [-1, 1]. Both inputs may have leading batch axes."""
        previous = self._split_state(state)
        measurement, error = flat_obs @ self.measurement_selector, self.compute_errors(flat_obs)
        difference = previous.is_started * (measurement - previous.previous_measurement)
        filtered_difference = previous.filtered_difference + DERIVATIVE_FILTER_RATE * (
            difference - previous.filtered_difference
        )
        integral = previous.integral + previous.pending_integral
        requested_action = self.bias + error @ self.gains[0] + integral - filtered_difference @ self.gains[2]
        action = requested_action.clip(-1, 1)
        next_state = PIDState(
            is_started=jnp.ones_like(previous.is_started),
            previous_measurement=measurement,
            filtered_difference=filtered_difference,
            integral=integral,
            pending_integral=error @ self.gains[1],
            requested_action=requested_action,
        )
        return _apply_anti_windup(next_state, action), action

    def record_applied_action(self, state: Array, action: Array) -> Array:
        return _apply_anti_windup(self._split_state(state), self.action_space.encode_action(action))

    def get_metadata(self) -> dict[str, Any]:
        """Return the bias and the gains per step of each (action, observation) pair, in the user's units."""
        observation_names = get_observation_names(self.observation_space)
        half_range = np.subtract(self.action_space.high, self.action_space.low) / 2
        gains = np.asarray(self.gains) * half_range
        bias = self.bias * half_range + self.action_space.high - half_range
        loops = []
        for action_index, action_name in enumerate(self.action_space.names):
            for loop_index, observation_index in enumerate(self.measurement_selector.argmax(0)):
                loop = {
                    "command": action_name,
                    "reading": observation_names[observation_index],
                    "bias": float(bias[action_index]),
                }
                loops.append(
                    loop | dict(zip("pid", gains[:, loop_index, action_index].tolist(), strict=True))
                )
        return {"pid": loops}

    @property
    def _segment_sizes(self) -> list[int]:
        controlled_count, action_count = len(self.constant_setpoints), self.action_space.size
        return [1, controlled_count, controlled_count, action_count, action_count, action_count]

    def _split_state(self, state: Array) -> PIDState:
        return PIDState(*jnp.split(state, np.cumsum(self._segment_sizes[:-1]), -1))


def _apply_anti_windup(state: PIDState, applied_action: Array) -> Array:
    """Return the flat state without any pending integral that moves away from the encoded applied action."""
    shortfall = (state.requested_action - applied_action) * jnp.sign(state.pending_integral)
    pending_integral = jnp.where(shortfall > SATURATION_TOLERANCE, 0, state.pending_integral)
    return jnp.concatenate(state._replace(pending_integral=pending_integral), -1)
