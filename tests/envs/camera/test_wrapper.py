"""`WithCamera`, and the --camera options."""

import tomllib

import numpy as np
import pytest
from gymnasium import spaces

import headstart as hs
from headstart.core.task_spec import TaskSpec
from headstart.envs import adapter
from headstart.envs.environment_batch import open_environment_batch
from headstart.policies.constant import ConstantPolicy
from headstart.policies.guards import create_guarded_policy
from headstart.policies.safety_config import SafetyConfig
from support.cameras import wait_until
from support.plants import PointGoalEnv, RecordingWrapper, create_small_algorithm
from support.toys import LevelEnv


@pytest.fixture(autouse=True)
def skip_reports(monkeypatch):
    monkeypatch.setattr("headstart.reporting.policy_report.render_policy_report", lambda *arguments: "")


@pytest.mark.parametrize(
    ("env_class", "only", "sensor_keys"),
    [
        (LevelEnv, False, {"readings"}),
        (PointGoalEnv, False, set(PointGoalEnv.observation_space)),
        (PointGoalEnv, True, set()),
    ],
)
def test_observations_include_the_frame_and_its_age(driver, env_class, only, sensor_keys):
    with hs.WithCamera(env_class(), driver.open_camera(size=(8, 10)), only) as env:
        for obs in env.reset(seed=0)[0], env.step(env.action_space.sample())[0]:
            assert set(obs) == set(env.observation_space) == sensor_keys | {"frame", "frame_age"}
            assert all(obs[key] in env.observation_space[key] for key in ("frame", "frame_age"))
        assert env.observation_space["frame"] == spaces.Box(0, 255, (8, 10, 3), np.uint8)
    assert driver.reset_events == ["reset 11"]


def test_second_camera_requires_its_own_key(driver):
    with hs.WithCamera(LevelEnv(), camera := driver.open_camera()) as env:
        with pytest.raises(hs.InputError, match="key 'frame'"):
            hs.WithCamera(env, camera)
        obs, _ = hs.WithCamera(env, camera, key="top").reset()
    assert set(obs) == {"readings", "frame", "frame_age", "top", "top_age"}


def test_guards_accept_a_frame_up_to_max_age(driver):
    with hs.WithCamera(LevelEnv(), driver.open_camera(max_age=0.4)) as env:
        task = TaskSpec.from_spaces(adapter.get_bounded_observation_space(env), adapter.get_action_space(env))
        policy = create_guarded_policy(ConstantPolicy(np.float32([25])), SafetyConfig(), task, ())
        obs = env.reset()[0]
    outputs = [policy.compute_outputs(obs | {"frame_age": np.float32([age])}) for age in (0, 0.399, 0.401)]
    assert np.ravel([output["action"] for output in outputs]).tolist() == [25, 25, 10]


def test_environment_with_a_camera_is_not_reproducible(driver):
    with hs.WithCamera(LevelEnv(), driver.open_camera()) as camera_env:
        for env, is_reproducible in (LevelEnv(), True), (RecordingWrapper(camera_env), False):
            with open_environment_batch(env, 1, False) as batch:
                assert (batch.controls_resets, batch.is_reproducible) == (True, is_reproducible)


def test_training_applies_the_fallback_saves_experience_and_resumes_without_replay(
    driver, tmp_path, disable_updates
):
    def raise_at_step_5(step_count, result):
        if step_count == 5:
            raise OSError("the valve is jammed")
        return result

    def disconnect_at_step_25(step_count, result):
        if step_count == 25:
            failure_time = driver.clock.time
            driver.inject_failure(is_permanent=True)
            wait_until(lambda: driver.clock.time > failure_time + 1)
        return result

    def train_with_camera(plant):
        with hs.WithCamera(plant, driver.open_camera(size=(8, 8))) as env:
            return hs.train(create_small_algorithm("sac"), env=env, steps=33, fallback={0: 20}, out=tmp_path)

    with pytest.raises(OSError, match="jammed"):  # leaves an unfinished episode of four steps
        train_with_camera(RecordingWrapper(LevelEnv(), raise_at_step_5))
    with pytest.raises(hs.HeadstartError, match="3 restart attempts") as raised:
        train_with_camera(plant := RecordingWrapper(LevelEnv(), disconnect_at_step_25))
    assert str(tmp_path) in raised.value.__notes__[0]
    assert plant.calls == ["reset", *["step"] * 20, "reset", *["step"] * 6]
    assert [action == 20 for action in plant.actions[-2:]] == [False, True]

    driver.state = driver.state_after_reset = "streaming"
    summary = train_with_camera(plant := RecordingWrapper(LevelEnv())).summary
    assert plant.calls == ["reset", *["step"] * 3]
    assert (summary["real_steps"], summary["replayed_steps"]) == (33, 0)


def test_commands_accept_a_camera_and_the_config_records_it(
    run_cli, video_path, tmp_path, monkeypatch, disable_updates
):
    monkeypatch.chdir(tmp_path)
    flags = "--env", "Level-v0", "--camera", video_path.name, "--camera-size", 8, 10, "--camera-max-age", 60
    assert (
        run_cli("train", "sac", *flags, "--hidden", 8, "--capacity", 99, "--steps", 20, "--out", "run")[0]
        == 0
    )
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (config["env"], config["camera"], config["camera_size"]) == ("Level-v0", str(video_path), [8, 10])
    status, stdout, _ = run_cli("train", "--config", "run/config.toml", "--out", "run")
    assert (status, "20 real steps" in stdout) == (0, True)

    assert run_cli("evaluate", "run", *flags, "--episodes", 1)[0] == 0
    assert "--camera" in run_cli("evaluate", "run", "--env", "Level-v0")[2]
    assert run_cli("collect", "random", *flags, "--camera-only", "--steps", 5, "--out", "log-v0")[0] == 0
    shapes = {key: values.shape for key, values in hs.read_log("log-v0").obs.items()}
    assert shapes == {"frame": (5, 8, 10, 3), "frame_age": (5, 1)}

    with hs.Camera(video_path, (8, 10), max_age=60) as camera:
        policy, frame = hs.load("run"), camera.read()
    policy.act(frame.beside([1000.0]))
    assert policy.ok
    policy.act(frame._replace(age=61).beside([1000.0]))
    assert not policy.ok


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train sac --env Level-v0 --camera none.mp4", "no file or device 'none.mp4'"),
        ("train sac --env Level-v0 --camera broken.mp4", "not a video"),
        ("train sac --env Level-v0 --camera video.avi --camera-size 64", "a height and a width"),
        ("train sac --env Level-v0 --camera video.avi --camera-size 4 4", "at least 8"),
        ("train sac --env Level-v0 --camera-only", "--camera-only requires --camera"),
        ("train sac --env Level-v0 --camera video.avi --seeds 2", "with --seeds"),
        ("train sac --env Level-v0 --camera video.avi --envs 2", "with --envs"),
        ("train sac --camera video.avi", "--camera requires --env"),
        ("train rtaa --env Level-v0 --camera video.avi", "unrecognized arguments: --camera"),
        ("evaluate zero --data log.csv --camera video.avi", "--camera requires --env"),
    ],
)
def test_invalid_camera_options_exit_with_status_2(run_cli, video_path, monkeypatch, command_line, message):
    monkeypatch.chdir(video_path.parent)
    video_path.with_name("broken.mp4").write_bytes(b"\0" * 100)
    output_flags = ["--out", "run"] if command_line.startswith("train") else []
    status, _, stderr = run_cli(*command_line.split(), *output_flags)
    assert (status, message in stderr) == (2, True), stderr
