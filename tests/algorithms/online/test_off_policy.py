"""The preprocessing that all off-policy algorithms share."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import UpdateStep
from headstart.networks.convolutions import Conv, ConvLayerSpec
from headstart.networks.layers import Scaler
from headstart.networks.normalizers import update_moments
from headstart.networks.returns import RewardNormalizer


def test_importance_weights_are_at_most_one_and_anneal():
    batch, algorithm = (
        Transition(*[None] * 5, sampling_probability=np.float32([1, 4])),
        hs.Rainbow(weight_exponent=0.5),
    )
    assert [
        algorithm.compute_importance_weights(batch, UpdateStep(0, progress)).tolist() for progress in (0, 1)
    ] == [[1, 0.5], [1, 0.25]]
    assert (
        algorithm.compute_importance_weights(batch._replace(sampling_probability=None), UpdateStep(0, 0)) == 1
    )


def test_reward_centering_shifts_all_returns_equally():
    rewards = RewardNormalizer.create_empty()._replace(
        reward_moments=Scaler(3.0, 1.0), centered_moments=Scaler(0.0, 0.1), min_reward=3.0, max_reward=3.0
    )
    batch = Transition(
        None, None, np.float32([1, 2]), None, np.float32([0, 1]), discount=np.float32([0.5, 0.5])
    )
    (first, second), _ = rewards.normalize_rewards(batch, 0.5)
    assert (second, first + 0.5 * second) == pytest.approx((2 - 6, 1 + 0.5 * 2 - 6))


def test_statistics_track_observations_and_clip_a_constant_one():
    rows = np.float32([[1, 5000], [3, 5000], [8, 5000], [12, 5000]])
    scaler = update_moments(update_moments(Scaler(0.0, 1.0), rows[:2], 1.0), rows[2:], 0.5)
    np.testing.assert_allclose([scaler.mean, scaler.std], [rows.mean(0), rows.std(0)], 1e-6)
    task = TaskSpec.from_spaces(hs.Dict({"obs": hs.Box([0, 0], 9000)}), hs.Box(-1, 1))
    normalizer = (
        hs.SAC()
        .initialize_state(task, np.random.default_rng(0))
        .normalizer.update_statistics({"obs": rows}, 1.0)
    )
    assert normalizer.find_constant_observations() == ["x_1"]
    assert normalizer({"obs": np.float32([[6, 5000], [6, 5001]])}).vector.tolist() == [[0, 0], [0, 10]]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(5, 2, 2), (3, 2, 1), (4, 2, 0), (3, 1, 0), (2, 3, 0)]
)
def test_padded_convolutions_match_xla(kernel, stride, padding):
    rng, span = np.random.default_rng(0), -(-kernel // stride)
    conv, x = Conv(2, ConvLayerSpec(3, kernel, stride, padding), rng), rng.normal(size=(1, 11, 12, 2))
    weight = conv.linear.weight.reshape(span, span, stride, stride, 2, 3).swapaxes(1, 2)
    weight = weight.reshape(span * stride, span * stride, 2, 3)[:kernel, :kernel]
    layout = "NHWC", "HWIO", "NHWC"
    expected = jax.lax.conv_general_dilated(
        jnp.float32(x), weight, [stride] * 2, [(padding,) * 2] * 2, None, None, layout
    )
    np.testing.assert_allclose(jax.jit(conv.__call__)(jnp.float32(x)), expected, atol=1e-5)
    assert expected.shape[1:3] == (conv.compute_output_size(11), conv.compute_output_size(12))


def test_logged_failures_do_not_change_shape_of_model_rollout_state():
    task = TaskSpec.from_spaces(hs.Dict({"obs": hs.Box(-1, 1)}), hs.Box(-1, 1))
    task_with_failures = replace(task, statistics=replace(task.statistics, has_failures=True))
    algorithm = hs.TD3(hidden=(4,), imagined=4, model_hidden=(4,))
    expected, actual = (
        algorithm.initialize_state(spec, np.random.default_rng(0)) for spec in (task, task_with_failures)
    )
    assert jax.tree.map(np.shape, actual) == jax.tree.map(np.shape, expected)


def test_synthetic_terminations_fail_as_often_as_real_ones():
    algorithm = hs.TD3(hidden=(4,), imagined=4, model_hidden=(4,))
    task = TaskSpec.from_spaces(hs.Dict({"obs": hs.Box(-1, 1)}), hs.Box(-1, 1))
    state = algorithm.initialize_state(task, np.random.default_rng(0)).rollout_state
    zeros, terminated, failed = (
        np.zeros((4, 1), np.float32),
        np.float32([1, 1, 0, 0]),
        np.float32([1, 0, 0, 0]),
    )
    batch = Transition(
        {"obs": zeros}, zeros, zeros[:, 0], {"obs": zeros}, terminated, failed, discount=zeros[:, 0]
    )
    advance_rollouts = jax.jit(algorithm.model_rollout.advance_rollouts, static_argnums=3)
    transitions = advance_rollouts(state, zeros, batch, 4, UpdateStep(0, 0))[1].transitions
    np.testing.assert_array_equal(transitions.failed[:4], failed)
    np.testing.assert_allclose(transitions.failed[4:], transitions.terminated[4:] / 2)
