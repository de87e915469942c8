"""What every online algorithm guarantees. A new entry in the registry is tested here automatically."""

import gymnasium
import jax
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.base import DISCRETE_ACTIONS, AlgorithmFamily
from headstart.core.task_spec import TaskSpec
from headstart.core.updates import TD_ERRORS
from headstart.replay.buffer import ReplayBuffer
from headstart.training.compiled_phase import apply_update
from support.checkpoints import has_same_checkpoint
from support.plants import (
    DiscreteLevelEnv,
    ExitEnv,
    FlashMemoryEnv,
    FunctionalLevelEnv,
    PointGoalEnv,
    create_small_algorithm,
)
from support.toys import LevelEnv, run_onnx_policy

ONLINE_NAMES = [
    name for name, algorithm in hs.METHODS.items() if algorithm.capabilities.family is AlgorithmFamily.ONLINE
]
MIN_RETURN = -45  # in LevelEnv, where the best policy gets about -10 and a constant valve -200


def is_discrete(name):
    return hs.METHODS[name].capabilities.action_kinds == DISCRETE_ACTIONS


def create_level_env(name):
    return DiscreteLevelEnv() if is_discrete(name) else LevelEnv()


@pytest.mark.parametrize("name", ONLINE_NAMES)
def test_algorithm_learns_exports_and_resumes_exactly(name, tmp_path):
    algorithm = create_small_algorithm(name)
    run = hs.train(algorithm, env=create_level_env(name), steps=2000, out=tmp_path / "whole")
    assert (run.summary["real_steps"], run.summary["episodes"], len(run.episodes)) == (2000, 100, 100)
    assert hs.evaluate(run.path, create_level_env(name)).mean_return > MIN_RETURN

    obs = np.linspace(975, 1025, 7, dtype=np.float32)[:, None]
    outputs = run_onnx_policy(run.path, obs=obs)
    np.testing.assert_array_equal(outputs["action"], hs.load(run.path).act(obs))
    assert outputs["ok"].all()
    assert hs.load(run.path).metadata["valid"]["obs_0"] == pytest.approx([900 - 200 / 3, 1100 + 200 / 3])

    if name in ("ddpg", "dqn", "soft-q"):  # their state is a subset of td3's or rainbow's
        return
    for steps in (333, 2000):  # the first run ends within an episode and within a round
        resumed = hs.train(algorithm, env=create_level_env(name), steps=steps, out=tmp_path / "resumed")
    assert has_same_checkpoint(run.path, resumed.path)
    assert (resumed.episodes, resumed.summary["replayed_steps"]) == (run.episodes, 13)


@pytest.mark.parametrize("name", ["td3", "dqn"])
@pytest.mark.parametrize("terminal", [True, False])
def test_truncation_bootstraps_and_termination_does_not(name, terminal):
    run = hs.train(create_small_algorithm(name), env=ExitEnv(terminal, is_discrete(name)), steps=4000)
    assert ((run.policy.act(np.linspace(999, 1001, 9)[:, None]) > 0) != terminal).all()


def test_sac_learns_with_a_beta_policy():
    algorithm = create_small_algorithm("sac", distribution="beta", batch_size=32)
    run = hs.train(algorithm, env=LevelEnv(), steps=1500)
    assert hs.evaluate(run.policy, LevelEnv()).mean_return > MIN_RETURN


def test_auto_weights_model_rollouts_only_where_the_model_predicts():
    class NoisyLevelEnv(LevelEnv):
        def step(self, action):
            self.level += self.np_random.normal(0, 10)
            return super().step(action)

    run, noisy_run = (
        hs.train(hs.Auto(hidden=(32,)), env=env, steps=250) for env in (LevelEnv(), NoisyLevelEnv())
    )
    assert hs.evaluate(run.policy, LevelEnv()).mean_return > MIN_RETURN
    assert noisy_run.metrics[-1]["trust"] < 0.05
    assert run.metrics[-1]["trust"] > 0.7


def test_hindsight_solves_a_sparse_goal_and_dict_observations_match_by_key(tmp_path):
    run = hs.train(
        create_small_algorithm("ddpg", hidden=(64, 64)), env=PointGoalEnv(), steps=5000, out=tmp_path
    )
    assert hs.evaluate(run.policy, PointGoalEnv(), episodes=30).success_rate > 0.7
    obs = PointGoalEnv().reset(seed=0)[0]
    outputs = run_onnx_policy(tmp_path, **{key: np.float32([value]) for key, value in obs.items()})
    np.testing.assert_array_equal(outputs["action"][0], run.policy.act(dict(reversed(obs.items()))))


def test_dqn_learns_from_an_image_history(tmp_path):
    algorithm = create_small_algorithm(
        "dqn", convolutions=["4:3:2:1"], activation="celu", stream_hidden=[8], epsilon_span=300
    )
    hs.train(algorithm, env=FlashMemoryEnv(), steps=800, history=1, out=tmp_path)
    assert hs.evaluate(tmp_path, FlashMemoryEnv(), episodes=20).mean_return == 1


def test_dqn_learns_from_a_discrete_observation():
    env = gymnasium.make("FrozenLake-v1", desc=["SG"], is_slippery=False)
    run = hs.train(create_small_algorithm("dqn", discount=0.5), env=env, steps=500)
    assert run.policy.act(0) == 2  # move right


def test_jax_environment_runs_in_the_compiled_program_and_resumes_exactly(tmp_path):
    algorithm, env = create_small_algorithm("ddpg"), FunctionalLevelEnv()
    options = {"env": env, "envs": 4, "max_steps": 20}
    run = hs.train(algorithm, steps=2000, out=tmp_path / "whole", **options)
    assert hs.evaluate(run.policy, LevelEnv()).mean_return > MIN_RETURN
    log = hs.read_log(run.path / "experience.parquet")
    assert (len(log), log.episode_count, int(log.find_segment_ends().sum())) == (2000, 100, 100)
    expected_returns = [episode["return"] for episode in run.episodes]
    np.testing.assert_allclose(log.compute_episode_returns(), expected_returns, 1e-4)
    for steps in (333, 2000):
        hs.train(algorithm, steps=steps, out=tmp_path / "resumed", **options)
    assert has_same_checkpoint(run.path, tmp_path / "resumed")
    assert not env.stepped_in_python


@pytest.mark.parametrize(
    ("name", "preset"), [(name, preset) for name in ONLINE_NAMES for preset in hs.METHODS[name].presets]
)
def test_preset_traces_an_update_on_its_published_input_type(name, preset):
    algorithm = hs.METHODS[name].preset(preset, capacity=10)
    space = hs.Dict({"obs": hs.Image((4, 84, 84), 1) if algorithm.network.convolutions else hs.Box(0, 1)})
    action_space = hs.Choice(3) if is_discrete(name) else hs.Box(-1, 1)
    state = algorithm.initialize_state(TaskSpec.from_spaces(space, action_space), np.random.default_rng(0))
    buffer = ReplayBuffer.create_empty(algorithm.replay, space, action_space, 1, False)
    (phase,) = algorithm.get_phases()
    _, metrics, _ = jax.eval_shape(
        lambda *inputs: apply_update(phase, *inputs), state, buffer, jax.random.key(0), 0
    )
    assert metrics[TD_ERRORS].shape == (algorithm.batch_size,)
