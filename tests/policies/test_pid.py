import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from headstart.policies.pid import PIDPolicy


def create_pid_policy(proportional, integral, derivative):
    """Regulate one observation to 0, with an action in [-1, 1] and a bias of 0.1."""
    space = hs.Box(-1, 1, ["u"])
    return PIDPolicy(
        gains=np.float32([proportional, integral, derivative])[:, None, None],
        bias=np.float32([0.1]),
        measurement_selector=np.ones((1, 1), np.float32),
        setpoint_selector=np.zeros((1, 1), np.float32),
        constant_setpoints=np.zeros(1),
        observation_space=space,
        action_space=space,
    )


def compute_actions(policy, measurements):
    state, actions = np.zeros(policy.state_size, np.float32), []
    for measurement in measurements:
        state, action = policy.compute_action(state, np.float32([measurement]), None)
        actions.append(float(action[0]))
    return actions


def test_actions_match_hand_computed_values():
    expected = [0.1 + 0.2, 0.1 + 0.4 + 0.01 + 0.1 * 0.5, 0.1 + 0.4 + 0.03 + 0.1 * 0.25]
    assert compute_actions(create_pid_policy(0.2, 0.01, 0.1), [-1, -2, -2]) == pytest.approx(expected)


@given(st.integers(3, 12))
def test_integral_does_not_wind_up_in_saturation(step_count):
    actions = compute_actions(create_pid_policy(0.2, 0.1, 0), [-10] * step_count + [0])
    assert actions[-2:] == pytest.approx([1, 0.1])
