"""The PID law's parameters for a tuning, and a batched NumPy controller that runs it."""

import numpy as np
from numpy.typing import ArrayLike

from headstart.algorithms.pid.tuning import ActionLimits, PIDTuning
from headstart.dynamics.transfer_function import FloatArray
from headstart.policies.pid_law import PIDParameters, compute_action, get_state_size, record_applied_action


def create_law_parameters(
    tuning: PIDTuning, limits: ActionLimits, disturbance_count: int, initial_action: ArrayLike | None = None
) -> PIDParameters:
    """Return the coefficients of `policies.pid_law`, as float64 arrays.

    Args:
        disturbance_count: The number of measured disturbances that the law is called with.
        initial_action: The bias when no previous action is known, [action_count]. Default: mid-range.
    """
    loops = tuning.loops
    feedforward = np.zeros((3, disturbance_count, tuning.action_count))
    for term in tuning.feedforwards:
        feedforward[:, term.disturbance_index, term.action_index] = term.gain, term.lead_time, term.lag_time
    tracking_fraction = np.ones(tuning.action_count)
    for loop in loops:
        tracking_fraction[loop.action_index] = tuning.period / (loop.ti + tuning.period)
    return PIDParameters(
        period=np.array(float(tuning.period)),
        kc=np.array([loop.kc for loop in loops], float),
        integral_rate=np.array([1 / loop.ti for loop in loops]),
        td=np.array([loop.td for loop in loops], float),
        filter_time=np.array([loop.filter_time for loop in loops], float),
        proportional_weight=np.array([loop.proportional_weight for loop in loops], float),
        derivative_weight=np.array([loop.derivative_weight for loop in loops], float),
        mixing=tuning.build_mixing_matrix(),
        feedforward_gain=feedforward[0],
        lead_time=feedforward[1],
        lag_time=feedforward[2],
        tracking_fraction=tracking_fraction,
        initial_action=np.array(
            limits.lower + limits.span / 2 if initial_action is None else initial_action, float
        ),
        min_action=limits.lower,
        max_action=limits.upper,
        max_action_change=limits.max_change,
    )


class PIDController:
    """Runs a tuning on a batch of observations: the outputs, their setpoints, then the disturbances."""

    def __init__(
        self, tuning: PIDTuning, limits: ActionLimits, output_count: int, disturbance_count: int
    ) -> None:
        self._parameters = create_law_parameters(tuning, limits, disturbance_count)
        self._output_indices = np.array(tuning.output_indices)
        self._output_count = output_count
        self._state = np.zeros((1, get_state_size(self._parameters)))

    def reset_state(self, previous_actions: FloatArray) -> None:
        """Start one run for each row of `previous_actions`, [batch_size, action_count]."""
        state = np.zeros((len(previous_actions), get_state_size(self._parameters)))
        self._state = record_applied_action(self._parameters, state, previous_actions, np)

    def select_actions(self, observations: FloatArray) -> FloatArray:
        """Map [batch_size, 2 * output_count + disturbance_count] to [batch_size, action_count]."""
        indices, count = self._output_indices, self._output_count
        signals = observations[:, indices], observations[:, count + indices], observations[:, 2 * count :]
        self._state, actions = compute_action(self._parameters, self._state, *signals, np)
        return np.asarray(actions)
