"""--video: recording some of the episodes that a run collects. Nothing is rendered for the others."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from gymnasium.error import DependencyNotInstalled

from headstart.core.errors import InputError
from headstart.core.spaces import Image, Space, Subspace, get_subspaces
from headstart.envs.environment_batch import EnvironmentBatch, SequentialEnvironmentBatch
from headstart.training.video_recording import FrameCallback, record_video


class EpisodeVideoRecorder:
    """Records every `interval`-th episode: an observed image if there is one, or else `env.render()`."""

    def __init__(
        self, output_directory: Path, interval: int, environments: EnvironmentBatch, observation_space: Space
    ) -> None:
        self._output_directory, self._interval, self._environments = output_directory, interval, environments
        subspaces = get_subspaces(observation_space).items()
        self._image = next(((key, space) for key, space in subspaces if _is_displayable(space)), None)
        can_render = environments.controls_resets and environments.env.render_mode == "rgb_array"
        if not (self._image or can_render):
            raise InputError("--video needs an image among the observations, or the render_mode rgb_array.")
        self._recordings: dict[int, tuple[ExitStack, FrameCallback]] = {}  # by environment index

    def start_episode(self, environment_index: int, episode_index: int) -> None:
        if episode_index % self._interval == 0:
            stack, path = ExitStack(), self._output_directory / f"episode-{episode_index}.gif"
            add_frame = stack.enter_context(record_video(str(path), lambda frame: frame))
            self._recordings[environment_index] = stack, add_frame

    def add_frame(self, environment_index: int, obs: dict[str, Any]) -> None:
        if environment_index in self._recordings:
            _, add_frame = self._recordings[environment_index]
            add_frame(self._get_frame(environment_index, obs))

    def finish_episode(self, environment_index: int) -> None:
        if environment_index in self._recordings:
            stack, _ = self._recordings.pop(environment_index)
            stack.close()

    def _get_frame(self, environment_index: int, obs: dict[str, Any]) -> Any:
        if self._image:
            key, image = self._image
            newest_frame = np.reshape(obs[key], (-1, *image.shape))[-1]
            return np.moveaxis(newest_frame, (image.height_axis, image.height_axis + 1), (0, 1)).squeeze()
        assert isinstance(self._environments, SequentialEnvironmentBatch)
        try:
            return np.array(self._environments.envs[environment_index].render())
        except DependencyNotInstalled as error:  # its message has the install command
            raise InputError(f"--video: {error}.") from None


def _is_displayable(space: Subspace) -> TypeGuard[Image]:
    return isinstance(space, Image) and space.dtype == "uint8" and space.channel_count in (1, 3)
