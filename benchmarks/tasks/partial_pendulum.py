"""Partially observable variants of Pendulum. Importing this module registers their ids."""

import os

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation
from PIL import Image

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def create_position_only_pendulum():
    env = gymnasium.make("Pendulum-v1")
    return TransformObservation(env, lambda obs: obs[:2], gymnasium.spaces.Box(-1, 1, (2,)))


def create_pixel_pendulum():
    """The observation is Gymnasium's rendering, downscaled to 64 by 64 pixels."""
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")

    def render_frame(_):
        return np.asarray(Image.fromarray(env.render()).resize((64, 64), Image.Resampling.BOX))

    return TransformObservation(env, render_frame, gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8))


gymnasium.register("PositionOnlyPendulum-v0", create_position_only_pendulum)
gymnasium.register("PixelPendulum-v0", create_pixel_pendulum)
