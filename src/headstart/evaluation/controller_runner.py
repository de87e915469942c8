"""Running any `Controller` on the flattened, batched observations of the offline evaluator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.controller import Controller
from headstart.core.errors import InputError
from headstart.core.spaces import ActionSpace, Space, unflatten_observation


@dataclass(frozen=True)
class ControllerRunner:
    """Every array has a leading batch axis, of size 1 unless the controller supports batches.

    An unbatched controller is the user's Python: its actions are validated, and its state is opaque.
    """

    controller: Controller
    observation_space: Space
    action_space: ActionSpace

    @property
    def supports_batches(self) -> bool:
        return self.controller.supports_batches

    def reset_state(self, previous_actions: NDArray[Any]) -> None:
        self.controller.reset_state(previous_actions if self.supports_batches else previous_actions[0])

    def select_actions(self, flat_obs: NDArray[np.float32]) -> NDArray[Any]:
        """Return actions in the user's units for `flat_obs` [batch, observation]."""
        if not self.supports_batches:
            obs = unflatten_observation(self.observation_space, flat_obs[0].copy())
            return self._conform_action(self.controller.select_action(obs))
        actions = self.controller.select_action(unflatten_observation(self.observation_space, flat_obs))
        return np.broadcast_to(actions, (len(flat_obs), *self.action_space.shape))

    def record_applied_actions(self, actions: NDArray[Any]) -> None:
        if self.supports_batches:
            self.controller.record_applied_action(actions)

    def get_states(self, batch_size: int) -> NDArray[np.float32]:
        """Return the controller's state as [batch_size, state_size]."""
        if self.supports_batches and (states := self.controller.state).size:
            return states
        return np.zeros((batch_size, 0), np.float32)

    def _conform_action(self, result: Any) -> NDArray[Any]:
        space = self.action_space
        try:
            action = np.asarray(result, np.float32).reshape(1, *space.shape)
        except TypeError, ValueError:
            action = np.array([np.nan])
        if not space.is_valid_action(action):
            raise InputError(
                f"The controller returned {result!r:.60}; expected a value for {', '.join(space.names)}."
            )
        return space.clip_action(action.astype(space.dtype))
