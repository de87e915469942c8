import jax
import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.export.jax_controller import JaxController
from support.guarded import INVALID_OBS, VALID_OBS, deploy_counting_policy


def test_act_returns_a_new_array_of_the_input_type():
    policy = deploy_counting_policy()
    first, second = policy.act(np.array(VALID_OBS, float)), policy.act(VALID_OBS)
    assert (type(first), first.dtype) == (np.ndarray, np.float32)
    assert (first[1], second[1]) == (np.float32(0.1), np.float32(0.2))
    assert isinstance(policy.act(jnp.array(VALID_OBS)), jax.Array)
    with pytest.raises(hs.InputError, match=r"\(1,\).*'obs_0', 'obs_1'"):
        policy.act([15])
    with pytest.raises(hs.InputError, match=r"reset\(\)"):
        policy.act([VALID_OBS, VALID_OBS])


def test_new_onnx_and_jax_controllers_agree_and_leave_the_policy_state_unchanged():
    policy = deploy_counting_policy(max_change={0: 4})
    for controller in (policy.create_controller(), JaxController(policy.guarded_policy)):
        controller.select_action([VALID_OBS, INVALID_OBS])
        assert controller.ok.tolist() == [True, False]
        controller.record_applied_action([[20, 0], [12, 0]])
        np.testing.assert_allclose(controller.select_action([VALID_OBS] * 2), [[24, 0.2], [16, 0.1]], 1e-6)
    assert not policy.state.any()
