"""A log in the terms of system identification: outputs, actions, measured disturbances and setpoints."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionKind, flatten_observation, get_observation_names, is_numeric
from headstart.core.task_spec import find_hold_targets
from headstart.data.compression import find_measured_values
from headstart.data.log import Log
from headstart.dynamics.identification.recording import Recording, create_recording
from headstart.dynamics.transfer_function import FloatArray


@register_schema("identification.roles")
@dataclass(frozen=True, kw_only=True)
class SignalRoles:
    """The role of each column. An observation is an output unless it is exogenous."""

    observation_names: tuple[str, ...]
    output_names: tuple[str, ...]
    action_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]  # exogenous observations that are not setpoints
    setpoints: Mapping[str, float | str]  # by output name: a constant, or the name of an observation

    def select_columns[T: np.generic](self, observations: NDArray[T], names: tuple[str, ...]) -> NDArray[T]:
        """Return the columns `names` of `observations`, [row_count, observation_count]."""
        return observations[:, [self.observation_names.index(name) for name in names]]

    def get_setpoints(self, observations: FloatArray) -> FloatArray:
        """Return [row_count, output_count], with NaN for an output that has no setpoint."""
        columns = dict(zip(self.observation_names, observations.T, strict=True))
        targets = [self.setpoints.get(name, np.nan) for name in self.output_names]
        values = [columns[target] if isinstance(target, str) else target for target in targets]
        return np.column_stack([np.broadcast_to(value, len(observations)) for value in values])


def assign_signal_roles(log: Log) -> SignalRoles:
    if not is_numeric(log.observation_space) or log.action_space.kind is ActionKind.DISCRETE:
        raise InputError("Identification needs continuous observations and actions, not images or choices.")
    names = tuple(get_observation_names(log.observation_space))
    setpoints = find_hold_targets(log.reward_expression, log.observation_space, log.exogenous)
    output_names = tuple(name for name in names if name not in log.exogenous)
    if not output_names:
        raise InputError("Expected an observation that is not --exogenous; got none.")
    return SignalRoles(
        observation_names=names,
        output_names=output_names,
        action_names=tuple(log.action_space.names),
        disturbance_names=tuple(
            name for name in names if name in log.exogenous and name not in setpoints.values()
        ),
        setpoints={name: target for name, target in setpoints.items() if name in output_names},
    )


def get_row_period(log: Log) -> float:
    """Return the seconds between rows. A log without timestamps has a period of 1."""
    return (log.period or 1.0) / log.steps_per_period


def create_recordings(log: Log, roles: SignalRoles) -> list[Recording]:
    """Return one recording for each segment of `log`, with the rows in manual mode that --where excluded."""
    log = log.identification_log or log
    is_measured = find_measured_values(log)
    observations = flatten_observation(log.observation_space, log.obs).astype(float)
    recording = create_recording(
        outputs=roles.select_columns(observations, roles.output_names),
        actions=log.action.reshape(len(log), -1),
        disturbances=roles.select_columns(observations, roles.disturbance_names),
        setpoints=roles.get_setpoints(observations),
        is_manual=False if log.is_manual is None else log.is_manual,
        is_output_measured=roles.select_columns(is_measured, roles.output_names),
        is_action_measured=is_measured[:, observations.shape[1] :],
        is_disturbance_measured=roles.select_columns(is_measured, roles.disturbance_names),
    )
    edges = [0, *(np.flatnonzero(log.find_segment_ends()) + 1)]
    return [recording.select_rows(start, stop) for start, stop in pairwise(edges)]
