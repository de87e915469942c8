"""The one interface through which evaluation and data collection run any controller."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Controller(Protocol):
    """A stateful control law. Observations and actions are in the user's units."""

    @property
    def supports_batches(self) -> bool:
        """Whether observations may have a leading batch axis, with separate state for each row."""

    @property
    def state(self) -> NDArray[np.float32]:
        """The state after the last call, [..., state_size]. It is empty where there is none to inspect."""

    @property
    def ok(self) -> Any:
        """False where a guard replaced the last action with the fallback."""

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        """Start an episode. `previous_action` is the actuator's position, if known."""

    def select_action(self, observation: Any) -> Any: ...

    def record_applied_action(self, action: ArrayLike) -> None:
        """Report that the actuator received `action` in place of the last selected one."""


class CallableController:
    """Adapts a user's `function(observation)`, whose `reset()`, `applied(action)` and `ok` are optional."""

    supports_batches = False

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    @property
    def state(self) -> NDArray[np.float32]:
        return np.zeros(0, np.float32)

    @property
    def ok(self) -> Any:
        return getattr(self.function, "ok", True)

    @property
    def has_state(self) -> bool:
        return hasattr(self.function, "reset")

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        if reset := getattr(self.function, "reset", None):
            reset()

    def select_action(self, observation: Any) -> Any:
        return self.function(observation)

    def record_applied_action(self, action: ArrayLike) -> None:
        if applied := getattr(self.function, "applied", None):
            applied(action)
