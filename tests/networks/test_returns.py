import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headstart.core.transition import Transition
from headstart.networks.returns import (
    ReturnScaler,
    blend_min_max,
    blend_min_mean,
    compute_lambda_returns,
    compute_td_target,
)


def test_lambda_returns_match_hand_computed_values():
    reward, value = jnp.array([1.0, 2, 4]), jnp.array([10.0, 20, 40])
    np.testing.assert_allclose(compute_lambda_returns(reward, jnp.full(3, 0.5), value, 0.5), [6.75, 13, 24])
    np.testing.assert_allclose(compute_lambda_returns(reward, jnp.array([0.5, 0, 0.5]), value, 1), [2, 2, 24])


def test_blends_weight_the_minimum():
    assert blend_min_mean(jnp.array([0.0, 3, 9]), 0.25) == 3
    assert blend_min_max(jnp.array([8.0, 4]), 0.75) == 5


def test_td_target_is_clipped_to_the_return_bounds():
    target = compute_td_target(jnp.ones(3), jnp.array([0.5, 0, 0.5]), jnp.array([100.0, 100, -100]), (-3, 7))
    np.testing.assert_array_equal(target, [7, 1, -3])


@given(st.lists(st.floats(-100, 100), min_size=3, max_size=3), st.integers(0, 2))
def test_logged_target_uses_its_own_reward_and_bootstraps_unless_terminated(rewards, changed_index):
    scaler, next_value = ReturnScaler(2, 0.5, (-8, 0), 1), np.full(3, 10)
    batch = Transition(None, None, np.float32(rewards), None, np.array([0, 1, 1]), failed=np.array([0, 0, 1]))
    target = scaler.compute_target(batch, next_value)
    np.testing.assert_allclose(target, 2 * batch.reward + [5, 0, -4], atol=1e-4)
    offset = np.eye(3)[changed_index]
    changed_target = scaler.compute_target(batch._replace(reward=batch.reward + offset), next_value)
    np.testing.assert_allclose(changed_target - target, 2 * offset, atol=1e-4)
