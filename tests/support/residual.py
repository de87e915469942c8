"""A controller to improve, and small states and batches of the residual algorithms."""

from dataclasses import replace

import jax
import numpy as np

import headstart as hs
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.core.observation_keys import BASE_ACTION, TIMESTEP
from headstart.core.task_spec import TaskSpec
from support.plants import create_small_algorithm

KEY = jax.random.key(0)


TRIAL_OPTIONS = {"trial_episodes": 10, "trial_gap": 3}


class DetunedController:
    """A low-gain controller that acts on the mean error since its last reset."""

    def reset(self):
        self.errors = []

    def __call__(self, obs):
        self.errors.append(1000 - obs[0])
        return [20 + 0.1 * np.mean(self.errors)]


def create_fast_algorithm(name, **options):
    schedule_options = (
        {"policy_updates": 2000, "reach": 1}
        if name == "psdp"
        else {"epoch_updates": 200, "handover_updates": 500}
    )
    return create_small_algorithm(name, **TRIAL_OPTIONS | schedule_options | options)


def create_state(algorithm_class, **options):
    algorithm, obs = (
        algorithm_class(hidden=(4,), **options),
        {"obs": hs.Box(-1, 1), BASE_ACTION: hs.Box(-1, 1), TIMESTEP: hs.Box(0, 9)},
    )
    task = TaskSpec.from_spaces(hs.Dict(obs), hs.Box(-1, 1))
    return algorithm, algorithm.initialize_state(replace(task, max_episode_steps=3), np.random.default_rng(0))


OBS = {
    "obs": np.float32([[1], [-1]]),
    BASE_ACTION: np.float32([[0.5], [0.5]]),
    TIMESTEP: np.float32([[1], [2]]),
}


def create_batch(state, action=(0.5, 0.0)):
    obs = state.normalizer(OBS)
    return NormalizedBatch(
        obs, np.float32(action)[:, None], np.float32([1, 2]), np.float32([0.5, 0]), obs, 1.0
    )
