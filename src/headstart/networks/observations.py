"""Reshaping of observation parts, and the normalized observation that online networks take."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from headstart.core.spaces import Image, Subspace
from headstart.networks.layers import concatenate_features

RESIDUAL_ACTION_SCALE = 0.3  # A critic sees the offset from a base action divided by this.


def get_batch_shape(space: Subspace, values: Array) -> tuple[int, ...]:
    """Return the axes of `values` that precede `space.shape`."""
    return values.shape[: values.ndim - len(space.shape)]


def flatten_part(space: Subspace, values: Array) -> Array:
    """Reshape (..., *space.shape) to (..., size)."""
    return values.reshape(*get_batch_shape(space, values), -1)


def move_channels_last(space: Image, images: Array) -> Array:
    """Convert (..., *space.shape) to float32 of shape (..., height, width, channels)."""
    batch_shape = get_batch_shape(space, images)
    first_axis = len(batch_shape)
    height_axis = first_axis + space.height_axis
    images = jnp.moveaxis(images, (height_axis, height_axis + 1), (first_axis, first_axis + 1))
    return images.reshape(*batch_shape, *space.spatial_shape, -1).astype(jnp.float32)


class ActionBounds(NamedTuple):
    """The interval of encoded actions that a rate limit or a base policy allows at one step."""

    center: Any
    radius: Any
    low: Any
    high: Any
    offset_scale: Any  # A critic sees `(action - center) / offset_scale`.
    absolute_action_weight: float = 1.0  # At 0, a critic sees only that offset.

    def map_action(self, normalized_action: Array) -> Array:
        """Map an actor's output in [-1, 1] to an encoded action within the bounds."""
        return (self.center + self.radius * normalized_action).clip(self.low, self.high)


class NormalizedObservation(NamedTuple):
    """The output of `ObservationNormalizer`."""

    vector: Array  # Standardized numbers, then one-hot discrete parts.
    images: dict[str, Array]  # Standardized, with channels last.
    action_bounds: ActionBounds | None = None
    base_action_bonus: Any = None  # Added to the value of a base policy's discrete action.
    base_action: Any = None  # A base policy's continuous action, encoded.
    episode_step: Any = None

    def map_action(self, normalized_action: Array) -> Array:
        """Map an actor's output in [-1, 1] to an encoded action."""
        if self.action_bounds is None:
            return normalized_action
        return self.action_bounds.map_action(normalized_action)

    def compute_action_features(self, action: Array) -> Array:
        """Return a critic's input for an encoded action.

        Within action bounds it includes the rescaled offset from their center, so that small
        differences remain visible.
        """
        bounds = self.action_bounds
        if bounds is None:
            return action
        return concatenate_features(
            action * bounds.absolute_action_weight, (action - bounds.center) / bounds.offset_scale
        )

    def mask_absolute_action(self) -> Self:
        """Return a copy in which a critic sees only the action's offset from the center of the bounds."""
        if self.action_bounds is None:
            return self
        return self._replace(action_bounds=self.action_bounds._replace(absolute_action_weight=0.0))

    def add_base_action_bonus(self, values: Array) -> Array:
        """Return discrete action values as a policy should compare them."""
        return values if self.base_action_bonus is None else values + self.base_action_bonus
