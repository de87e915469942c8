"""Improving a controller through `hs.train`, and errors in the user's controller."""

import itertools
import json

import numpy as np
import pytest

import headstart as hs
from headstart.core.observation_keys import BASE_ACTION
from headstart.training.online.learner import CompiledLearner
from support.checkpoints import has_same_checkpoint
from support.plants import (
    PointGoalEnv,
    RecordingWrapper,
)
from support.residual import (
    KEY,
    DetunedController,
    create_fast_algorithm,
)
from support.toys import LevelEnv, run_onnx_policy

ALGORITHM_NAMES = [
    name for name, algorithm in hs.METHODS.items() if algorithm.capabilities.family == "residual"
]


def train_with_controller(algorithm, controller=None, env=None, **options):
    return hs.train(
        algorithm,
        env=env or LevelEnv(),
        controller=controller or DetunedController(),
        max_steps=20,
        **options,
    )


@pytest.mark.parametrize("name", ALGORITHM_NAMES)
@pytest.mark.plots
def test_policy_starts_as_controller_improves_and_resumes_exactly(name, tmp_path):
    untrained = train_with_controller(create_fast_algorithm(name), steps=133, out=tmp_path / "broken")
    actual, expected = RecordingWrapper(LevelEnv()), RecordingWrapper(LevelEnv())
    hs.evaluate(untrained.policy, actual)
    start = hs.evaluate(DetunedController(), expected).mean_return
    np.testing.assert_array_equal(actual.actions, expected.actions)

    run = train_with_controller(create_fast_algorithm(name), steps=2600, out=tmp_path / "whole")
    assert hs.evaluate(hs.load(run.path, controller=DetunedController), LevelEnv()).mean_return > 0.5 * start
    first, *later_trials = run.summary["trials"]
    assert (first["controller_share"], first["return"]) == (1, run.summary["controller_return"])
    assert [trial["real_steps"] for trial in later_trials] == [1000, 1800, 2600]
    assert 0 < run.summary["shares"]["actor"] <= 1
    assert "controller" in (run.path / "report.html").read_text()

    obs, base = np.float32([[990], [1010]]), np.float32([[21], [19]])
    memory = {"state": np.zeros((2, 1), np.float32)} if name == "psdp" else {}
    run.policy.reset()
    exported = run_onnx_policy(run.path, obs=obs, base_action=base, **memory)["action"]
    np.testing.assert_allclose(exported[0], run.policy.act(obs[0]), 1e-6)
    assert has_same_checkpoint(
        run.path, train_with_controller(create_fast_algorithm(name), steps=2600, out=tmp_path / "broken").path
    )


def test_correction_is_bounded_and_base_run_is_embedded(tmp_path):
    log = hs.collect(lambda obs: 20 + 0.1 * (1000 - obs), LevelEnv(), 300)
    clone = hs.train(hs.BC(hidden=(16,)), log, env=LevelEnv(), updates=300, judge=False, out=tmp_path / "bc")
    run = train_with_controller(
        create_fast_algorithm("residual", learn_with="sac", reach=0.1),
        clone.path,
        steps=1000,
        out=tmp_path / "run",
    )
    obs = np.linspace(985, 1015, 7, dtype=np.float32)[:, None]
    correction = run_onnx_policy(run.path, obs=obs)["action"] - clone.policy.act(obs)
    assert train_with_controller(hs.Auto(), clone.path, steps=0).summary["kept"] == "residual"
    assert 0.5 < abs(correction).max() <= 0.1 * 10 + 1e-5


class GoalSeekingController:
    """A stateful controller that moves toward the first goal since its last reset."""

    def reset(self):
        self.goal = None

    def __call__(self, obs):
        self.goal = obs["desired_goal"].copy() if self.goal is None else self.goal
        return 0.1 * (self.goal - obs["observation"])


def compute_goal_offset(obs):
    return obs["desired_goal"] - obs["observation"]


def test_hindsight_recomputes_base_action_and_features(tmp_path, monkeypatch):
    learners = []
    apply_updates = CompiledLearner.apply_updates

    def record_learner(learner, *arguments, **keywords):
        learners[:] = [learner]
        return apply_updates(learner, *arguments, **keywords)

    monkeypatch.setattr(CompiledLearner, "apply_updates", record_learner)
    options = {
        "env": PointGoalEnv(),
        "controller": GoalSeekingController(),
        "features": compute_goal_offset,
        "out": tmp_path,
    }
    run = hs.train(create_fast_algorithm("residual", learn_with="ddpg"), steps=2600, **options)
    batch = learners[0].state.buffer.sample_batch(KEY, (200,))
    assert batch.is_relabeled.mean() > 0.7
    for obs in (batch.obs, batch.next_obs):
        np.testing.assert_allclose(
            [10 * obs[BASE_ACTION], obs["hand_made_features"]], [compute_goal_offset(obs)] * 2, atol=1e-5
        )
    before, after = (
        hs.evaluate(policy, PointGoalEnv(), episodes=30) for policy in (GoalSeekingController(), run.policy)
    )
    assert before.success_rate < 0.4 < 0.8 < after.success_rate
    with pytest.raises(hs.InputError, match=r"--features \S*:compute_goal_offset"):
        hs.load(tmp_path, controller=GoalSeekingController)


def mutate_observation(obs):
    obs[0] = 0
    return [20]


@pytest.mark.parametrize(
    ("fault", "expected_fragment"),
    [
        (lambda obs: 1 / 0, "ZeroDivisionError"),
        (lambda obs: [20, 20], "1 "),
        (lambda obs: None, "NaN"),
        (lambda obs: [np.nan], "NaN"),
        (mutate_observation, "observation"),
    ],
)
def test_faulty_controller_raises_and_experience_is_saved(
    fault, expected_fragment, tmp_path, disable_updates
):
    calls = itertools.count()
    with pytest.raises(hs.InputError, match=expected_fragment):
        train_with_controller(
            create_fast_algorithm("residual"),
            lambda obs: fault(obs) if next(calls) == 15 else [20],
            steps=99,
            out=tmp_path,
        )
    assert len(hs.read_log(tmp_path / "experience.parquet")) == 14
    assert hs.read_log(tmp_path / "experience.parquet").obs.shape == (14, 1)  # as the environment gave them


def test_cli_requires_same_controller_and_imports_no_stored_name(run_cli, tmp_path, disable_updates):
    task, controller = ("--env", "Level-v0"), ("--controller", "support.residual:DetunedController")
    status, out, _ = run_cli("train", "auto", *task, *controller, "--steps", 40, "--out", tmp_path)
    assert (status, "the policy is the controller" in out) == (0, True)
    assert run_cli("train", "--config", tmp_path / "config.toml", "--steps", 60, "--out", tmp_path)[0] == 0
    actual, expected = (
        json.loads(run_cli("evaluate", *subject, *task, "--json")[1])
        for subject in ((tmp_path, *controller), controller[1:])
    )
    assert actual["returns"] == expected["returns"]
    for arguments, expected_fragment in (
        ((), "--controller support.residual:DetunedController"),
        (("--controller", "support.toys:control_level"), "control_level"),
    ):
        status, _, message = run_cli("evaluate", tmp_path, *task, *arguments)
        assert (status, expected_fragment in message) == (2, True)
    assert "improves a controller" in run_cli("train", "residual", *task, "--out", tmp_path / "none")[2]
    assert "known length" in run_cli("train", "psdp", *task, *controller, "--out", tmp_path / "none")[2]
