"""Named segments of a policy's flat state vector."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class StateLayout:
    """A partition of a float32 vector. The order of the segments is part of the exported interface."""

    segment_sizes: Mapping[str, int]  # in order; a size may be 0

    @property
    def size(self) -> int:
        return sum(self.segment_sizes.values())

    def split_state(self, state: Array) -> dict[str, Array]:
        """Return the segments of `state` [..., size] by name."""
        boundaries = np.cumsum(list(self.segment_sizes.values()))[:-1]
        return dict(zip(self.segment_sizes, jnp.split(state, boundaries, -1), strict=True))

    def join_segments(self, segments: Mapping[str, Array]) -> Array:
        """The inverse of `split_state`."""
        return jnp.concatenate([segments[name] for name in self.segment_sizes], -1)
