"""A first-order process plant, the PI controller that operates it, and their log."""

from collections import deque
from dataclasses import dataclass

import gymnasium
import numpy as np
import polars as pl

import headstart as hs


@dataclass(eq=False)
class FirstOrderPlant(gymnasium.Env):
    """A first-order lag with dead time, an AR(1) load disturbance and sensor noise. Times are in steps.

    The observations are the level and its setpoint. The load is in the valve's units, and is unobserved.
    """

    time_constant: float = 12
    dead_time: int = 0
    sensor_std: float = 0.05
    load_std: float = 1.0
    load_correlation: float = 0.97
    setpoint_change_rate: float = 0.02  # probability per step
    episode_steps: int = 200
    action_repeat: int = 1

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0, 100, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.setpoint = rng.uniform(30, 70) if self.setpoint_change_rate else 50.0
        self.level, self.load = rng.uniform(35, 65), rng.normal(0, self.load_std)
        self.step_count = 0
        self.delayed_actions = deque([0.0] * self.dead_time)
        return self._read_sensors(), {}

    def step(self, action):
        rng = self.np_random
        innovation_std = self.load_std * np.sqrt(1 - self.load_correlation**2)
        for _ in range(self.action_repeat):
            self.delayed_actions.append(float(np.clip(action[0], 0, 100)))
            self.level += (self.delayed_actions.popleft() + self.load - self.level) / self.time_constant
            self.load = self.load_correlation * self.load + rng.normal(0, innovation_std)
            is_changed, new_setpoint = rng.random() < self.setpoint_change_rate, rng.uniform(30, 70)
            if is_changed:
                self.setpoint = new_setpoint
            self.step_count += 1
        truncated = self.step_count >= self.episode_steps
        return self._read_sensors(), -abs(self.level - self.setpoint), False, truncated, {}

    def _read_sensors(self):
        return np.array([self.np_random.normal(self.level, self.sensor_std), self.setpoint])


@dataclass(eq=False)
class BehaviorController:
    """A PI controller with dither, and optional feedforward of the plant's unobserved load."""

    plant: FirstOrderPlant
    proportional_gain: float
    integral_gain: float
    dither_std: float = 0.0
    feedforward_gain: float = 0.0
    feedforward_delay: int = 0  # steps

    def __post_init__(self):
        self.rng = np.random.default_rng(0)

    def reset(self):
        self.integral, self.delayed_loads = 50.0, deque([0.0] * self.feedforward_delay)

    def __call__(self, obs):
        error = obs[1] - obs[0]
        self.integral = np.clip(self.integral + self.integral_gain * error, 0, 100)
        self.delayed_loads.append(self.plant.load)
        feedforward = self.feedforward_gain * self.delayed_loads.popleft()
        valve = self.integral + self.proportional_gain * error - feedforward
        return np.clip([valve + self.rng.normal(0, self.dither_std)], 0, 100)


def collect_table_log(plant, controller, episode_count, period=None):
    """Return the closed loop's log, as read from a table with one row per second."""
    log = hs.collect(controller, plant, episode_count * plant.episode_steps)
    row_indices = np.arange(len(log))
    times = row_indices + 1000 * (row_indices // plant.episode_steps)  # a gap separates episodes
    columns = {"time": times, "valve": log.action[:, 0], "level": log.obs[:, 0], "setpoint": log.obs[:, 1]}
    roles = {"time": "time", "obs": ["level", "setpoint"], "action": "valve"}
    objective = {"hold": {"level": "setpoint"}, "bounds": {"valve": (0, 100)}}
    return hs.read_log(pl.DataFrame(columns), period=period, **roles, **objective)
