"""NeoRL-2's double mass-spring-damper. Importing this module registers DMSD-v0."""

import gymnasium
import numpy as np

RANDOM_RETURN, EXPERT_RETURN = 30.6, 849.51
TIME_STEP, MASS = 0.2, 20
TARGET_CHANGE_STEP = 50


class DMSD(gymnasium.Env):
    """Two masses coupled by springs and dampers, each to be held at a target position."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    coupling = np.array([[-2, 1], [1, -2]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.25, 0.25, 2)
        self.velocity = self.np_random.uniform(-0.1, 0.1, 2)
        self.target = self.np_random.uniform(-1.5, 1.5, 2)
        self.step_count = 0
        return self._get_observation(), {}

    def step(self, action):
        force = self.coupling @ (2 * self.position + 4 * self.velocity) + 30 * action
        self.position = self.position + TIME_STEP * self.velocity
        self.velocity = self.velocity + TIME_STEP * force / MASS
        self.step_count += 1
        if self.step_count == TARGET_CHANGE_STEP:
            is_changed = self.np_random.random(2) < 0.5
            self.target = np.where(is_changed, self.np_random.uniform(-1.5, 1.5, 2), self.target)
        reward = -np.log(abs(self.position - self.target) + 0.01).sum()
        return self._get_observation(), reward, False, False, {}

    def _get_observation(self):
        return np.r_[self.position, self.velocity, self.target]


def normalize_dmsd_return(mean_return):
    """Return NeoRL-2's score: 0 is a random policy and 100 is its reference expert."""
    return 100 * (mean_return - RANDOM_RETURN) / (EXPERT_RETURN - RANDOM_RETURN)


gymnasium.register("DMSD-v0", DMSD, max_episode_steps=100)
