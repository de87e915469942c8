"""Online runs that start from a log or from an earlier run."""

from dataclasses import replace

import numpy as np
import pytest

import headstart as hs
from support.plants import DiscreteLevelEnv, ExitEnv, PointGoalEnv, create_small_algorithm
from support.toys import LevelEnv


def control_slowly(obs):
    return np.clip(20 + 0.3 * (1000 - obs), 10, 30)


def test_bounds_and_action_repeat_are_inherited_from_the_initial_run(tmp_path):
    algorithm = create_small_algorithm("ddpg", action_repeat=2, warmup_steps=10)
    initial_run = hs.train(algorithm, env=LevelEnv(), steps=100, bounds={0: (18, 22)}, out=tmp_path)
    run = hs.train(algorithm, env=LevelEnv(), steps=0, init=tmp_path)
    assert run.policy.metadata["bounds"] == {"action_0": [18, 22]}
    assert hs.evaluate(run.policy, LevelEnv()).returns == hs.evaluate(initial_run.policy, LevelEnv()).returns


def test_log_of_a_goal_environment_is_accepted(tmp_path, scale_update_counts, disable_updates):
    algorithm, log = create_small_algorithm("ddpg", n_step=1), hs.collect("random", PointGoalEnv(), 100)
    with scale_update_counts(0.02):
        hs.train(algorithm, log, env=PointGoalEnv(), start_with="bc", judge=False, steps=30, out=tmp_path)
    assert len(hs.read_log(tmp_path / "experience.parquet")) == 30


def test_run_from_a_log_or_a_run_starts_at_its_level_and_improves(tmp_path):
    log = hs.collect(control_slowly, LevelEnv(), 600)
    logged_return = hs.evaluate(control_slowly, LevelEnv(), episodes=50).mean_return
    algorithm = create_small_algorithm("ddpg", handover_updates=3000)
    run = hs.train(algorithm, log, env=LevelEnv(), steps=1500, start_with="bc", judge=False, out=tmp_path)
    assert len(hs.read_log(tmp_path / "experience.parquet")) == 1500  # the log's steps are not included
    assert np.mean([episode["return"] for episode in run.episodes[:20]]) > 1.4 * logged_return
    assert hs.evaluate(run.path, LevelEnv(), episodes=50).mean_return > 0.6 * logged_return

    untrained_run = hs.train(algorithm, env=LevelEnv(), init=run.path, steps=0)
    obs = np.linspace(980, 1020, 9)[:, None]
    np.testing.assert_allclose(untrained_run.policy.act(obs), run.policy.act(obs), atol=1e-4)


def test_discrete_run_resumes_after_its_initial_run_is_deleted(tmp_path):
    log = hs.collect(lambda obs: 2 + np.sign(np.round((1000 - obs) / 5)), DiscreteLevelEnv(), 400)
    clone = hs.train(
        hs.BC(hidden=(16,)), log, env=DiscreteLevelEnv(), updates=1000, judge=False, out=tmp_path / "bc"
    )
    options = {"env": DiscreteLevelEnv(), "init": clone.path, "out": tmp_path / "dqn"}
    hs.train(create_small_algorithm("dqn"), steps=200, **options)
    (clone.path / "policy.safetensors").unlink()
    run = hs.train(create_small_algorithm("dqn"), steps=400, **options)
    assert np.mean([episode["return"] for episode in run.episodes]) > 1.5 * log.mean_return


class NeverTerminatingEnv(ExitEnv):
    def step(self, action):
        return self.reset()[0], -0.5, False, False, {}


def create_termination_log(is_failure, row_count=600):
    """A positive action gets -1 and terminates, and any other gets -0.5. A free termination is preferable."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(1000, 1, (2, row_count, 1))
    action = rng.uniform(-0.5, 1, row_count)
    terminated = action > 0
    log = hs.Log.from_arrays(obs, action, -0.5 - terminated / 2, next_obs, terminated, ~terminated)
    return replace(log, failed=terminated & is_failure)


@pytest.mark.parametrize(("options", "is_failure"), [({}, False), ({}, True), ({"imagined": 32}, True)])
def test_policy_avoids_a_logged_failure_and_seeks_a_free_termination(
    options, is_failure, scale_update_counts
):
    algorithm = create_small_algorithm("td3", discount=0.9, n_step=1, handover_updates=1, **options)
    log, env = create_termination_log(is_failure), NeverTerminatingEnv(terminal=True, discrete=False)
    with scale_update_counts(0.02):
        run = hs.train(algorithm, log, env=env, max_steps=10, start_with="bc", judge=False, updates=1500)
    assert (np.ravel(run.policy.act([1000]))[0] > 0) != is_failure
