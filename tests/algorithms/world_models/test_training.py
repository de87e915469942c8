"""PlaNet and Dreamer, from training to deployment."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import headstart as hs
from support.checkpoints import has_same_checkpoint
from support.plants import ExitEnv, RecordingWrapper
from support.toys import LevelEnv, run_onnx_policy

SMALL_OPTIONS = dict(
    belief_size=16, state_size=4, model_width=24, embedding=(16,), hidden=(24,), batch_size=8,
    sequence_length=8, horizon=5, warmup_steps=100, capacity=3000, action_repeat=1, model_learning_rate=8e-3,
)  # fmt: skip


DREAMER = hs.Dreamer(**SMALL_OPTIONS, rollouts=32, discount=0.8, learning_rate=4e-3)


PLANET = hs.PlaNet(
    **SMALL_OPTIONS, candidates=32, elites=6, iterations=3, imitation_updates=20, latest_share=0.25
)


class CueEnv(gymnasium.Env):
    """Only the first observation shows the rewarded action. A memoryless policy's best return is about -2."""

    observation_space, action_space = spaces.Box(90, 110, (1,)), spaces.Box(10, 30, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([100 + 5 * self.side]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([100]), -abs(action[0] - 20 - 5 * self.side) / 10, False, self.steps == 5, {}


class ImageCueEnv(gymnasium.Wrapper):
    """`CueEnv` with the cue as the bright half of an image, plus a constant observation."""

    def __init__(self):
        super().__init__(CueEnv())
        picture = spaces.Box(0, 255, (12, 12, 3), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, sensor=spaces.Box(0, 1, (1,)))

    def reset(self, **options):
        return self.render_observation(super().reset(**options)[0]), {}

    def step(self, action):
        obs, *others = super().step(action)
        return self.render_observation(obs), *others

    def render_observation(self, obs):
        picture = np.zeros((12, 12, 3), np.uint8)
        picture[:6], picture[6:] = 200 * (obs > 100), 200 * (obs < 100)
        return {"picture": picture, "sensor": np.float32([0.5])}


gymnasium.register("Cue-v0", CueEnv)


def evaluate_policy(policy, env=None):
    return hs.evaluate(policy, env or CueEnv(), episodes=20).mean_return


@pytest.fixture(scope="module", params=[DREAMER, PLANET], ids=lambda algorithm: algorithm.name)
def run(request, tmp_path_factory):
    return hs.train(request.param, env=CueEnv(), steps=1200, out=tmp_path_factory.mktemp("run"))


def get_algorithm(run):
    return DREAMER if run.summary["method"] == "dreamer" else PLANET


def test_policy_solves_memory_task(run):
    assert evaluate_policy(hs.load(run.path)) > -1
    assert "world model" in (run.path / "report.html").read_text()


def test_export_keeps_latent_in_state_during_sensor_fault(run):
    state, actions = np.zeros((2, 16 + 4 + 1), np.float32), []
    run.policy.reset()
    for observations in ([95, 105], [100, 100], [np.nan, 100], [100, 100]):
        obs = np.float32(observations)[:, None]
        outputs = run_onnx_policy(run.path, obs=obs, state=state)
        np.testing.assert_allclose(outputs["action"], run.policy.act(obs), 1e-6)
        if np.isnan(observations[0]):
            assert outputs["ok"].tolist() == [False, True]
            assert outputs["next_state"][0].tolist() == [*state[0, :-1], -1]  # the fallback, encoded
        state, actions = outputs["next_state"], [*actions, outputs["action"][:, 0]]
    assert actions[1][0] < 20 < actions[1][1]


def test_resuming_mid_episode_equals_uninterrupted_run(run, tmp_path):
    for steps in (603, 1200):
        hs.train(get_algorithm(run), env=CueEnv(), steps=steps, out=tmp_path)
    assert has_same_checkpoint(run.path, tmp_path)


def test_only_planet_supports_planner_flag(run, run_cli):
    status, output, errors = run_cli("evaluate", run.path, "--env", "Cue-v0", "--planner", "--json")
    if get_algorithm(run) is DREAMER:
        assert (status, "planet" in errors) == (2, True)
    else:
        assert -1.5 < json.loads(output)["mean_return"] != hs.evaluate(run.path, CueEnv()).mean_return


def test_init_continues_from_stored_model(run, tmp_path):
    later = hs.train(
        get_algorithm(run).replace_options(action_repeat=0), env=CueEnv(), init=run.path, steps=0
    )
    assert evaluate_policy(later.policy) == evaluate_policy(run.policy)
    for overrides, expected_fragment in (
        ({"belief_size": 8}, "size"),
        ({"action_repeat": 3}, "--action-repeat"),
    ):
        with pytest.raises(hs.InputError, match=expected_fragment):
            hs.train(get_algorithm(run).replace_options(**overrides), env=CueEnv(), init=run.path, steps=0)


def test_learns_from_images_and_vectors_and_records_videos(tmp_path):
    algorithm = DREAMER.replace_options(value_head=False, image_bits=5)
    run = hs.train(algorithm, env=ImageCueEnv(), steps=1000, video=150, out=tmp_path)
    assert evaluate_policy(hs.load(tmp_path), ImageCueEnv()) > -1
    assert "Real frames" in (tmp_path / "report.html").read_text()
    assert sorted(path.name for path in (tmp_path / "videos").iterdir()) == [
        "episode-0.gif",
        "episode-150.gif",
    ]
    assert Image.open(tmp_path / "videos/episode-0.gif").size == (12, 12)
    (note,) = run.summary["notes"]
    assert "'sensor_0'" in note


def test_learns_offline_and_pretrains_on_log(tmp_path):
    log = hs.collect("random", CueEnv(), 1500)
    offline = hs.train(DREAMER, log, updates=1000, judge=False, out=tmp_path)
    assert offline.summary["real_steps"] == 0
    assert "world model" in (tmp_path / "report.html").read_text()
    assert evaluate_policy(hs.load(tmp_path)) > -1

    both = hs.train(DREAMER.replace_options(log_updates=1000, noise_decay=0), log, env=CueEnv(), steps=50)
    assert (both.summary["updates"], both.summary["real_steps"]) == (1050, 50)
    assert both.summary["recent_return"] > -1.5


@pytest.mark.parametrize("terminal", [True, False])
def test_truncation_bootstraps_and_termination_does_not(terminal):
    policy = hs.train(
        DREAMER.replace_options(discount=0.9), env=ExitEnv(terminal, False), max_steps=6, steps=1000
    ).policy
    assert (policy.act(np.float32([1000]))[0] > 0) != terminal


def test_default_action_repeat_is_two_and_rate_limit_holds(disable_updates):
    env, algorithm = (
        RecordingWrapper(LevelEnv()),
        PLANET.replace_options(action_repeat=0, warmup_steps=10, collect_with="planner"),
    )
    run = hs.train(algorithm, env=env, steps=80, max_change={0: 1.5})
    assert (run.summary["real_steps"], run.summary["updates"]) == (80, 30)
    hs.evaluate(run.policy, env, episodes=1)
    actions = np.reshape(env.actions, (5, 20))
    assert 0 < abs(np.diff(actions)).max() <= 1.5 + 1e-4
    np.testing.assert_array_equal(actions[:, ::2], actions[:, 1::2])


@pytest.mark.parametrize(
    ("options", "expected_fragment"),
    [
        (["--env", "CartPole-v1"], "needs continuous actions"),
        (["--env", "Cue-v0", "--controller", "numpy:sin"], "headstart collect"),
        (["--env", "Cue-v0", "--burn-in", "24"], "--sequence-length"),
        (["--env", "Cue-v0", "--rate-warmup", "0.05"], "--rate-warmup"),
        (["--env", "Cue-v0", "--video", "1"], "--video"),
        ([], "--env"),
    ],
)
def test_invalid_options_are_rejected(run_cli, tmp_path, options, expected_fragment):
    status, _, errors = run_cli("train", "dreamer", *options, "--steps", 10, "--out", tmp_path)
    assert (status, expected_fragment in errors) == (2, True), errors


def test_repeated_action_log_requires_matching_action_repeat(tmp_path, disable_updates):
    algorithm = DREAMER.replace_options(action_repeat=0, log_updates=0)
    hs.train(algorithm, env=LevelEnv(), steps=40, out=tmp_path)
    log = hs.read_log(tmp_path / "experience.parquet")
    assert hs.train(algorithm, log, env=LevelEnv(), steps=0).summary["policy"]["action_repeat"] == 2
    for start_run, expected_fragment in (
        (lambda: hs.train(hs.BC(), log), "2 "),
        (lambda: hs.train(DREAMER, log, env=LevelEnv(), steps=0), "--action-repeat"),
        (
            lambda: hs.train(algorithm, env=LevelEnv(), init=tmp_path, max_change={0: 1}, steps=0),
            "--max-change",
        ),
        (
            lambda: hs.train(algorithm, replace(log, reward=None), env=LevelEnv(), steps=0),
            "--hold or --reward",
        ),
    ):
        with pytest.raises(hs.InputError, match=expected_fragment):
            start_run()
