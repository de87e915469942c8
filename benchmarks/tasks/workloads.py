"""The matched workloads on which headstart and the peer libraries are timed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np

OBSERVATION_SIZE, ACTION_SIZE, ROW_COUNT = 17, 6, 100_000
OFFLINE_TARGET_RETURN, ONLINE_TARGET_RETURN = -180, -200  # on Pendulum-v1
OFFLINE_UPDATE_COUNTS = {"cql": 120, "iql": 600, "td3-bc": 600, "plas": 600, "bcq": 1200}
WARMUP_STEPS, REPLAY_CAPACITY = 100, 20_000


def generate_random_transitions():
    """Return the arrays (obs, action, reward, next_obs)."""
    obs = np.random.default_rng(0).normal(size=(ROW_COUNT + 1, OBSERVATION_SIZE)).astype(np.float32)
    return obs[:-1], np.tanh(obs[:-1, :ACTION_SIZE]), obs[1:, 0], obs[1:]


class FrameStackEnv(gymnasium.Env):
    """Stacks of precomputed Atari-sized frames, so that only the learner is timed."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(0, 256, (1004, 84, 84), np.uint8)

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return self.frames[:4], {}

    def step(self, action):
        self.step_count += 1
        obs = self.frames[self.step_count : self.step_count + 4]
        return obs, float(action == 0), self.step_count == 1000, False, {}


class OnlineWorkload(NamedTuple):
    algorithm_name: str
    create_env: Callable[[], gymnasium.Env]
    hidden_sizes: tuple[int, ...]
    batch_size: int
    step_count: int  # timed steps


ONLINE_WORKLOADS = {
    "dqn": OnlineWorkload("dqn", partial(gymnasium.make, "CartPole-v1"), (64, 64), 64, 4000),
    "sac": OnlineWorkload("sac", partial(gymnasium.make, "Pendulum-v1"), (256, 256), 256, 800),
    "td3": OnlineWorkload("td3", partial(gymnasium.make, "Pendulum-v1"), (256, 256), 256, 800),
    "atari": OnlineWorkload("dqn", FrameStackEnv, (512,), 32, 200),
}


class DreamerWorkload(NamedTuple):
    """Every latent state of a batch starts a rollout of 15 steps."""

    belief_size: int
    state_size: int
    layer_width: int
    channel_count: int  # of the first convolution; 0 for vector observations
    batch_size: int
    sequence_length: int
    update_count: int  # timed updates


DREAMER_WORKLOADS = {
    "vectors, small": DreamerWorkload(64, 12, 64, 0, 16, 24, 10),
    "vectors, large": DreamerWorkload(200, 30, 200, 0, 16, 50, 2),
    "pixels, small": DreamerWorkload(64, 12, 64, 8, 16, 24, 2),
    "pixels, large": DreamerWorkload(200, 30, 200, 32, 8, 24, 1),
}
