"""Observations augmented with their history, in a log and in a deployed policy."""

import numpy as np

import headstart as hs
from headstart.core.history import HistoryLengths
from headstart.data.history import add_history
from support.toys import LagPlant, run_onnx_policy


def test_history_has_differences_and_actions_and_resets_at_episode_start():
    log = hs.Log.from_arrays([0, 1, 3, 10], [-1.0, 1, 0.5, 0.5], None, [1, 3, 6, 14], truncated=[0, 0, 1, 0])
    augmented_log = add_history(log, HistoryLengths(1, 2))
    mean_action = 0.25
    assert augmented_log.obs.tolist() == [
        [0, 0, mean_action, mean_action],
        [1, 1, -1, mean_action],
        [3, 2, 1, -1],
        [10, 0, mean_action, mean_action],
    ]
    assert augmented_log.next_obs[2].tolist() == [6, 3, 0.5, 1]


def test_exported_policy_state_matches_the_training_history(tmp_path):
    log = LagPlant(2).create_log()
    hs.train("bc", log, history=(2, 3), updates=200, judge=False, out=tmp_path)
    policy = hs.load(tmp_path)
    actor = policy.guarded_policy.policy.policy
    augmented_obs = add_history(log, HistoryLengths(2, 3)).obs
    for step in range(6):
        _, expected_action = actor.compute_action(np.zeros(0), augmented_obs[step], None)
        np.testing.assert_allclose(policy.act(log.obs[step]), expected_action, atol=1e-3)
        policy.applied(log.action[step])

    policy.reset()
    state = np.zeros((1, policy.guarded_policy.state_size), np.float32)
    for obs in [*log.obs[:3], np.float32([np.nan, 50]), log.obs[4]]:
        outputs = run_onnx_policy(tmp_path, obs=obs[None], state=state)
        state = outputs["next_state"]
        assert (outputs["action"][0], outputs["ok"][0]) == (policy.act(obs), np.isfinite(obs).all())
    assert np.isfinite(state).all()
