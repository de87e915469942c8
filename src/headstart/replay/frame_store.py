"""Image storage that keeps each frame once, in its own dtype, however many frame stacks contain it."""

import math
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import Image

FRAMES_PER_TRANSITION = 1.05  # above 1, since an episode has one more observation than it has steps
MAX_SPARE_BYTES = 750e6  # a store larger than this holds only FRAMES_PER_TRANSITION per transition


def infer_stack_axis(image: Image) -> int | None:
    """Return the axis along which `image` may be a stack of frames. A wrong guess only costs memory."""
    if image.height_axis:
        return 0
    has_unusual_channels = len(image.shape) == 3 and image.shape[-1] not in (1, 3)
    return -1 if image.dtype == "uint8" and has_unusual_channels else None


def get_stack_depth(image: Image) -> int:
    axis = infer_stack_axis(image)
    return 1 if axis is None else image.shape[axis]


def compute_frame_bytes(image: Image) -> int:
    return math.prod(image.shape) // get_stack_depth(image) * np.dtype(image.dtype).itemsize


@register_schema("replay.frame_store")
class FrameStore(eqx.Module):
    """A ring buffer of flattened frames. An image is referred to by its frames' ids, which only increase."""

    frames: Any  # [frame capacity, values per frame]
    total_count: Any  # frames ever added, which is the next id
    image_space: Image = eqx.field(static=True)
    # The most by which a transition's frame ids can be lower than those of an earlier transition.
    max_id_lag: int = eqx.field(static=True)

    @classmethod
    def create_empty(cls, image_space: Image, capacity: int, environment_count: int) -> Self:
        """Allocate a store for `capacity` transitions, interleaved from `environment_count` environments."""
        frame_bytes, depth = compute_frame_bytes(image_space), get_stack_depth(image_space)
        max_id_lag = 2 * environment_count * depth**2
        affordable_depth = MAX_SPARE_BYTES / frame_bytes / capacity / FRAMES_PER_TRANSITION
        frames_per_transition = FRAMES_PER_TRANSITION * min(max(affordable_depth, 1), depth)
        frame_capacity = int(frames_per_transition * capacity) + 2 * max_id_lag
        frame_size = frame_bytes // np.dtype(image_space.dtype).itemsize
        frames = np.zeros((frame_capacity, frame_size), image_space.dtype)
        return cls(frames, np.zeros((), np.int32), image_space, max_id_lag)

    def add_frames(self, frames: Array, known_ids: Array) -> tuple[Self, Array]:
        """Store the frames of one image, and return the new store and the id of each frame.

        `known_ids` has the id of each frame that is already stored, and -1 for the others. A frame that
        equals its new predecessor shares that one's id.
        """
        capacity, is_unknown = len(self.frames), known_ids < 0
        is_duplicate = jnp.append(False, (frames[1:] == frames[:-1]).all(-1) & is_unknown[:-1])
        is_new = is_unknown & ~is_duplicate
        ids = jnp.where(is_unknown, self.total_count + is_new.cumsum() - 1, known_ids)
        stored = self.frames.at[jnp.where(is_new, ids % capacity, capacity)].set(frames, mode="drop")
        return replace(self, frames=stored, total_count=self.total_count + is_new.sum()), ids

    def is_possibly_overwritten(self, frame_ids: Array) -> Array:
        """Return whether the transition that starts at this image, or a later one, may have lost a frame."""
        return frame_ids.min() - self.max_id_lag < self.total_count - len(self.frames)

    def split_image(self, image: Array) -> Array:
        """Return `image` as [stack depth, values per frame]."""
        stack = jnp.moveaxis(image, infer_stack_axis(self.image_space) or 0, 0)
        return stack.reshape(get_stack_depth(self.image_space), -1)

    def get_images(self, frame_ids: Any) -> Any:
        """Map frame ids [..., stack depth] to images [..., *image shape]."""
        frames = self.frames[frame_ids % len(self.frames)]
        if infer_stack_axis(self.image_space) == -1:
            frames = frames.swapaxes(-1, -2)
        return frames.reshape(*frame_ids.shape[:-1], *self.image_space.shape)
