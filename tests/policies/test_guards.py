import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from support.guarded import INVALID_OBS, VALID_OBS, deploy_counting_policy


@pytest.mark.parametrize(
    ("obs", "ok"),
    [
        ([-10, 5000], True), ([40, 5000], True), ([-10.01, 5000], False), ([40.01, 5000], False),
        ([15, 5001], True), ([15, 6000], False), ([np.nan, 5000], False), ([15, -np.inf], False),
        ([8.8, 5000], False),
    ],
)  # fmt: skip
def test_ok_is_false_for_non_finite_sentinel_and_out_of_range_observations(obs, ok):
    policy = deploy_counting_policy(sentinel_values=[8.8])
    np.testing.assert_allclose(policy.act(obs), [30, 0.1] if ok else [10, 0])
    assert policy.ok is ok


def test_safety_options_accept_names_and_indices():
    policy = deploy_counting_policy(valid={"OBS_0": (14, np.inf)}, fallback={1: -0.5})
    actions = policy.act([[13, 5000], [1e9, 5000], [np.inf, 5000]])
    np.testing.assert_allclose(actions, [[10, -0.5], [30, 0.1], [10, -0.5]])
    assert policy.ok.tolist() == [False, True, False]


def test_fallback_bypasses_rate_limit_becomes_previous_action_and_preserves_state():
    policy = deploy_counting_policy(max_change={"action_0": 4})
    policy.reset(last_action=[20, 0])
    actions = [policy.act(obs) for obs in (VALID_OBS, VALID_OBS, VALID_OBS, INVALID_OBS, VALID_OBS)]
    np.testing.assert_allclose(actions, [[24, 0.1], [28, 0.2], [30, 0.3], [10, 0], [14, 0.4]], rtol=1e-6)
    policy.reset()
    np.testing.assert_allclose(policy.act(VALID_OBS), [14, 0.1])


@pytest.mark.parametrize(
    ("obs", "action", "previous_action", "expected", "ok"),
    [
        (VALID_OBS, [30, 1], [20, 0], [24, 1], True),
        (INVALID_OBS, [30, 1], [20, 0], [10, 0], False),
        (VALID_OBS, [np.nan, 1], [20, 0], [10, 0], False),
        (VALID_OBS, [30, 1], [np.inf, 0], [10, 0], False),
    ],
)
def test_filter_chain_applies_to_an_external_action(obs, action, previous_action, expected, ok):
    guards = deploy_counting_policy(max_change={"action_0": 4}).guarded_policy
    result = guards.apply_filters(
        {"obs": jnp.float32(obs)}, jnp.float32(action), jnp.float32(previous_action)
    )
    assert (result.action.tolist(), bool(result.ok)) == (expected, ok)


@pytest.mark.parametrize(
    ("safety", "message"),
    [
        ({"fallback": {0: 0}}, "--fallback.*action_0=0.*10:30"),
        ({"max_change": {"valve": 1}}, "--max-change.*'valve'"),
        ({"max_change": {0: 0}}, "above 0"),
        ({"valid": {0: (5, 1)}}, "empty"),
    ],
)
def test_invalid_safety_options_are_rejected(safety, message):
    with pytest.raises(hs.InputError, match=message):
        deploy_counting_policy(**safety)
