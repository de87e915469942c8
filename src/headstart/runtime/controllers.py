"""A constant controller, and wrappers that disturb another controller."""

from abc import ABC, abstractmethod
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.controller import Controller
from headstart.core.spaces import Space, flatten_observation, unflatten_observation


@final
class ConstantController:
    """Always returns `action`: one action for every row of a batch, or one for each."""

    supports_batches = True
    ok = True

    def __init__(self, action: ArrayLike) -> None:
        self._action = np.asarray(action)

    @property
    def state(self) -> NDArray[np.float32]:
        return np.zeros(0, np.float32)

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        pass

    def select_action(self, observation: Any) -> Any:
        return self._action.copy()

    def record_applied_action(self, action: ArrayLike) -> None:
        pass


class ControllerWrapper(ABC):
    """A `Controller` that forwards everything except `select_action` to `controller`."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller

    @property
    def supports_batches(self) -> bool:
        return self.controller.supports_batches

    @property
    def state(self) -> NDArray[np.float32]:
        return self.controller.state

    @property
    def ok(self) -> Any:
        return self.controller.ok

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        self.controller.reset_state(previous_action)

    @abstractmethod
    def select_action(self, observation: Any) -> Any: ...

    def record_applied_action(self, action: ArrayLike) -> None:
        self.controller.record_applied_action(action)


@final
class StuckSensorController(ControllerWrapper):
    """Holds element `index` of the flattened observation at its first value in each episode."""

    def __init__(self, controller: Controller, observation_space: Space, index: int) -> None:
        super().__init__(controller)
        self._observation_space, self._index = observation_space, index
        self._stuck_value: NDArray[Any] | None = None

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        super().reset_state(previous_action)
        self._stuck_value = None

    def select_action(self, observation: Any) -> Any:
        flat_obs = flatten_observation(self._observation_space, observation)  # a new array
        if self._stuck_value is None:
            self._stuck_value = flat_obs[..., self._index].copy()
        flat_obs[..., self._index] = self._stuck_value
        return self.controller.select_action(unflatten_observation(self._observation_space, flat_obs))


@final
class EpsilonRandomController(ControllerWrapper):
    """Overrides each action with that of `random_controller`, with probability `epsilon`."""

    def __init__(
        self, controller: Controller, random_controller: Controller, epsilon: float, seed: int
    ) -> None:
        super().__init__(controller)
        self._random_controller = random_controller
        self._epsilon, self._rng = epsilon, np.random.default_rng(seed)

    @property
    def supports_batches(self) -> bool:
        return False

    def select_action(self, observation: Any) -> Any:
        action = self.controller.select_action(observation)
        if self._rng.random() < self._epsilon:
            action = self._random_controller.select_action(observation)
            self.controller.record_applied_action(action)
        return action
