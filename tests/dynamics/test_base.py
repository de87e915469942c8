"""Simulation needs nothing but the `DynamicsModel` protocol, which a linear model implements here."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.core.spaces import Box
from headstart.dynamics.base import StepOutcome, simulate_policy
from headstart.policies.base import Policy


class IntegratorModel(eqx.Module):
    """`x' = x + gain * u` with the member gains 1 and 2. The observation is `10 * x`."""

    action_repeat: int
    member_count = 2
    observation_space = Box(-np.inf, np.inf)
    action_space = Box(0, 8)

    def decode_observation(self, state):
        return 10 * state

    def predict_next_state(self, state, action, disturbance=0):
        return state + jnp.array([1.0, 2.0])[:, None, None] * action + disturbance

    def predict_outcome(self, state, action, next_state):
        reward = -next_state[..., 0]
        return StepOutcome(reward, jnp.full_like(reward, 0.5), jnp.zeros_like(reward))


class PreviousObservationPolicy(Policy):
    """Its action is 5 plus the previous observation."""

    @property
    def state_size(self):
        return 1

    def compute_action(self, state, obs, key):
        return obs, 5 + state


@pytest.mark.parametrize("action_repeat", [1, 3])
def test_simulate_policy_converts_units_and_carries_the_policy_state(action_repeat):
    model = IntegratorModel(action_repeat)
    trajectories = simulate_policy(model, PreviousObservationPolicy(), jnp.array([[0.1]]), horizon=2)
    # The actions 5 and 6 are encoded as 0.25 and 0.5.
    np.testing.assert_allclose(trajectories.action[:, :, 0, 0], [[0.25, 0.25], [0.5, 0.5]])
    expected_states = 0.1 + action_repeat * np.outer([0.25, 0.75], [1, 2])
    np.testing.assert_allclose(trajectories.next_state[:, :, 0, 0], expected_states, rtol=1e-6)
    np.testing.assert_allclose(trajectories.reward[:, :, 0], -expected_states, rtol=1e-6)
    np.testing.assert_array_equal(trajectories.compute_reach_probability()[:, 0, 0], [1, 0.5])
