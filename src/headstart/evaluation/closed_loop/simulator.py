"""A policy in closed loop with many models at once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from headstart.algorithms.pid.tuning import ActionLimits
from headstart.core.errors import InputError
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import FloatArray


class BatchedPolicy(Protocol):
    """A controller with one independent state for each row of a batch."""

    def reset_state(self, previous_actions: FloatArray) -> None:
        """Take over from `previous_actions`, [batch_size, action_count]."""

    def select_actions(self, observations: FloatArray) -> FloatArray:
        """Return [batch_size, action_count] for [batch_size, 2 * output_count + disturbance_count].

        The columns are the outputs, their setpoints (NaN for an output without one) and the measured
        disturbances.
        """


class ClosedLoopSimulator:
    """Simulates deviations from a baseline: outputs = baseline outputs + G·(positions − baseline positions).

    With a log as the baseline, the policy meets the log's own loads and noise, and a policy that repeats
    the logged actions reproduces the log exactly on every model.

    Args:
        previous_actions: [run_count, action_count]. Every model gets each run.
        has_stiction: Whether to simulate the stiction of the models' valves. Their curvature is ignored.
        max_slew: The largest change in each actuator's position per step, of which the policy is unaware.
    """

    def __init__(
        self,
        policy: BatchedPolicy,
        models: Sequence[LinearPlantModel],
        limits: ActionLimits,
        previous_actions: FloatArray,
        *,
        has_stiction: bool = False,
        max_slew: FloatArray | None = None,
    ) -> None:
        self._policy, self._limits = policy, limits
        self._stiction, self._max_slew = None, max_slew
        if has_stiction and any(valve.deadband for model in models for valve in model.valves):
            values = [
                [(valve.deadband, valve.deadband - valve.slip_jump) for valve in m.valves] for m in models
            ]
            self._stiction = np.moveaxis(np.array(values), -1, 0)[:, :, None]
        run_count, action_count = previous_actions.shape
        shape = len(models), len(models[0].action_channels), action_count
        systems = [
            channel.discretize_dynamics(m.period)
            for m in models
            for row in m.action_channels
            for channel in row
        ]
        order = max(len(system.readout) for system in systems)
        # Each channel's matrix maps (state, two delayed inputs) to (next state, next output).
        matrices = np.zeros((len(systems), order + 2, order + 1))
        for matrix, system in zip(matrices, systems, strict=True):
            size = len(system.readout)
            matrix[:size, :size], matrix[order:, :size] = system.transition.T, system.input_gains.T
            matrix[:, order] = matrix[:, :size] @ system.readout
        self._matrices = matrices.reshape(*shape, order + 2, order + 1)
        self._vectors = np.zeros((*shape, run_count, order + 2))
        self._delays = np.reshape([system.delay_step_count for system in systems], shape)
        self._model_indices, _, self._action_indices = np.indices(shape)
        self._history = np.zeros((self._delays.max() + 1, len(models), action_count, run_count))
        self._deviations = np.zeros((len(models), run_count, shape[1]))
        self._positions = np.tile(previous_actions, (len(models), 1, 1))
        self._step = 0
        policy.reset_state(self._positions.reshape(-1, action_count).copy())

    def run_steps(self, observations: FloatArray, positions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Continue along a baseline of observations and actuator positions, each [step, run, column].

        `positions` may also be [step, model, run, column]. Returns the outputs and the actions, each
        [step, model, run, column]. A NaN action makes the rest of its run NaN.
        """
        model_count, run_count, output_count = self._deviations.shape
        outputs = np.empty((len(observations), *self._deviations.shape))
        actions = np.empty((len(observations), *self._positions.shape))
        expected_shape = model_count * run_count, actions.shape[-1]
        for step, baseline in enumerate(observations):
            batch = np.repeat(baseline[None], model_count, axis=0)
            batch[..., :output_count] += self._deviations
            outputs[step] = batch[..., :output_count]
            action = np.asarray(self._policy.select_actions(batch.reshape(expected_shape[0], -1)))
            if action.shape != expected_shape:
                raise InputError(f"Expected actions of shape {expected_shape}; got {action.shape}.")
            actions[step] = action.reshape(actions.shape[1:]).clip(self._limits.lower, self._limits.upper)
            self._positions = self._compute_positions(actions[step])
            self._advance_plant(self._positions - positions[step])
        return outputs, actions

    def _compute_positions(self, actions: FloatArray) -> FloatArray:
        if self._max_slew is not None:
            actions = actions.clip(self._positions - self._max_slew, self._positions + self._max_slew)
        if self._stiction is None:
            return actions
        deadbands, shortfalls = self._stiction
        gaps = actions - self._positions
        return np.where(abs(gaps) <= deadbands, self._positions, actions - np.sign(gaps) * shortfalls)

    def _advance_plant(self, inputs: FloatArray) -> None:
        history, vectors = self._history, self._vectors
        history[self._step % len(history)] = inputs.mT
        vectors[..., -1] = vectors[..., -2]
        vectors[..., -2] = history[
            (self._step - self._delays) % len(history), self._model_indices, self._action_indices
        ]
        result = vectors @ self._matrices
        vectors[..., :-2] = result[..., :-1]
        self._deviations = result[..., -1].sum(axis=2).mT
        self._step += 1
