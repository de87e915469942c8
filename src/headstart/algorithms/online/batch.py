"""The normalized batch that the off-policy updates take."""

from typing import Any, NamedTuple

from jax import Array

from headstart.networks.observations import NormalizedObservation
from headstart.networks.returns import compute_td_target


class NormalizedBatch(NamedTuple):
    """Transitions with normalized observations and rewards, and one leading batch axis."""

    obs: NormalizedObservation
    action: Array  # Encoded.
    reward: Array
    discount: Array  # Of the value of `next_obs`; 0 at a termination.
    next_obs: NormalizedObservation
    weight: Any  # Of each transition in the losses.
    return_bounds: Any = None  # (low, high), to which targets are clipped; None for no clipping.
    is_relabeled: Any = None  # With hindsight: whether the goal was replaced.

    def compute_target(self, next_value: Array) -> Array:
        """Return the TD target for the values of `next_obs`, without gradients."""
        return compute_td_target(self.reward, self.discount, next_value, self.return_bounds)
