import json
import re
from pathlib import Path

import numpy as np
import pytest

import headstart as hs
from support.toys import LevelEnv, run_onnx_policy

COLUMN_FLAGS = ["--obs", "level", "--action", "valve"]


@pytest.fixture
def log_path(tmp_path):
    level = np.random.default_rng(0).uniform(975, 1025, 300)
    rows = np.c_[np.arange(300) / 2, level, np.clip(20 + 2 * (1000 - level), 10, 30), np.zeros(300)]
    np.savetxt(tmp_path / "log.csv", rows, "%.3f", ",", header="t,level,valve,spare", comments="")
    return tmp_path / "log.csv"


def test_trained_run_is_scored_by_evaluate(run_cli, log_path, tmp_path):
    run_path = tmp_path / "run"
    status, stdout, stderr = run_cli(
        "train", "bc", "--data", log_path, *COLUMN_FLAGS, "--time", "t", "--out", run_path
    )
    assert (status, "policy.onnx" in stdout) == (0, True)
    assert "updates/s" in stderr
    assert "logged range" in stderr
    assert hs.load(run_path).metadata["period"] == 0.5

    flags = "--env", "support.toys:Level-v0", "--episodes", 3, "--seed", 7, "--json"
    result = json.loads(run_cli("evaluate", run_path, *flags)[1])
    assert (result["success_rate"], result["mean_return"]) == (1, pytest.approx(np.mean(result["returns"])))
    assert result["returns"][2] == hs.evaluate(run_path, LevelEnv(), episodes=1, seed=9).mean_return
    assert "over 10 episodes" in run_cli("evaluate", run_path, "--env", "Level-v0")[1]
    assert run_cli("evaluate", run_path, "--env", "Pendulum-v1")[0] == 2


def test_negative_values_and_repeated_flags_round_trip_through_the_config(run_cli, log_path, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    log_flags = "--data", log_path, *COLUMN_FLAGS, "--obs", "t", "--reward", "-abs(level-1000)"
    guard_flags = "--bounds", "valve=-5:50", "--fallback", "valve=-1", "--valid", "0=990:1010"
    other_flags = "--missing", "-1e3", "--no-judge", "--updates", 20
    assert run_cli("train", "bc", *log_flags, *guard_flags, *other_flags, "--out", first)[0] == 0
    assert run_onnx_policy(first, obs=np.float32([[980, 1]]))["action"].tolist() == [[-1]]
    assert run_cli("train", "--config", first / "config.toml", "--out", second)[0] == 0
    assert (first / "policy.onnx").read_bytes() == (second / "policy.onnx").read_bytes()
    assert run_cli("train", "bc", "--config", first / "config.toml", "--hidden", 4, "--out", third)[0] == 0
    assert hs.load(third).metadata["settings"]["hidden"] == [4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bc", "--obs", "depth", "--action", "valve"], r"log\.csv.*no column 'depth'.*'level'"),
        (["bc", "--obs", "level", "--action", "spare"], r"log\.csv.*'spare' never changes"),
        (["bc", *COLUMN_FLAGS, "--bounds", "valve=0:inf"], "'valve' has the bounds 0:inf"),
        (["bc", *COLUMN_FLAGS, "--bounds", "valve=0-9"], "LO:HI"),
        (["bc", *COLUMN_FLAGS, "--hold", "level"], "NAME=VALUE"),
        (["bc", *COLUMN_FLAGS, "--updates", "-3"], "--updates: -3 .*at least 1"),
        (["bc", *COLUMN_FLAGS, "--horizon", "3"], "unrecognized arguments: --horizon"),
        (["bc", *COLUMN_FLAGS, "--preset", "best"], "no preset 'best'"),
        (["bc", *COLUMN_FLAGS, "--env", "Nowhere-v0"], "Nowhere-v0"),
        (["bc", *COLUMN_FLAGS, "--config", "absent.toml"], r"absent\.toml can't be read"),
        (["bc"], "with --obs"),
        (["moose", *COLUMN_FLAGS], "--hold or --reward"),
        (["mouse", *COLUMN_FLAGS], "no method 'mouse'"),
        (COLUMN_FLAGS, "Name a method"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_line_before_training(
    run_cli, log_path, tmp_path, arguments, message
):
    status, stdout, stderr = run_cli("train", *arguments, "--data", log_path, "--out", tmp_path / "run")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert re.search(message, stderr)
    assert not (tmp_path / "run").exists()


def test_auto_with_zero_steps_trains_offline(run_cli, log_path, tmp_path):
    flags = "--data", log_path, *COLUMN_FLAGS, "--env", "Level-v0", "--steps", 0, "--out", tmp_path / "run"
    status, _, stderr = run_cli("train", "auto", *flags, "--no-judge")  # only offline selection rejects it
    assert (status, "auto" in stderr, "--no-judge" in stderr) == (2, True, True)


def test_candidates_are_rejected_when_the_controller_is_a_run(run_cli, tmp_path):
    run_path = Path(__file__).parents[1] / "files/format-1/online/td3"
    flags = "--env", "headstart/Bath-v0", "--controller", run_path, "--out", tmp_path
    status, _, stderr = run_cli("train", "auto", *flags, "--candidates", "iql")
    assert (status, bool(re.search("--candidates .* log", stderr))) == (2, True)


def test_planner_resumes_with_env_options_that_toml_and_json_cannot_encode(run_cli, tmp_path):
    env_options = {"size": np.int64(10), "render_mode": None}
    result = hs.reach_goal_in("cmax", "headstart/IcyGrid-v0", env_option=env_options, out=tmp_path)
    status, stdout, _ = run_cli("train", "--config", tmp_path / "config.toml", "--out", tmp_path)
    assert (status, result.summary["finding"] in stdout) == (0, True)


def test_system_exception_without_a_partial_result_is_one_line(run_cli, monkeypatch):
    def raise_system_error(config):
        (error := RuntimeError("jammed")).journey = None  # as in a secondary process
        raise error

    monkeypatch.setattr("headstart.cli.train.execute_run", raise_system_error)
    status, _, stderr = run_cli("train", "cmax", "--out", "unused")
    assert (status, stderr.count("\n"), "RuntimeError('jammed')" in stderr) == (1, 1, True)


def test_misspelled_config_key_gets_a_suggestion(run_cli, tmp_path):
    (tmp_path / "run.toml").write_text("batch-sise = 3")
    status, _, stderr = run_cli("train", "bc", "--config", tmp_path / "run.toml")
    assert (status, "Did you mean 'batch_size'?" in stderr) == (2, True)


def test_divergence_exits_with_status_1(run_cli, log_path, tmp_path):
    flags = "--data", log_path, *COLUMN_FLAGS, "--learning-rate", 1e38, "--out", tmp_path / "run"
    status, _, stderr = run_cli("train", "bc", *flags)
    assert (status, "not finite at update" in stderr) == (1, True)
