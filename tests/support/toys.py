"""Small tasks with known solutions, and options that train on them quickly."""

import equinox as eqx
import gymnasium
import numpy as np
import onnxruntime
import polars as pl

import headstart as hs

SMALL_OPTIONS = {
    "bc": {"hidden": (16,)},
    "moose": {
        "hidden": (16,), "model_hidden": (16,), "vae_hidden": (16,), "horizon": 4,
        "model_updates": 300, "vae_updates": 100,
    },
    "plas": {"hidden": (16,), "vae_hidden": (16,), "vae_updates": 300},
} | {name: {"hidden": (16,)} for name in ("iql", "td3-bc", "cql", "bcq")}  # fmt: skip


def create_small_offline_algorithm(name, **options):
    return hs.METHODS[name](**SMALL_OPTIONS.get(name, {}) | options)


class LevelEnv(gymnasium.Env):
    """A level, with the target 1000, that a valve in [10, 30] moves. A valve of 20 holds it constant."""

    observation_space = gymnasium.spaces.Box(900, 1100, (1,), np.float64)
    action_space = gymnasium.spaces.Box(10, 30, (1,), np.float64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.step_count = self.np_random.uniform(980, 1020, 1), 0
        return self.level, {}

    def step(self, action):
        assert action.dtype == np.float64
        self.level += (action - 20) / 2  # in place, as some environments do
        self.step_count += 1
        error = abs(self.level[0] - 1000)
        return self.level, -error, False, self.step_count == 20, {"is_success": error < 1}


gymnasium.register("Level-v0", LevelEnv)


def control_level(obs):
    """The optimal controller of `LevelEnv`. It prints, to test that this does not reach standard output."""
    print("output of the controller")
    return 20 + 2 * (1000 - obs)


def create_level_log(row_count=2000, seed=0, discrete=False):
    """Return one-step episodes of `LevelEnv` under random actions, with a second observation of noise."""
    rng = np.random.default_rng(seed)
    obs = np.c_[rng.uniform(970, 1030, row_count), rng.normal(0, 0.01, row_count)]
    action = rng.choice([10, 20, 30], row_count) if discrete else rng.uniform(10, 30, row_count)
    next_obs = np.c_[obs[:, 0] + (action - 20) / 2, rng.normal(0, 0.01, row_count)]
    reward = -abs(next_obs[:, 0] - 1000)
    return hs.Log.from_arrays(obs, action, reward, next_obs, truncated=np.ones(row_count))


LAG_OBJECTIVE = {"obs": ["level", "setpoint"], "hold": {"level": "setpoint"}}


class LagPlant:
    """A first-order level with `delay` steps of dead time, under an unlogged load of magnitude `load`."""

    def __init__(self, delay=0, load=0.0, gain=1.0, seed=0):
        self.delay, self.load, self.gain, self.rng = delay, load, gain, np.random.default_rng(seed)

    def simulate_table(self, controller, episode_count=16, step_count=100, setpoint=None):
        """`controller(level, setpoint, load)` returns the valve. By default the setpoint steps."""
        rows = []
        for episode in range(episode_count):
            level, load, delayed_valves = self.rng.uniform(35, 65), 0.0, [50.0] * self.delay
            for step in range(step_count):
                target = setpoint or 35 + 10 * ((episode + step // 50) % 4)
                delayed_valves.append(float(np.clip(controller(level, target, load), 0, 100)))
                rows.append((episode, level, target, delayed_valves[-1]))
                level += (self.gain * delayed_valves.pop(0) + load - level) / 6
                load = 0.9 * load + self.rng.normal(0, 0.44 * self.load)
        return pl.DataFrame(rows, ["run", "level", "setpoint", "valve"], orient="row")

    def create_log(self, controller=None, episode_count=16, step_count=100, setpoint=None, **options):
        objective = {"obs": "level", "hold": {"level": setpoint}} if setpoint else LAG_OBJECTIVE
        table = self.simulate_table(
            controller or self.compute_detuned_action, episode_count, step_count, setpoint
        )
        return hs.read_log(
            table, action="valve", episode="run", bounds={"valve": (0, 100)}, **objective | options
        )

    def compute_detuned_action(self, level, setpoint, load):
        return 50 + 0.3 * (setpoint - level) + self.rng.normal(0, 15)

    def simulate_levels(self, policy, setpoint, step_count=100):
        policy.reset()
        table = self.simulate_table(
            lambda level, target, _: policy.act([level, target])[0], 1, step_count, setpoint
        )
        return table["level"]


def create_exit_log(terminal, discrete=False, row_count=2000):
    """A positive action has reward 1 and ends the episode; any other has reward 0.5 and continues it.

    If that end is `terminal`, continuing is optimal. If it is a time limit, the positive action is.
    """
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(size=(2, row_count, 1))
    action = rng.choice([0, 1], row_count) if discrete else rng.uniform(-1, 1, row_count)
    is_end = action > 0
    return hs.Log.from_arrays(
        obs, action, 0.5 + is_end / 2, next_obs, is_end & terminal, is_end & (not terminal)
    )


def set_constant_output(mlp, outputs):
    """Return `mlp` with its last layer replaced, so that it returns `outputs` for any input."""
    last = mlp.layers[-1]
    bias = np.reshape(np.float32(outputs), last.bias.shape)
    return eqx.tree_at(lambda m: (m.layers[-1].weight, m.layers[-1].bias), mlp, (0 * last.weight, bias))


def assert_same_transitions(actual, expected):
    for name in hs.Log.ARRAY_FIELDS:
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), err_msg=name)
    assert actual.observation_space == expected.observation_space
    assert actual.action_space == expected.action_space
    assert actual.period == expected.period


def run_onnx_policy(run_directory, **inputs):
    """Return the outputs of the run's policy.onnx by name."""
    session = onnxruntime.InferenceSession(run_directory / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))
