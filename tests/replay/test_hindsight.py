"""Substituting stored goals in sampled batches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.replay.hindsight import GOALS_PER_STEP, RelabeledTransitions
from support.replay import create_buffer, fill_buffer, sample_batch


def test_goal_reward_and_termination_are_relabeled_together_at_the_configured_ratio():
    buffer = create_buffer(key="desired_goal", uses_hindsight=True, capacity=8, hindsight=4)
    buffer = fill_buffer(buffer, [9, 9, 9, 9], [7, 7])
    goals = np.broadcast_to(np.arange(GOALS_PER_STEP, dtype=np.float32)[:, None], (4, GOALS_PER_STEP, 1))
    obs, terminated = {"desired_goal": goals}, np.ones((4, GOALS_PER_STEP), np.float32)
    alternatives = RelabeledTransitions(obs, obs, -goals[..., 0] - 1, terminated)
    buffer = buffer.add_relabeled_transitions(jnp.array([0, 1, 2, -1]), alternatives)

    batch = sample_batch(buffer, jax.random.key(0), (4000,))
    is_relabeled, sampled_goals = np.array(batch.reward < 0), np.ravel(batch.obs["desired_goal"])
    assert is_relabeled[batch.replay_index < 3].mean() == pytest.approx(0.8, abs=0.03)
    assert not is_relabeled[batch.replay_index == 3].any()  # its episode has no alternative goals
    assert set(sampled_goals[is_relabeled]) == set(range(GOALS_PER_STEP))
    np.testing.assert_array_equal(batch.reward[is_relabeled], -sampled_goals[is_relabeled] - 1)
    np.testing.assert_array_equal(batch.terminated, is_relabeled)
    np.testing.assert_allclose(batch.discount[is_relabeled], 0.99)  # later rewards were for the old goal
