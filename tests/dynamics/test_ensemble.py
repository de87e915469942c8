from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import headstart as hs
from headstart.core.expressions import Expression
from support.toys import create_exit_log, create_level_log, set_constant_output


def create_ensemble(log):
    return hs.Ensemble(log.build_task_spec(), 2, (8,), "silu", np.random.default_rng(0))


def test_members_differ_at_initialization():
    log = create_level_log()
    first, second = create_ensemble(log).predict(log.obs[:5], log.action[:5]).next_obs
    assert (first[:, 0] != second[:, 0]).all()


def test_loss_matches_hand_computed_value():
    signs = np.array([-1.0, 1.0])
    log = hs.Log.from_arrays(signs, signs, signs, -signs, terminated=[0, 1])
    ensemble = create_ensemble(log)
    ensemble = eqx.tree_at(
        lambda model: (model.linear.weight, model.dynamics_network, model.outcome_network),
        ensemble,
        (
            0 * ensemble.linear.weight,
            set_constant_output(ensemble.dynamics_network, [2, 2]),
            set_constant_output(ensemble.outcome_network, [[0.5, 0]] * 2),
        ),
    )
    batch = jax.tree.map(lambda array: np.stack([array, array]), log.build_transitions())
    # The standardized changes are 1 and -1, so the errors are 1 and 3.
    total_loss, losses = ensemble.compute_loss(batch, "mse")
    assert losses == pytest.approx({"dynamics_loss": 5, "reward_loss": 1.25, "end_loss": np.log(2)})
    assert total_loss == pytest.approx(6.25 + np.log(2))
    huber_loss = ensemble.compute_loss(batch, "huber")[1]["dynamics_loss"]
    assert huber_loss == pytest.approx((1 + 2 * 2.5 * 3 - 2.5**2) / 2)
    squared_norm = (ensemble.dynamics_network.layers[0].weight ** 2).sum() / 2
    prior = ensemble.compute_loss(batch, "mse", weight_decay=3)[0] - total_loss
    assert prior == pytest.approx(3 * squared_norm * 5 / 2, rel=1e-5)


def test_fitted_ensemble_predicts_in_user_units():
    ensemble = hs.fit_ensemble(create_level_log(), members=4, model_updates=1000)
    test_log = create_level_log(100, seed=1)
    prediction = ensemble.predict(test_log.obs, test_log.action)
    assert prediction.next_obs.shape == (4, 100, 2)
    assert abs(prediction.next_obs - test_log.next_obs)[..., 0].mean() < 0.05
    assert abs(prediction.reward - test_log.reward).mean() < 0.2
    assert (prediction.survival == 1).all()


def test_termination_is_learned_without_terminal_observations():
    log = create_exit_log(True)
    log = replace(log, next_obs=np.where(log.terminated[:, None], log.obs, log.next_obs))
    survival = hs.fit_ensemble(log, model_updates=500).predict(np.zeros((2, 1)), [[-0.5], [0.5]]).survival
    np.testing.assert_allclose(survival, [[1, 0]] * 3, atol=0.02)


def test_predictions_are_clipped_near_the_logged_range_and_exogenous_ones_are_constant():
    log = replace(create_level_log(), exogenous=("obs_1",))
    ensemble = create_ensemble(log)
    network = set_constant_output(ensemble.dynamics_network, [[1e3, 1e3]] * 2)
    ensemble = eqx.tree_at(lambda model: model.dynamics_network, ensemble, network)
    next_obs = ensemble.predict(log.obs[:3], log.action[:3]).next_obs
    np.testing.assert_allclose(next_obs[..., 0], log.next_obs[:, 0].max() + np.ptp(log.next_obs[:, 0]) / 5)
    np.testing.assert_allclose(next_obs[0, :, 1], log.obs[:3, 1], rtol=1e-4)


def test_reward_expression_is_evaluated_on_the_next_observation():
    expression = Expression.parse_text("-abs(obs_0 - 1000) - action_0 / 10", str, "")
    log = replace(create_level_log(), reward_expression=expression)
    prediction = create_ensemble(log).predict(log.obs[:3], log.action[:3])
    expected = -abs(prediction.next_obs[..., 0] - 1000) - log.action[:3, 0] / 10
    np.testing.assert_allclose(prediction.reward, expected, rtol=1e-5)


def test_predict_step_adds_the_disturbance_to_the_next_state():
    ensemble = create_ensemble(create_level_log())
    states, actions = np.zeros((2, 3, 2), np.float32), np.zeros((2, 3, 1), np.float32)
    step = ensemble.predict_step(states, actions, np.float32([0.25, 0]))
    offset = step.next_state - ensemble.predict_next_state(states, actions)
    np.testing.assert_allclose(offset, np.broadcast_to([0.25, 0], offset.shape), atol=1e-6)
    np.testing.assert_array_equal(
        step.reward, ensemble.predict_outcome(states, actions, step.next_state).reward
    )
