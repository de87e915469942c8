"""The demo plant: a heated water bath, and its poorly tuned PI controller."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float32]

PERIOD = 5.0  # seconds
OBSERVATION_NAMES = ("jacket", "bath", "setpoint")  # °C
SENSOR_NOISE = np.array([0.2, 0.1, 0.0])
SETPOINT_RANGE = (40.0, 70.0)
AMBIENT_TEMPERATURE = 20.0


class Bath(gymnasium.Env[Vector, Vector]):
    """A heater warms a jacket, which warms the bath: two lags, sensor noise and a drifting disturbance.

    The action is the heater's power in percent. The reward is the negated absolute error between the
    bath temperature and a setpoint, which changes about every 100 steps.
    """

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 200, (3,), np.float32)
        self.action_space = gymnasium.spaces.Box(0, 100, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self.bath_temperature = self.np_random.uniform(30, 60)
        self.jacket_temperature = self.bath_temperature + self.np_random.uniform(0, 20)
        self.setpoint, self.disturbance = self.np_random.uniform(*SETPOINT_RANGE), 0.0
        return self._read_sensors(), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        power, temperature_difference = (
            float(np.clip(action[0], 0, 100)),
            self.jacket_temperature - self.bath_temperature,
        )
        self.jacket_temperature += (0.7 * power - temperature_difference) / 8
        self.bath_temperature += (
            1.3 * temperature_difference - (self.bath_temperature - AMBIENT_TEMPERATURE - self.disturbance)
        ) / 30
        self.disturbance = 0.98 * self.disturbance + self.np_random.normal(0, 0.3)
        if self.np_random.random() < 0.01:
            self.setpoint = self.np_random.uniform(*SETPOINT_RANGE)
        return self._read_sensors(), -abs(self.bath_temperature - self.setpoint), False, False, {}

    def _read_sensors(self) -> Vector:
        return self.np_random.normal(
            [self.jacket_temperature, self.bath_temperature, self.setpoint], SENSOR_NOISE
        ).astype(np.float32)


class DetunedPI:
    """A PI controller with low proportional and high integral gain: it rises slowly and overshoots."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.integral = 0.0

    def __call__(self, obs: Vector) -> Vector:
        _, bath, setpoint = obs
        error = float(setpoint - bath)
        self.integral = np.clip(self.integral + 0.35 * error, 0, 100)
        return np.clip([2 * error + self.integral], 0, 100).astype(np.float32)
