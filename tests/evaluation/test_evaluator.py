"""Verdicts on plants whose true returns are known."""

import json
import math

import numpy as np
import pytest

import headstart as hs
from headstart.core.controller import CallableController
from headstart.evaluation.checks import CheckName
from headstart.evaluation.decision import Outcome
from headstart.training.offline.evaluation import create_evaluator
from headstart.training.offline.task import OfflineTask
from support.toys import LagPlant


def compute_tuned_action(obs):
    level, setpoint = obs[:2]
    return setpoint + (setpoint - level)


@pytest.fixture(scope="module")
def evaluator():
    task = OfflineTask(LagPlant(load=1).create_log(limit=["level < 75"]))
    return create_evaluator(task, False, math.inf, lambda event: None)


def test_both_estimates_of_a_tuned_controller_are_near_the_true_return(evaluator):
    report = evaluator.evaluate_test_split(CallableController(compute_tuned_action))
    verdict = report.verdict
    table = LagPlant(load=1).simulate_table(lambda *obs: compute_tuned_action(obs), episode_count=100)
    true_return = -verdict.horizon * (table["level"] - table["setpoint"]).abs().mean()
    assert verdict.outcome is Outcome.BETTER
    assert verdict.low < true_return < verdict.high
    for estimate in (verdict.estimated_return, report.fitted_q_estimate.value):
        assert abs(estimate - true_return) < 0.3 * (true_return - verdict.logged_return)


def test_controller_with_the_wrong_sign_is_worse(evaluator):
    report = evaluator.evaluate_test_split(CallableController(lambda obs: 50 - 0.5 * (obs[1] - 50)))
    assert report.verdict.outcome is Outcome.WORSE


def test_broken_limit_and_support_violation_are_reported(evaluator):
    report = evaluator.evaluate_test_split(CallableController(lambda obs: 100))
    verdict, support_check = report.verdict, {check.name: check for check in report.checks}[CheckName.SUPPORT]
    assert (verdict.outcome, verdict.limits_kept, support_check.passed) == (Outcome.UNPROVEN, False, False)
    assert "level < 75" in verdict.reason
    assert support_check.finding in verdict.reason


def test_higher_return_with_more_terminations_is_unproven():
    """A high action has a far higher reward, and terminates the episode with probability 0.1."""
    rng = np.random.default_rng(0)
    action, obs = np.where(rng.random(4000) < 0.1, 1, rng.uniform(0, 0.1, 4000)), rng.normal(size=4001)
    terminated = (action > 0.8) & (rng.random(4000) < 0.1)
    log = hs.Log.from_arrays(obs[:-1], action, 0.1 + action, obs[1:], terminated, np.arange(4000) % 10 == 9)
    result = hs.judge_on_log(lambda obs: 1, log)
    assert result["verdict"]["low"] > result["verdict"]["logged_return"]
    assert result["verdict"]["outcome"] == "unproven"
    assert not {check["name"]: check["passed"] for check in result["checks"]}["lasting"]


def test_fitted_q_evaluation_uses_the_next_action_of_the_controller():
    """Episodes have two steps. Only action 1 in state 1 is rewarded, and the controller selects it."""
    state, action = np.arange(600) % 2, np.random.default_rng(0).integers(0, 2, 600)
    log = hs.Log.from_arrays(1.0 * state, action, state * action, state + 1.0, terminated=state)
    estimates = hs.judge_on_log(lambda obs: int(obs[0] > 0.5), log)["estimates"]
    assert [estimates[name]["value"] for name in ("fitted_q", "models")] == pytest.approx([1, 1], abs=0.05)


def test_evaluate_command_reads_the_log_with_the_training_options(run_cli, tmp_path):
    plant, log_path, run_directory = LagPlant(load=1), tmp_path / "log.csv", tmp_path / "run"
    plant.simulate_table(lambda *obs: compute_tuned_action(obs) + plant.rng.normal(0, 20)).write_csv(log_path)
    options = ["--data", log_path, "--action", "valve", "--episode", "run", "--hold", "level=setpoint"]
    training_options = ["--obs", "level", "setpoint", "--no-judge", "--updates", 500, "--out", run_directory]
    assert run_cli("train", "bc", *options, *training_options)[0] == 0
    verdict = json.loads(run_cli("evaluate", run_directory, "--data", log_path, "--json")[1])["verdict"]
    assert verdict["outcome"] == "better"  # behavior cloning removes the noise
    assert verdict["logged_return"] < verdict["low"] < verdict["estimated_return"] < verdict["high"]
    status, _, stderr = run_cli("evaluate", run_directory, *options, "--obs", "setpoint", "level")
    assert (status, "--obs" in stderr) == (2, True)


def test_export_is_withheld_if_a_limit_is_broken(tmp_path, scale_update_counts):
    log = LagPlant(load=1).create_log(limit=["valve < 40"])
    with scale_update_counts(0.05, "judge's models", "judge's values"):  # a limit on actions needs no model
        assert hs.train("bc", log, updates=200, out=tmp_path).summary["verdict"]["limits_kept"] is False
        assert not (tmp_path / "policy.onnx").exists()
        hs.train("bc", log, updates=200, out=tmp_path, force_onnx=True)
        assert (tmp_path / "policy.onnx").exists()
