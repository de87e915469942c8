"""A random linear plant in two sizes, on which no default was tuned. Importing this registers its ids."""

from itertools import product
from typing import NamedTuple

import gymnasium
import numpy as np
import polars as pl

EPISODE_STEPS = 100


class TaskSize(NamedTuple):
    observation_size: int
    row_count: int  # of the log
    grid_size: int  # cells per side of the icy grid, for planners


TASK_SIZES = {"small": TaskSize(4, 10_000, 30), "large": TaskSize(40, 100_000, 95)}


class LinearPlant(gymnasium.Env):
    def __init__(self, observation_size, is_discrete):
        rng = np.random.default_rng(observation_size)
        self.state_matrix = 0.9 * np.linalg.qr(rng.normal(size=(observation_size, observation_size)))[0]
        self.input_vector = rng.normal(0, 0.3, observation_size)
        self.action_offset = 1 if is_discrete else 0  # maps {0, 1, 2} to {-1, 0, 1}
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observation_size,))
        self.action_space = gymnasium.spaces.Discrete(3) if is_discrete else gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=len(self.input_vector))
        return self.state.astype(np.float32), {}

    def step(self, action):
        noise = self.np_random.normal(0, 0.1, len(self.input_vector))
        control = self.input_vector * (action - self.action_offset)
        self.state = self.state_matrix @ self.state + control + noise
        return self.state.astype(np.float32), -abs(self.state[0] - 1), False, False, {}


def get_env_id(size_name, is_discrete=False):
    """Return an id with a module prefix, so that any process can create the environment."""
    return f"{__name__}:{size_name}-{'discrete' if is_discrete else 'continuous'}-v0"


def compute_proportional_action(obs):
    return np.clip(0.3 * (1 - obs[:1]), -1, 1)


def write_random_log(directory, size_name, is_discrete):
    """Write a CSV of random actions, and return the options that read it."""
    observation_size, row_count, _ = TASK_SIZES[size_name]
    plant, rng = LinearPlant(observation_size, is_discrete), np.random.default_rng(0)
    actions = rng.integers(3, size=row_count) if is_discrete else rng.uniform(-1, 1, row_count)
    obs = [plant.reset(seed=0)[0], *(plant.step(action)[0] for action in actions[:-1])]
    names = [f"x{index}" for index in range(observation_size)]
    path = f"{directory}/{size_name}-{is_discrete}.csv"
    pl.DataFrame(np.array(obs), names).with_columns(u=actions).write_csv(path, float_precision=4)
    options = {"data": [path], "obs": names, "action": ["u"], "hold": {"x0": 1}}
    return options | {"discrete": True} if is_discrete else options


def _register_environments():
    for (size_name, size), is_discrete in product(TASK_SIZES.items(), (False, True)):
        env_id = get_env_id(size_name, is_discrete).partition(":")[2]
        options = {"observation_size": size.observation_size, "is_discrete": is_discrete}
        gymnasium.register(env_id, LinearPlant, max_episode_steps=EPISODE_STEPS, kwargs=options)


_register_environments()
