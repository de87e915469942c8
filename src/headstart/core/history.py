"""Recent observations and actions as part of an observation, for plants with lag and dead time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.schema import register_schema


class HistoryLengths(NamedTuple):
    """Numbers of past steps."""

    observations: int = 0
    actions: int = 0

    def to_json(self) -> dict[str, int]:
        """Return the `history` entry of a policy's metadata."""
        return {"readings": self.observations, "commands": self.actions}


@register_schema("history")
@dataclass(frozen=True)
class History:
    """The layout of a history vector: observation differences, then action features, each newest first.

    Differences are used because past observations are nearly collinear with the present one.
    """

    lengths: tuple[int, int]  # past steps of the observations, and of the actions
    endogenous_mask: tuple[bool, ...]  # per observation; differences of exogenous ones are zeroed
    mean_action: tuple[float, ...]  # features of the log's mean action, which pad the start of an episode

    @property
    def differences_size(self) -> int:
        return self.lengths[0] * len(self.endogenous_mask)

    @property
    def size(self) -> int:
        return self.differences_size + self.lengths[1] * len(self.mean_action)

    def create_initial_vector(self) -> NDArray[np.float32]:
        """Return the history vector of a plant at steady state, of shape [size]."""
        actions = np.tile(self.mean_action, self.lengths[1])
        return np.append(np.zeros(self.differences_size), actions).astype(np.float32)

    def push_step(self, vector: Any, difference: Any, action_features: Any, xp: Any) -> Any:
        """Return `vector` [..., size] after an action that changed the observation by `difference`."""
        boundary = self.differences_size
        masked_difference = difference * np.array(self.endogenous_mask, np.float32)
        differences = xp.concatenate([masked_difference, vector[..., :boundary]], -1)
        actions = xp.concatenate([action_features, vector[..., boundary:]], -1)
        return xp.concatenate([differences[..., :boundary], actions[..., : self.size - boundary]], -1)
