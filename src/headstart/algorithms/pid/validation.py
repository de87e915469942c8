"""Checks and defaults for the arguments that design and evaluation share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from headstart.algorithms.pid.tuning import ActionLimits
from headstart.core.errors import InputError
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray


def check_shapes(
    models: Sequence[LinearPlantModel], recordings: Sequence[Recording], limits: ActionLimits
) -> None:
    """Raise `InputError` unless all arguments have the same numbers of outputs, actions and disturbances."""
    if not (models and recordings):
        raise InputError(
            f"Expected at least one model and one recording; got {len(models)} and {len(recordings)}."
        )
    channels = models[0].action_channels
    expected = len(channels), len(channels[0]), len(models[0].disturbance_channels[0])
    for recording in recordings:
        actual = recording.outputs.shape[1], recording.actions.shape[1], recording.disturbances.shape[1]
        if actual != expected:
            raise InputError(
                f"Expected the model's (output, action, disturbance) counts {expected}; got {actual}."
            )
    if limits.span.shape != expected[1:2]:
        raise InputError(f"Expected limits for {expected[1]} actions; got shape {limits.span.shape}.")


def resolve_output_weights(recordings: Sequence[Recording], weights: ArrayLike | None) -> FloatArray:
    """Return the cost of one unit of error in each output, [output_count]; 0 where there is no setpoint.

    By default the weights are inverse to the outputs' standard deviations, and the first is 1.
    """
    has_setpoint = np.isfinite([recording.setpoints[0] for recording in recordings]).all(axis=0)
    if not has_setpoint.any():
        raise InputError("Expected a setpoint for at least one output in every recording; got none.")
    if weights is None:
        deviations = np.vstack([recording.outputs for recording in recordings]).std(axis=0)
        deviations = np.where(deviations > 0, deviations, 1.0)
        return np.asarray(has_setpoint * deviations[has_setpoint][0] / deviations)
    weights = np.array(weights, dtype=float)
    if (
        weights.shape != has_setpoint.shape
        or not np.all((weights >= 0) & np.isfinite(weights))
        or not weights[has_setpoint].any()
    ):
        raise InputError(
            f"Expected {len(has_setpoint)} finite output_weights >= 0, positive for some output with a "
            f"setpoint; got {weights}."
        )
    return np.asarray(weights * has_setpoint)


def resolve_travel_weights(cost: ArrayLike, action_count: int) -> FloatArray:
    """Return the cost of one unit of change in each action, [action_count]. `cost` may be a scalar."""
    weights = np.array(cost, dtype=float)
    if weights.shape not in ((), (action_count,)) or not np.all((weights >= 0) & np.isfinite(weights)):
        raise InputError(
            f"Expected 1 or {action_count} finite values of action_change_cost >= 0; got {cost!r}."
        )
    return np.full(action_count, weights)
