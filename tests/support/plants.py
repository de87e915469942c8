"""Small Gymnasium environments and wrappers for tests of online training."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv

import headstart as hs
from support.toys import LevelEnv


def create_small_algorithm(name, **options):
    return hs.METHODS[name](**{"hidden": (32,), "warmup_steps": 100, "capacity": 5000} | options)


class RecordingWrapper(gymnasium.Wrapper):
    """Records calls and actions. `transform_step(step_count, result)` may alter the result of a step."""

    def __init__(self, env, transform_step=lambda step_count, result: result):
        super().__init__(env)
        self.transform_step = transform_step
        self.calls = []
        self.actions = []

    def reset(self, **options):
        self.calls.append("reset")
        return super().reset(**options)

    def step(self, action):
        self.calls.append("step")
        self.actions.append(action)
        return self.transform_step(len(self.actions), super().step(action))


class DiscreteLevelEnv(gymnasium.ActionWrapper):
    """`LevelEnv` with the discrete actions 1, 2 and 3: valve closed, half open and open."""

    def __init__(self):
        super().__init__(LevelEnv())
        self.action_space = spaces.Discrete(3, start=1)

    def action(self, action):
        return np.array([10.0 * action])


class CounterEnv(gymnasium.Env):
    """Counts from 0 to `length` in a reused array, with the count as the reward.

    Episodes of odd length terminate, and those of even length are truncated.
    """

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Box(300, 500, (1,))

    def __init__(self, length):
        self.length = length

    def reset(self, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        is_done = self.count[0] == self.length
        is_odd = bool(self.length % 2)
        terminated, truncated = is_done and is_odd, is_done and not is_odd
        return self.count, float(self.count[0]), terminated, truncated, {"is_success": is_odd}


class ExitEnv(gymnasium.Env):
    """A positive action gives reward 1 and ends the episode. Any other gives 0.5 and continues it.

    With `terminal`, the end is a termination and continuing is optimal. Otherwise it is a truncation, and
    the positive action is optimal.
    """

    observation_space = LevelEnv.observation_space

    def __init__(self, terminal, discrete):
        self.terminal = terminal
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(1000, 1, 1), {}

    def step(self, action):
        is_done = np.ravel(action)[0] > 0
        terminated, truncated = is_done and self.terminal, is_done and not self.terminal
        return self.reset()[0], 0.5 + is_done / 2, terminated, truncated, {}


class PointGoalEnv(gymnasium.Env):
    """A point on a plane with a sparse reward: 0 within 0.1 of the goal, and -1 elsewhere."""

    position_space = spaces.Box(-2, 2, (2,))
    observation_space = spaces.Dict(
        observation=position_space, desired_goal=position_space, achieved_goal=position_space
    )
    action_space = spaces.Box(-0.3, 0.3, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1.5, 1.5, (2, 2))
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.position = np.clip(self.position + action, -2, 2)
        self.step_count += 1
        reward = self.compute_reward(self.position, self.goal, {})
        return self.get_observation(), reward, False, self.step_count == 20, {"is_success": reward == 0}

    def get_observation(self):
        return {"observation": self.position, "desired_goal": self.goal, "achieved_goal": self.position}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.1)


class FlashMemoryEnv(gymnasium.Env):
    """The first frame shows a dot on the left or right. Choosing that side one frame later scores."""

    observation_space = spaces.Box(0, 255, (8, 9, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        self.step_count = 0
        frame = np.zeros((8, 9, 1), np.uint8)
        frame[3, 2 + 4 * self.side] = 255
        return frame, {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 2
        reward = float(terminated and action == self.side)
        return np.zeros((8, 9, 1), np.uint8), reward, terminated, False, {}


class FunctionalLevelEnv(FuncEnv):
    """`LevelEnv` in JAX. `stepped_in_python` records whether it was ever stepped outside a trace."""

    observation_space = spaces.Box(900, 1100, (1,))
    action_space = spaces.Box(10, 30, (1,))
    stepped_in_python = False

    def initial(self, rng, params=None):
        return jax.random.uniform(rng, (1,), minval=980, maxval=1020)

    def transition(self, state, action, rng, params=None):
        self.stepped_in_python |= not isinstance(state, jax.core.Tracer)
        return state + (action - 20) / 2

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return -abs(next_state[0] - 1000)

    def terminal(self, state, rng, params=None):
        return jnp.array(False)
