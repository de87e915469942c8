"""The batches and the policy selection of `residual`."""

import numpy as np

import headstart as hs
from headstart.algorithms.online.base import EpisodeRecord
from headstart.core.observation_keys import BASE_ACTION
from headstart.core.transition import Transition
from support.residual import (
    OBS,
    create_state,
)


def test_critic_input_correction_uses_original_goal():
    batch = Transition(OBS, np.float32([[0.1], [0.1]]), np.ones(2), OBS, np.zeros(2), discount=np.ones(2))
    batch = batch._replace(original_obs=OBS | {BASE_ACTION: np.float32([[-0.2], [0.5]])})
    for critic_input, expected in (("action", [[0.1, -4 / 3]] * 2), ("correction", [[0, 1], [0, -4 / 3]])):
        algorithm, state = create_state(hs.Residual, critic_takes=critic_input, distance_cost=0)
        scaled = algorithm.normalize_batch(state, batch, 1.0)
        np.testing.assert_allclose(scaled.obs.compute_action_features(scaled.action), expected, 1e-5)


def test_distance_cost_is_infinite_horizon_at_termination():
    algorithm, state = create_state(hs.Residual, distance_cost=0.5, discount=0.9, reward_scale=1)
    near, far = (
        {**OBS, "desired_goal": np.float32(x), "achieved_goal": np.zeros((2, 1))}
        for x in ([[1], [2]], [[-4], [4]])
    )
    steps = Transition(
        near,
        np.zeros((2, 1)),
        np.zeros(2),
        near,
        np.float32([0, 1]),
        discount=np.full(2, 0.9),
        original_obs=far,
    )
    np.testing.assert_allclose(
        algorithm.normalize_batch(state, steps, 1.0).reward, [-0.5 / 4, -0.5 / 2 * 10], 1e-5
    )


def test_selected_policy_is_best_and_never_below_controller():
    algorithm, state = create_state(hs.Residual, trial_episodes=2, trial_gap=1)
    selected_indices, steps, trial_returns = (
        [],
        0,
        [[-10, -20], [-11, -20], [-2, -9], [-6, -12], [-1, -10.5], [-50, -50]],
    )
    for returns in trial_returns:
        while algorithm.get_trial_position(state) is None:
            state = algorithm.handle_episode_end(
                state, EpisodeRecord(steps := steps + 10, 10, 0, np.nan, 0), None
            )
        for episode_index, total in enumerate(returns):
            assert algorithm.get_trial_position(state) == (len(selected_indices), episode_index)
            state = algorithm.handle_episode_end(
                state, EpisodeRecord(steps := steps + 10, 10, total, np.nan, 0), None
            )
        selected_indices.append(int(state.selection_state.selected_trial_index))
    assert selected_indices == [0, 0, 2, 2, 4, 4]  # Trial 4 ties with the best, and is later.
