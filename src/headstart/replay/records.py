"""The form in which a replay buffer stores one step."""

from typing import Any, NamedTuple

import jax
import numpy as np

from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Dict


@register_schema("replay.record")
class ReplayRecord(NamedTuple):
    """One step, or a batch of them. Observations are augmented, and actions are in the user's units."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    episode_index: Any  # negative for the episodes of a log
    previous_id: Any  # the id of the episode's previous transition, or -1


def create_blank_record(observation_space: Dict, action_space: ActionSpace) -> ReplayRecord:
    """Return one record of zeros, with the shapes and dtypes that the device uses."""

    def create_zeros(shape: tuple[int, ...] = (), dtype: str = "float32") -> Any:
        return np.zeros(shape, jax.dtypes.canonicalize_dtype(dtype))

    def create_observation() -> dict[str, Any]:
        return {key: create_zeros(space.shape, space.dtype) for key, space in observation_space.subspaces}

    return ReplayRecord(
        obs=create_observation(),
        action=create_zeros(action_space.shape, action_space.dtype),
        reward=create_zeros(),
        next_obs=create_observation(),
        terminated=create_zeros(),
        episode_index=create_zeros(dtype="int32"),
        previous_id=create_zeros(dtype="int32"),
    )
