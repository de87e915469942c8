"""Starting, refusing and resuming an online run."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headstart as hs
from support.plants import RecordingWrapper
from support.toys import LevelEnv


def test_cli_trains_resumes_from_its_config_and_refuses_a_damaged_checkpoint(run_cli, tmp_path):
    options = "--hidden", 32, "--warmup-steps", 100, "--capacity", 5000, "--tensorboard", "--envs", 2
    status, stdout, _ = run_cli(
        "train", "ddpg", "--env", "Level-v0", *options, "--steps", 1200, "--out", tmp_path
    )
    assert status == 0
    assert "1,200 real steps" in stdout
    resume_arguments = "train", "--config", tmp_path / "config.toml", "--out", tmp_path
    assert run_cli(*resume_arguments, "--steps", 2000, "--updates", 1150)[0] == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["kind"], summary["updates"], summary["real_steps"]) == ("online", 1150, 1250)
    assert "Episodes" in (tmp_path / "report.html").read_text()
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("policy/critic_loss")] == [*range(200, 1201, 100), 1250]

    assert "--seed is 0, not 1" in run_cli(*resume_arguments, "--seed", 1)[2]
    assert "Level-v0, not Pendulum-v1" in run_cli(*resume_arguments, "--env", "Pendulum-v1")[2]
    next((tmp_path / "checkpoint/experience").iterdir()).write_bytes(b"noise")
    status, _, stderr = run_cli(*resume_arguments)
    assert status == 2
    assert "/buffer/" in stderr
    assert "damaged" in stderr


def test_auto_with_a_log_and_no_steps_never_steps_the_environment():
    env = RecordingWrapper(LevelEnv())
    assert (
        hs.train("auto", hs.collect("random", LevelEnv(), 30), env=env, updates=5).summary["real_steps"] == 0
    )
    assert env.calls == []


def create_env(observation_space=LevelEnv.observation_space, action_space=LevelEnv.action_space):
    env = RecordingWrapper(LevelEnv())
    env.observation_space, env.action_space = observation_space, action_space
    return env


@pytest.mark.parametrize(
    ("method", "options", "pattern"),
    [
        ("sac", {}, "--env"),
        ("dqn", {"env": create_env()}, "discrete actions"),
        ("sac", {"env": create_env(action_space=spaces.Box(-np.inf, np.inf, (2,)))}, "--bounds action_0"),
        ("sac", {"env": create_env(action_space=spaces.Box(-3.4e38, 3.4e38, (1,)))}, "--bounds action_0"),
        ("dqn", {"env": create_env(action_space=spaces.MultiDiscrete([2, 2]))}, "MultiDiscrete"),
        ("sac", {"env": create_env(spaces.Tuple([spaces.Discrete(2)]))}, "Tuple"),
        ("sac", {"env": create_env(), "rig": True}, "--steps"),
        ("sac", {"env": SyncVectorEnv([LevelEnv]), "rig": True, "steps": 5}, "--rig.*vector"),
        ("sac", {"env": create_env(), "envs": 2}, "--envs"),
        ("sac", {"env": create_env(), "history": "auto"}, "--history auto"),
        ("sac", {"env": create_env(), "init": "nowhere"}, "nowhere.*no such policy"),
        (hs.TD3(gate="mean"), {"env": "Level-v0", "envs": 2}, "single environment"),
        ("bc", {"data": hs.collect("random", LevelEnv(), 9), "rig": True}, "--rig"),
    ],
)
def test_invalid_run_is_refused_before_any_reset(method, options, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        hs.train(method, **options)
    assert not getattr(options.get("env"), "calls", [])
