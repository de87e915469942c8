"""The scenarios that a design is scored in: the log's own, and standard steps."""

from collections.abc import Sequence

import numpy as np

from headstart.algorithms.pid.objective import Scenario
from headstart.algorithms.pid.windows import simulate_valves
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray

STEP_DURATION = 40.0  # in units of 1 / critical frequency
STEP_ROW_COUNTS = 60, 4000


def create_logged_scenario(windows: Sequence[Recording], valves: Sequence[ValveModel]) -> Scenario:
    """Join `windows` so that each signal continues from its last value.

    The actions are the stem positions of `valves`, so that stiction is not mistaken for a load.
    """

    def join_signals(signals: Sequence[FloatArray]) -> FloatArray:
        changes = [
            np.diff(np.nan_to_num(signal), axis=0, prepend=np.nan_to_num(signal[:1])) for signal in signals
        ]
        return np.vstack(changes).cumsum(axis=0).T

    return Scenario(
        errors=join_signals([window.setpoints - window.outputs for window in windows]),
        actions=join_signals([simulate_valves(window.actions, valves) for window in windows]),
        setpoints=join_signals([window.setpoints for window in windows]),
        disturbances=join_signals([window.disturbances for window in windows]),
    )


def create_step_scenario(
    model: LinearPlantModel,
    pairs: Sequence[tuple[int, int]],
    frequencies: FloatArray,
    output_weights: FloatArray,
) -> Scenario:
    """Return a load step and a setpoint step for each (output_index, action_index), one after another.

    The sizes give errors of similar weight at each loop's critical frequency in `frequencies`.
    """
    row_count = int(np.clip(STEP_DURATION / frequencies.min() / model.period, *STEP_ROW_COUNTS))
    step_count = 2 * len(pairs) * row_count
    setpoints = np.zeros((len(model.action_channels), step_count))
    actions = np.zeros((len(model.action_channels[0]), step_count))
    for index, (output_index, action_index) in enumerate(pairs):
        channel = model.action_channels[output_index][action_index]
        response = channel.compute_frequency_response(frequencies[index] / 3)
        gain = np.copysign(abs(response), channel.gain)
        setpoints[output_index, 2 * index * row_count :] = 1 / output_weights[output_index]
        # A load is a change of action that leaves the error unchanged.
        actions[action_index, (2 * index + 1) * row_count :] = 1 / output_weights[output_index] / gain
    disturbances = np.zeros((len(model.disturbance_channels[0]), step_count))
    return Scenario(errors=setpoints, actions=actions, setpoints=setpoints, disturbances=disturbances)


def create_disturbance_scenario(models: Sequence[LinearPlantModel], disturbances: FloatArray) -> Scenario:
    """Return each model's response to the measured `disturbances` alone, [disturbance_count, step_count]."""
    actions = np.zeros((len(models[0].action_channels[0]), disturbances.shape[1]))
    errors = np.array(
        [-model.simulate_deviations(np.vstack([actions, disturbances]).T).T for model in models]
    )
    return Scenario(
        errors=errors, actions=actions, setpoints=np.zeros_like(errors[0]), disturbances=disturbances
    )
