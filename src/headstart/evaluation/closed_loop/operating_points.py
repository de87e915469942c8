"""Steady states within a log's range, from which step tests start."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headstart.algorithms.pid.tuning import ActionLimits
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray

BOUND_CLEARANCE = 0.1  # of an action's range
NEIGHBOR_FRACTION = 0.1  # of the rows


@dataclass(frozen=True, kw_only=True, eq=False)
class OperatingPoints:
    """A policy's observations and the actions that hold them, each [point_count, column_count]."""

    observations: FloatArray
    actions: FloatArray


def select_operating_points(
    recordings: Sequence[Recording], limits: ActionLimits, quantiles: Sequence[float]
) -> OperatingPoints:
    """Return the median signals near each quantile of the first setpoint, with zero error."""
    rows = np.vstack([np.hstack([r.outputs, r.setpoints, r.disturbances, r.actions]) for r in recordings])
    output_count, action_count = recordings[0].outputs.shape[1], len(limits.span)
    setpoints = rows[:, output_count : 2 * output_count]
    key = setpoints[:, np.isfinite(setpoints).all(axis=0).argmax()]
    distances = abs(key - np.quantile(key, quantiles, method="nearest")[:, None])
    points = np.array(
        [np.median(rows[row <= np.quantile(row, NEIGHBOR_FRACTION)], axis=0) for row in distances]
    )
    outputs, setpoints = points[:, :output_count], points[:, output_count : 2 * output_count]
    np.copyto(outputs, setpoints, where=np.isfinite(setpoints))
    clearance = BOUND_CLEARANCE * limits.span
    actions = points[:, -action_count:].clip(limits.lower + clearance, limits.upper - clearance)
    return OperatingPoints(observations=points[:, :-action_count], actions=actions)
