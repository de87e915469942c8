import numpy as np
import pytest
from numpy.random import default_rng

import headstart as hs
from headstart.core.transition import Transition
from headstart.core.updates import UpdateStep
from support.offline import KEY, create_state
from support.toys import run_onnx_policy


def compute_first_loss(log, outputs, actions):
    """Return the cloning loss of an actor whose network has the constant `outputs`."""
    state = create_state(hs.BC(), log, {"network.network": outputs})
    batch = Transition(log.obs[: len(actions)], np.array(actions), None, None, None)
    return hs.BC().update_state(state, batch, UpdateStep(0, 0), KEY)[1]["cloning_loss"]


def test_continuous_loss_is_mean_squared_error():
    log = hs.Log.from_arrays([0, 1], [0.0, 100.0], None, [1, 2])
    # The actor outputs 0.5 for the targets 1 and -1: (0.25 + 2.25) / 2.
    assert compute_first_loss(log, [np.arctanh(0.5)], [[1.0], [-1.0]]) == pytest.approx(1.25, rel=1e-5)


def test_discrete_loss_is_cross_entropy():
    log = hs.Log.from_arrays([0, 1], [0, 1], None, [1, 2])
    expected = -(np.log(0.25) + np.log(0.75)) / 2
    assert compute_first_loss(log, [0, np.log(3)], [0, 1]) == pytest.approx(expected, rel=1e-5)


def test_control_law_is_cloned_in_any_units():
    obs = default_rng(0).uniform([900, 0], [1100, 1e-4], (3000, 2))
    action = np.c_[500 + np.sin(obs[:, 0] / 40), 1e-3 * (obs[:, 1] * 1e4) ** 2]
    bounds = hs.Box([0, 0], [1000, 1e-3])  # The first action uses 1/500 of its range.
    policy = hs.train(hs.BC(), hs.Log.from_arrays(obs, action, None, obs, action_space=bounds)).policy
    assert (abs(policy.act(obs) - action).mean(0) < 0.02 * np.ptp(action, axis=0)).all()


def test_logged_actions_at_the_bounds_do_not_bias_the_policy():
    action = np.r_[0, 100, default_rng(0).normal(70, 1, 998)]
    obs = default_rng(1).normal(size=(1000, 2))
    policy = hs.train(hs.BC(policy_updates=300), hs.Log.from_arrays(obs, action, None, obs)).policy
    assert np.median(policy.act(obs)) == pytest.approx(70, abs=1)


def test_discrete_policy_returns_the_logged_ids():
    obs = default_rng(0).uniform(0, 3, (2000, 1))
    ids = np.array([-5, 2, 40])[obs[:, 0].astype(int)]
    policy = hs.train(hs.BC(policy_updates=1000), hs.Log.from_arrays(obs, ids, None, obs)).policy
    assert policy.act([[0.5], [1.5], [2.5]]).tolist() == [-5, 2, 40]
    assert policy.act([1.5]) == 2


def test_constant_observation_is_reported_and_ignored():
    obs = np.c_[default_rng(0).normal(size=500), np.full(500, 5000)]
    result = hs.train(hs.BC(policy_updates=100), hs.Log.from_arrays(obs, obs[:, 0], None, obs))
    assert any(
        all(word in note for word in ("obs_1", "constant", "5000")) for note in result.summary["notes"]
    )
    assert result.policy.act([1, 5000]) == result.policy.act([1, 5001])
    assert result.policy.ok


@pytest.mark.parametrize(
    ("shape", "height_axis"), [((3, 16, 18), 1), ((16, 18, 3), 0), ((2, 3, 16, 18), 2), ((64, 66), 0)]
)
def test_bright_row_is_located_in_images_of_any_layout(shape, height_axis, tmp_path):
    labels = default_rng(0).integers(0, 2, 200)
    images = default_rng(1).integers(0, 30, (200, *shape), np.uint8)
    np.moveaxis(images, height_axis + 1, 1)[np.arange(200), 2 + 10 * labels] = 255
    log = hs.Log.from_arrays(images, labels, None, images)
    assert log.observation_space == hs.Image(shape, height_axis)
    policy = hs.train(hs.BC(policy_updates=100, batch_size=32), log, out=tmp_path).policy
    np.testing.assert_array_equal(run_onnx_policy(tmp_path, obs=images)["action"], labels)
    with pytest.raises(hs.InputError, match="uint8"):
        policy.act(images[0] / 255)


def test_actions_are_independent_of_dict_key_order(tmp_path):
    vector, matrix = default_rng(0).normal(size=(1000, 1)), default_rng(1).normal(size=(1000, 2, 2))
    mode = default_rng(2).choice([3, 7], 1000)
    space = hs.Dict(
        {"mode": hs.Choice([3, 7], "mode"), "b": hs.Box(np.zeros((2, 2)), 1, "b"), "a": hs.Box(0, 1, "a")}
    )
    expected = vector[:, 0] - matrix[:, 1, 0] + mode
    obs, next_obs = {"b": matrix, "a": vector, "mode": mode}, {"mode": mode, "a": vector, "b": matrix}
    log = hs.Log.from_arrays(obs, expected, None, next_obs, observation_space=space)
    hs.train(hs.BC(policy_updates=1000), log, out=tmp_path)
    policy = hs.load(tmp_path)
    actions = policy.act({"mode": mode, "b": matrix, "a": vector})
    assert abs(actions[:, 0] - expected).mean() < 0.1
    np.testing.assert_array_equal(actions, policy.act({"a": vector, "b": matrix, "mode": mode}))
    onnx_actions = run_onnx_policy(tmp_path, b=np.float32(matrix), a=np.float32(vector), mode=mode)["action"]
    np.testing.assert_array_equal(actions, onnx_actions)
    policy.act({"a": vector[0], "b": matrix[0], "mode": 4})
    assert not policy.ok
