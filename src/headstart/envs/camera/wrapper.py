"""A Gymnasium wrapper that adds camera frames to observations."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from headstart.core.config import format_flag
from headstart.core.errors import InputError
from headstart.core.observation_keys import get_frame_age_key
from headstart.envs.adapter import Env, open_environment
from headstart.envs.camera.camera import FRAME_KEY, SENSOR_KEY, Camera
from headstart.envs.camera.options import CameraConfig

# The guards widen a declared range by a third, so they reject a frame exactly at `max_age`.
DECLARED_AGE_FRACTION = 3 / 4


class WithCamera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Makes each observation a dict with the latest frame under `key` and its age under `key` + "_age".

    A dict observation keeps its keys, and any other goes under "readings"; `only` omits both. Closing the
    wrapper closes the camera.

    `step` never waits for the camera. A stale frame makes the guards select the fallback action, and a second
    one truncates the episode. The system therefore holds the fallback action while `reset` waits for a frame.
    """

    is_live = True  # a seed does not reproduce its episodes

    def __init__(self, env: Env, camera: Camera, only: bool = False, key: str = FRAME_KEY) -> None:
        if not isinstance(env, gymnasium.Env) or not isinstance(camera, Camera):
            raise InputError(
                "WithCamera expects a gymnasium.Env and a Camera; "
                f"got {type(env).__name__} and {type(camera).__name__}."
            )
        super().__init__(env)
        self.camera = camera
        self.command_options: dict[str, Any] = {}  # read by `adapter.get_environment_options`
        self._omits_sensors = only
        self._frame_key = key
        self._is_stale = False
        sensor_space = env.observation_space
        sensor_spaces = (
            dict(sensor_space) if isinstance(sensor_space, spaces.Dict) else {SENSOR_KEY: sensor_space}
        )
        if only:
            sensor_spaces = {}
        camera_spaces: dict[str, spaces.Space[Any]] = {
            key: spaces.Box(0, 255, (*camera.size, 3), np.uint8),
            get_frame_age_key(key): spaces.Box(0, DECLARED_AGE_FRACTION * camera.max_age, (1,), np.float32),
        }
        if conflicts := sensor_spaces.keys() & camera_spaces.keys():
            raise InputError(
                f"The observation already has the key {min(conflicts)!r}. Give WithCamera another key."
            )
        self.observation_space = spaces.Dict(sensor_spaces | camera_spaces)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.camera.wait()  # first, so that the system does not move for an episode that cannot start
        obs, info = self.env.reset(seed=seed, options=options)
        return self._add_frame(obs), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        was_stale = self._is_stale
        obs = self._add_frame(obs)
        if was_stale and self._is_stale and not (terminated or truncated):
            print(f"Frames of {self.camera.source.name} are stale: truncating the episode.", file=sys.stderr)
            truncated, info = True, info | {"camera_stale": True}
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            super().close()  # first, because it may put the system in a safe state
        finally:
            self.camera.close()

    def _add_frame(self, obs: Any) -> dict[str, Any]:
        frame = self.camera.get_latest_frame()
        self._is_stale = frame.age > self.camera.max_age
        return frame.beside(None if self._omits_sensors else obs, self._frame_key)


@contextmanager
def attach_camera(options: Mapping[str, Any], /, **env_options: Any) -> Iterator[Any]:
    """Yield `options["env"]`: opened and wrapped if `options` select a camera, and otherwise unchanged."""
    camera_options, env_name = CameraConfig.select_options(options), options.get("env")
    config = CameraConfig.from_options(camera_options)
    if not camera_options:
        yield env_name
        return
    if config.camera is None:
        raise InputError(f"{format_flag(next(iter(camera_options)))} requires --camera.")
    if env_name is None:
        raise InputError("--camera requires --env, because it adds frames to an environment's observations.")
    with (
        Camera(config.camera, config.camera_size, config.camera_max_age) as camera,
        open_environment(env_name, **env_options) as env,
    ):
        wrapper = WithCamera(env, camera, config.camera_only)
        wrapper.command_options = {
            "env": env_name,
            **config.get_active_options(),
            "camera": camera.source.name,
        }
        yield wrapper
