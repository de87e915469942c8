import numpy as np
import pytest

from headstart.envs.push import scripted_push


@pytest.mark.parametrize(
    ("gripper_position", "goal_x", "expected_action"),
    [
        pytest.param([0, 0, 0], 0.02, [0, 0, 0], id="at-goal"),
        pytest.param([-0.06, 0, 0.01], 0.2, [5 * 0.26, 0, 0], id="push"),
        pytest.param([-0.07, 0, 0.1], 0.2, [-0.05, 0, -0.95], id="descend"),
        pytest.param([0.1, 0, 0], 0.2, [-1.75, 0, 1.05], id="move-over-cube"),
    ],
)
def test_scripted_push_selects_the_action_of_each_phase(gripper_position, goal_x, expected_action):
    obs = {
        "observation": np.array(gripper_position),
        "achieved_goal": np.zeros(3),
        "desired_goal": np.array([goal_x, 0, 0]),
    }
    np.testing.assert_allclose(scripted_push(obs), [*expected_action, 0], atol=1e-9)
