import numpy as np
import pytest

import headstart as hs
from headstart.core.controller import CallableController
from headstart.runtime.controllers import ConstantController, EpsilonRandomController, StuckSensorController
from support.guarded import VALID_OBS, deploy_counting_policy


def test_stuck_sensor_holds_its_first_value_until_reset():
    controller = StuckSensorController(CallableController(np.ndarray.tolist), hs.Box([0, 0], 9), index=1)
    assert [controller.select_action(np.array(obs)) for obs in ([1, 2], [3, 4])] == [[1, 2], [3, 2]]
    controller.reset_state()
    assert controller.select_action(np.array([5, 6])) == [5, 6]


@pytest.mark.parametrize(("epsilon", "expected"), [(0, 14), (1, 25)])
def test_random_action_is_recorded_as_applied(epsilon, expected):
    inner = deploy_counting_policy(max_change={0: 4}).controller
    controller = EpsilonRandomController(inner, ConstantController([25, 0]), epsilon, seed=0)
    assert controller.select_action(VALID_OBS)[0] == expected
    assert inner.select_action(VALID_OBS)[0] == expected + 4
