"""The policy interface that training, evaluation, storage and export share."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
from jax import Array


class Policy(eqx.Module):
    """A pure control law as a pytree. Observations and actions are in the user's units, unbatched.

    All of its memory is one float32 vector, the state, which is zero at the start of an episode.
    """

    @property
    def state_size(self) -> int:
        return 0

    @abstractmethod
    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        """Return the next state and an action within bounds, which is deterministic if `key` is None."""

    def record_applied_action(self, state: Array, action: Array) -> Array:
        """Return the state after the actuator received `action` in place of the last computed one."""
        return state

    def initialize_previous_action(self, state: Array, action: Array) -> Array:
        """Return the state in which `action` is the previous action that a rate limit starts from."""
        return state

    def get_metadata(self) -> dict[str, Any]:
        """Return JSON-serializable facts for the exported metadata and the run's summary."""
        return {}
