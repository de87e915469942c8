"""Counterfactual simulation of logged windows under other actions.

A model's residual at a logged step is treated as an external disturbance: noise, a load or a new
setpoint. A simulation adds those residuals back, so the logged actions reproduce the log, and another
controller meets the same disturbances as the logged one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.controller import Controller
from headstart.core.spaces import Space, get_observation_names
from headstart.data.log import Log
from headstart.data.splits import Windows
from headstart.evaluation.controller_runner import ControllerRunner
from headstart.evaluation.model_fitting import EvaluationModel, FloatArray, ModelStatistics

MIN_REACH_PROBABILITY = 0.5  # diagnostics count a simulated step if it is reached with a higher probability


class SimulatedTrajectories(NamedTuple):
    """Simulated windows in the user's units, with the leading axes (time, member, window)."""

    obs: FloatArray  # flattened, without the history; it has one more entry than there are steps
    action: NDArray[Any]
    reward: FloatArray
    survival: FloatArray
    failure: FloatArray

    def compute_reach_probability(self) -> FloatArray:
        """Return the probability that the episode has not terminated before each step."""
        return np.cumprod(np.concatenate([np.ones_like(self.survival[:1]), self.survival[:-1]]), 0)


class Residuals(NamedTuple):
    """Logged minus predicted values, with the leading axes (time, member, window)."""

    state: FloatArray  # in the model's state units, without the history
    reward: FloatArray


@dataclass(frozen=True)
class PlantSimulator:
    log: Log  # with flattened observations, followed by the history that the model uses
    observation_space: Space  # the one that controllers take
    model: EvaluationModel
    statistics: ModelStatistics

    @property
    def failure_reward(self) -> float:
        """The reward of each step after a failure."""
        return min(float(self.statistics.min_reward), 0)

    @property
    def observation_names(self) -> list[str]:
        return get_observation_names(self.log.observation_space)[: len(self.endogenous_mask)]

    @property
    def endogenous_mask(self) -> NDArray[np.bool_]:
        """The observations that the model predicts."""
        return self.statistics.change_std > 0

    @property
    def monitored_mask(self) -> NDArray[np.bool_]:
        """The predicted observations that the reward expression uses, or else all predicted ones."""
        expression = self.log.reward_expression
        reward_columns = expression.columns if expression else set()
        mask = self.endogenous_mask & [name in reward_columns for name in self.observation_names]
        return mask if mask.any() else self.endogenous_mask

    def drop_history(self, obs: FloatArray) -> FloatArray:
        return self.model.drop_history(obs)

    def compute_action_features(self, action: NDArray[Any]) -> FloatArray:
        space = self.log.action_space
        return space.compute_features(space.encode_action(action)).astype(np.float32)

    def create_runner(self, controller: Controller) -> ControllerRunner:
        return ControllerRunner(controller, self.observation_space, self.log.action_space)

    def get_previous_actions(self, windows: Windows) -> NDArray[Any]:
        """Return the action before each window, or its first action at the start of a segment."""
        starts = windows.start_indices
        has_previous_step = self.log.compute_segment_offsets()[starts] > 0
        return self.log.action[np.where(has_previous_step, starts - 1, starts)]

    def compute_residuals(self, rows: NDArray[np.intp]) -> Residuals:
        """Return each member's one-step errors at the log's `rows` [time, window]."""
        log, flat_rows = self.log, rows.ravel()
        assert log.reward is not None
        features = self.compute_action_features(log.action[flat_rows])
        errors = _compute_errors(
            self.model, log.obs[flat_rows], features, log.reward[flat_rows], log.next_obs[flat_rows]
        )
        state_errors, reward_errors = (
            np.asarray(array).reshape(self.model.member_count, *rows.shape, -1).swapaxes(0, 1)
            for array in errors
        )
        # A log may lack the observation after a termination.
        return Residuals(state_errors * ~log.terminated[rows][:, None, :, None], reward_errors[..., 0])

    def simulate_open_loop(self, windows: Windows, actions: NDArray[Any]) -> SimulatedTrajectories:
        """Apply `actions` [time, window, ...]. Only the exogenous observations follow the log."""
        residuals = self.compute_residuals(windows.get_row_indices())
        exogenous_residuals = Residuals(residuals.state * ~self.endogenous_mask, 0 * residuals.reward)
        return self._simulate_windows(
            windows, lambda step_index, obs: actions[step_index], exogenous_residuals
        )

    def simulate_closed_loop(self, controller: Controller, windows: Windows) -> SimulatedTrajectories:
        """Hand over to `controller` at the start of each window, with a reset state."""
        runner = self.create_runner(controller)
        residuals = self.compute_residuals(windows.get_row_indices())
        previous_actions = self.get_previous_actions(windows)
        all_members, all_windows = range(self.model.member_count), np.arange(len(previous_actions))

        def simulate_subset(members: slice, subset: slice) -> SimulatedTrajectories:
            window_count = len(all_windows[subset])
            runner.reset_state(np.concatenate([previous_actions[subset]] * len(all_members[members])))
            held_actions: NDArray[Any] = np.empty(0)

            def select_actions(step_index: int, obs: FloatArray) -> NDArray[Any]:
                nonlocal held_actions
                if step_index % self.log.steps_per_period == 0:
                    actions = runner.select_actions(obs[members].reshape(-1, obs.shape[-1]))
                    held_actions = actions.reshape(-1, window_count, *self.log.action_space.shape)
                return held_actions

            trajectories = self._simulate_windows(
                windows.select_windows(all_windows[subset]),
                select_actions,
                Residuals(*(array[:, :, subset] for array in residuals)),
            )
            return SimulatedTrajectories(*(array[:, members] for array in trajectories))

        def simulate_member(member: int) -> SimulatedTrajectories:
            members = slice(member, member + 1)
            per_window = [simulate_subset(members, slice(index, index + 1)) for index in all_windows]
            return _concatenate_trajectories(per_window, axis=2)

        if runner.supports_batches:
            return simulate_subset(slice(None), slice(None))
        return _concatenate_trajectories(list(map(simulate_member, all_members)), axis=1)

    def compute_returns(self, trajectories: SimulatedTrajectories) -> FloatArray:
        """Return the expected undiscounted returns [member, window]."""
        remaining_steps = np.arange(len(trajectories.reward), dtype=np.float32)[::-1, None, None]
        rewards = trajectories.reward + trajectories.failure * remaining_steps * self.failure_reward
        return (trajectories.compute_reach_probability() * rewards).sum(0)

    def compute_logged_returns(self, windows: Windows) -> FloatArray:
        """Return the logged return of each window, with failures charged as in `compute_returns`."""
        assert self.log.reward is not None
        has_failed = self.log.failed[windows.start_indices + windows.lengths - 1]
        returns = (self.log.reward[windows.get_row_indices()] * windows.get_valid_mask()).sum(0)
        return returns + has_failed * (windows.horizon - windows.lengths) * self.failure_reward

    def _simulate_windows(
        self, windows: Windows, select_actions: Callable[[int, FloatArray], Any], residuals: Residuals
    ) -> SimulatedTrajectories:
        obs = np.stack([self.log.obs[windows.start_indices]] * self.model.member_count)
        action_shape = (*obs.shape[:2], *self.log.action_space.shape)
        observations, steps = [self.drop_history(obs)], []
        for step_index in range(windows.horizon):
            action = np.broadcast_to(select_actions(step_index, observations[-1]), action_shape)
            prediction = _predict_step(
                self.model,
                obs,
                self.compute_action_features(action),
                residuals.state[step_index],
                self.statistics.min_reward,
            )
            obs, reward, survival, failure = map(np.asarray, prediction)
            observations.append(self.drop_history(obs))
            steps.append((action, reward + residuals.reward[step_index], survival, failure))
        return SimulatedTrajectories(np.stack(observations), *map(np.stack, zip(*steps, strict=True)))


def _concatenate_trajectories(parts: list[SimulatedTrajectories], axis: int) -> SimulatedTrajectories:
    return SimulatedTrajectories(*(np.concatenate(arrays, axis) for arrays in zip(*parts, strict=True)))


@jax.jit
def _compute_errors(
    model: EvaluationModel, obs: Array, action: Array, reward: Array, next_obs: Array
) -> tuple[Array, Array]:
    state, action, next_state = (
        jnp.stack([array] * model.member_count)
        for array in (model.encode_observation(obs), action, model.encode_observation(next_obs))
    )
    state_error = model.drop_history(next_state - state) - model.predict_change(state, action)
    return state_error, reward - model.predict_outcome(state, action, next_state).reward


@jax.jit
def _predict_step(
    model: EvaluationModel, obs: Array, action: Array, disturbance: Array, min_reward: Array
) -> tuple[Array, ...]:
    step = model.predict_step(model.encode_observation(obs), action, disturbance)
    reward = jnp.where(jnp.isfinite(step.reward), step.reward, min_reward)
    return model.decode_observation(step.next_state), reward, step.survival, step.failure
