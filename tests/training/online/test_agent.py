"""`OnlineAgent` in a caller's own loop, with no environment."""

import numpy as np
import pytest

import headstart as hs
from headstart.training.online.agent import OnlineAgent
from headstart.training.online.experience import build_experience_log
from headstart.training.online.task import OnlineTask
from support.plants import create_small_algorithm

TASK = OnlineTask.from_spaces(hs.Box(0, 99), hs.Box(-1, 1))
ALGORITHM = create_small_algorithm("ddpg", warmup_steps=10, capacity=100)


def test_agent_stores_applied_actions_and_runs_scheduled_updates():
    agent, applied_actions, update_counts = OnlineAgent.from_task(ALGORITHM, TASK), [], []
    for _ in range(3):
        agent.start_episode([0.0])
        for step in range(1, 11):
            action = agent.select_action()
            override = [0.25] if step == 4 else None
            applied_actions.append(override or action)
            agent.record_step([step], -1.0, False, step == 10, applied_action=override)
            update_counts.append(agent.run_pending_updates())
        assert agent.is_between_episodes

    assert {step: count for step, count in enumerate(update_counts, 1) if count} == {20: 10, 30: 10}
    assert np.isfinite(agent.learner.collect_metrics()["critic_loss"])
    assert [(row["real_steps"], row["return"]) for row in agent.counters.build_episode_table()] == [
        (10, -10), (20, -10), (30, -10),
    ]  # fmt: skip
    log = build_experience_log(agent.learner.state.buffer, TASK.augmenter)
    np.testing.assert_array_equal(log.action, np.float32(applied_actions))
    np.testing.assert_array_equal(log.next_obs, log.obs + 1)


def test_agent_refuses_calls_out_of_order_and_invalid_applied_actions(disable_updates):
    agent = OnlineAgent.from_task(ALGORITHM, TASK)
    with pytest.raises(hs.InputError, match="start_episode"):
        agent.select_action()
    agent.start_episode([0.0])
    with pytest.raises(hs.InputError, match="select_action"):
        agent.record_step([1.0], 0.0, False, False)
    agent.select_action()
    for applied_action in ([np.nan], [0, 0]):
        with pytest.raises(hs.InputError, match="applied_action"):
            agent.record_step([1.0], 0.0, False, False, applied_action=applied_action)
    assert (agent.counters.real_step_count, agent.counters.decision_count) == (0, 0)
    agent.learner.wait_until_idle()
