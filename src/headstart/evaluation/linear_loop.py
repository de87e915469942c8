"""Least-squares models of the plant and of the logged controller, for the confounding check."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.spaces import get_observation_names
from headstart.data.log import Log
from headstart.data.signals import add_hinge_features

MIN_STANDARD_ERRORS = 4.0  # for a correlation to be significant
MIN_RELATIVE_RESIDUAL = 0.03  # a residual below this fraction of its signal's std counts as zero
RESPONSE_STEPS, DISTURBANCE_STEPS = 60, 15


class LeastSquaresModel:
    """A linear regression between deviations from the means. `inputs` and `outputs` are [row, column]."""

    def __init__(self, inputs: NDArray[Any], outputs: NDArray[Any]) -> None:
        scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0, dtype=float), np.inf)
        inputs, outputs = inputs - inputs.mean(0, dtype=float), outputs - outputs.mean(0, dtype=float)
        self.weights = np.linalg.lstsq(inputs / scale, outputs, rcond=1e-4)[0] / scale[:, None]
        residual = outputs - self.predict_deviations(inputs)
        self.residual = residual * (residual.std(0) > MIN_RELATIVE_RESIDUAL * outputs.std(0))

    def predict_deviations(self, input_deviations: NDArray[Any]) -> NDArray[Any]:
        return input_deviations @ self.weights


def compute_max_correlation(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the largest absolute correlation between a column of each, or 0 if it is not significant."""
    first, second = ((x - x.mean(0)) / (x.std(0) + 1e-30) for x in (first, second))
    correlation = float(abs(first.T @ second).max(initial=0) / len(first))
    return correlation if correlation > MIN_STANDARD_ERRORS / np.sqrt(len(first)) else 0.0


class LinearLoop:
    """The logged control loop, linearized around the mean. `log` must have a history."""

    def __init__(self, log: Log, monitored_mask: NDArray[np.bool_]) -> None:
        assert log.history is not None
        self._history, self._monitored_mask = log.history, monitored_mask
        observation_count, space, offsets = (
            len(monitored_mask),
            log.action_space,
            log.compute_segment_offsets(),
        )
        has_history = offsets >= min(max(log.history.lengths), np.median(offsets))
        obs, actions = (
            log.obs[has_history],
            space.compute_features(space.encode_action(log.action[has_history])),
        )
        changes = (log.next_obs[has_history] - obs)[:, :observation_count] * log.history.endogenous_mask
        setpoint_names = np.array(list(log.build_task_spec().setpoints), str)
        is_setpoint = np.isin(get_observation_names(log.observation_space), setpoint_names)
        plant_inputs = np.c_[obs * ~is_setpoint, actions]
        self._plant = LeastSquaresModel(plant_inputs, changes)
        self._controller = LeastSquaresModel(obs, actions)
        hinge_features = add_hinge_features(np.c_[plant_inputs[:, :observation_count], actions])
        nonlinear_inputs = np.c_[plant_inputs, hinge_features]
        self._setpoint_residual = LeastSquaresModel(nonlinear_inputs, obs[:, is_setpoint]).residual
        self._change_residual = LeastSquaresModel(nonlinear_inputs, changes[:, monitored_mask]).residual
        self._monitored_std = obs[:, :observation_count].std(0)[monitored_mask] + 1e-30
        self._action_size = actions.shape[1]

    def compute_setpoint_correlation(self) -> float:
        """Return the partial correlation of setpoints with the plant's response, given states and actions.

        A setpoint affects only the controller, so this is 0 without confounding.
        """
        return compute_max_correlation(self._setpoint_residual, self._change_residual)

    def compute_step_response_retention(self) -> float:
        """Return the late step response as a fraction of its early peak, for the action with the least."""
        unit_steps = np.eye(self._action_size)
        no_disturbance = np.zeros((self._action_size, len(self._monitored_mask)))
        response = self._simulate_response(lambda obs: unit_steps, no_disturbance)
        early, late = np.split(np.linalg.norm(response, axis=-1) + 1e-12, [RESPONSE_STEPS // 2])
        return float((late.mean(0) / early.max(0)).min())

    def compute_disturbance_amplification(self) -> float:
        """Return the ratio of the summed impulse responses in closed loop and in open loop."""
        disturbances = np.diag(self._monitored_mask)[self._monitored_mask] * self._monitored_std[:, None]

        def sum_response(control_law: Callable[[Any], Any]) -> Any:
            return np.trace(self._simulate_response(control_law, disturbances)[:DISTURBANCE_STEPS].sum(0))

        closed_loop = sum_response(self._controller.predict_deviations)
        open_loop = sum_response(lambda obs: np.zeros((len(obs), self._action_size)))
        return float(closed_loop / open_loop) if open_loop > 0 else 0.0

    def _simulate_response(self, control_law: Callable[[Any], Any], impulses: NDArray[Any]) -> NDArray[Any]:
        """Return [time, case, monitored observation] in standard deviations, for `impulses` [case, obs]."""
        observation_count, responses = len(self._monitored_mask), []
        obs = np.zeros((len(impulses), observation_count + self._history.size))
        for step_index in range(RESPONSE_STEPS):
            actions = control_law(obs)
            changes = self._plant.predict_deviations(np.c_[obs, actions])
            if step_index == 0:
                changes = changes + impulses
            current, history = obs[:, :observation_count] + changes, obs[:, observation_count:]
            obs = np.c_[current, self._history.push_step(history, changes, actions, np)]
            responses.append(current[:, self._monitored_mask] / self._monitored_std)
        return np.array(responses)
