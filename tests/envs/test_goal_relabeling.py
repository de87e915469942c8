"""Rewards and terminations under substituted goals."""

import numpy as np
import pytest

from headstart.envs.goal_relabeling import GoalRelabeler, GoalTransition, sample_future_steps


def create_step(achieved_goal, desired_goal=3, terminated=False):
    return GoalTransition(np.float32([achieved_goal]), np.float32([desired_goal]), terminated, {"bonus": 0})


def test_relabeling_passes_goals_in_order_and_includes_the_last_step():
    relabeler = GoalRelabeler(lambda achieved, desired, info: achieved[0] - desired[0] + info["bonus"], None)
    future_steps = sample_future_steps(2, 50, np.random.default_rng(0))
    goals, rewards, _ = relabeler.relabel_episode([create_step(1), create_step(3)], future_steps, False)
    assert (set(goals[0, :, 0]), set(goals[1, :, 0])) == ({1, 3}, {3})
    np.testing.assert_array_equal(rewards[0], np.where(goals[0, :, 0] == 3, -2, 0))


@pytest.mark.parametrize("has_compute_terminated", [True, False])
def test_relabeled_step_terminates_only_at_its_new_goal_or_on_failure(has_compute_terminated):
    def is_at_goal(achieved, desired, info):
        return achieved[0] == desired[0]

    relabeler = GoalRelabeler(is_at_goal, is_at_goal if has_compute_terminated else None)
    assert relabeler.is_terminated_at_goal(create_step(3, terminated=True))
    assert not relabeler.is_terminated_at_goal(create_step(2, terminated=True))
    future_steps = sample_future_steps(2, 50, np.random.default_rng(0))
    goals, rewards, terminated = relabeler.relabel_episode(
        [create_step(1), create_step(2)], future_steps, True
    )
    np.testing.assert_array_equal([rewards[0], terminated[0]], [goals[0, :, 0] == 1] * 2)
    failed_episode = [create_step(1, terminated=True), create_step(2)]
    _, _, terminated = relabeler.relabel_episode(failed_episode, future_steps, True)
    assert terminated[0].all()
