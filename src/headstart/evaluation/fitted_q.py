"""Fitted Q evaluation (Le, Voloshin and Yue 2019) of the undiscounted return over a fixed horizon.

It uses no dynamics model, so its errors differ from a simulation's. The value with h remaining steps
is regressed on the reward plus the value, with h - 1 remaining, of the controller's next action. The
controller's state is part of the input.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.controller import Controller
from headstart.core.task_spec import ColumnStatistics
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.data.splits import Windows
from headstart.evaluation.model_fitting import FloatArray, PhaseFitter, sample_bootstrap_indices
from headstart.evaluation.simulator import PlantSimulator
from headstart.networks.layers import MLP, Scaler
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_target_network
from headstart.replay.samplers import SubsetSampler

MEMBER_COUNT, BATCH_SIZE = 4, 128
LEARNING_RATE, TARGET_UPDATE_RATE = 4e-3, 0.3
UPDATES_PER_HORIZON_STEP = 50  # needed to propagate values by one step
MIN_UPDATE_COUNT, MAX_UPDATE_COUNT = 1500, 5000
TIME_SCALE_COUNT = 6  # basis functions, with time constants from one step to beyond the horizon
# A moving average of the target network is frozen at this fraction of the updates, to test convergence.
SNAPSHOT_PROGRESS, SNAPSHOT_UPDATE_RATE = 0.7, 0.02


class FiniteHorizonQFunction(eqx.Module):
    """Q as a learned combination of geometric sums over the remaining steps, so it is 0 when none remain."""

    input_scaler: Scaler
    network: MLP
    reward_scaler: Scaler
    horizon: int = eqx.field(static=True)

    def __call__(self, inputs: Array, remaining_steps: Array) -> Array:
        time_scales = np.geomspace(0.5, 4 * self.horizon, TIME_SCALE_COUNT, dtype=np.float32)
        basis = -jnp.expm1(-remaining_steps[..., None] / time_scales) * np.sqrt(time_scales)
        mean_return = remaining_steps * self.reward_scaler.mean
        return (
            mean_return + (self.network(self.input_scaler(inputs)) * basis).sum(-1) * self.reward_scaler.std
        )


class FittedQState(NamedTuple):
    q_function: TrainState[FiniteHorizonQFunction]
    target: FiniteHorizonQFunction
    snapshot: FiniteHorizonQFunction
    reward_bounds: Any  # of one step, including the zero reward after a termination


class FittedQReturns(NamedTuple):
    """Estimated returns [member, held-out window]."""

    final: FloatArray
    snapshot: FloatArray  # from `SNAPSHOT_PROGRESS` of the fit


class QInputs(NamedTuple):
    """Observation, step within the control period, controller state and action, as [time, window, input]."""

    logged: FloatArray  # with the logged action
    proposed: FloatArray  # with the controller's action; it has one more step, for the last observation


def compute_td_loss(
    q_function: FiniteHorizonQFunction, state: FittedQState, batch: Transition, remaining_steps: Array
) -> tuple[Array, Metrics]:
    """`batch.obs` holds `QInputs.logged`, and `batch.next_obs` the next step's `QInputs.proposed`."""
    min_return, max_return = (reward * (remaining_steps - 1) for reward in state.reward_bounds)
    next_value = state.target(batch.next_obs, remaining_steps - 1).clip(min_return, max_return)
    target = batch.reward + (1 - batch.terminated) * next_value + batch.failed * min_return
    loss = jnp.mean(((q_function(batch.obs, remaining_steps) - target) / q_function.reward_scaler.std) ** 2)
    return loss, {"critic_loss": loss}


def update_q_function(
    state: FittedQState, batch: Transition, step: UpdateStep, key: Array
) -> tuple[FittedQState, Metrics]:
    horizon = state.target.horizon
    remaining_steps = jax.random.randint(key, batch.reward.shape, 1, horizon + 1).astype(jnp.float32)
    q_function, metrics = state.q_function.apply_gradient_step(
        lambda network: compute_td_loss(network, state, batch, remaining_steps), step
    )
    target = update_target_network(state.target, q_function.network, TARGET_UPDATE_RATE)
    snapshot_rate = SNAPSHOT_UPDATE_RATE * (step.progress < SNAPSHOT_PROGRESS)
    snapshot = update_target_network(state.snapshot, target, snapshot_rate)
    return FittedQState(q_function, target, snapshot, state.reward_bounds), metrics


def estimate_fitted_q_returns(
    simulator: PlantSimulator,
    controller: Controller,
    training_windows: Windows,
    held_out_windows: Windows,
    rng: np.random.Generator,
    fit_phase: PhaseFitter,
) -> FittedQReturns:
    """Fit on `training_windows` of the simulator's log, and evaluate at the start of `held_out_windows`."""
    log, is_valid, horizon = simulator.log, training_windows.get_valid_mask(), training_windows.horizon
    assert log.reward is not None
    inputs = _collect_inputs(simulator, controller, training_windows)
    rows, statistics = training_windows.get_row_indices()[is_valid], log.build_task_spec().statistics
    transitions = Transition(
        obs=inputs.logged[is_valid],
        action=None,
        reward=log.reward[rows],
        next_obs=inputs.proposed[1:][is_valid],
        terminated=log.terminated[rows].astype(np.float32),
        failed=log.failed[rows].astype(np.float32),
    )
    block_indices = np.broadcast_to(training_windows.block_indices, is_valid.shape)[is_valid]
    sampler = SubsetSampler(transitions, sample_bootstrap_indices(block_indices, MEMBER_COUNT, rng))

    layer_sizes = [inputs.logged.shape[-1], 64, 64, TIME_SCALE_COUNT]
    q_function = FiniteHorizonQFunction(
        Scaler.from_statistics(
            ColumnStatistics.from_rows(np.vstack([transitions.obs, transitions.next_obs]))
        ),
        MLP(layer_sizes, "silu", rng, output_gain=0.1, member_count=MEMBER_COUNT, layer_norm=True),
        Scaler(np.asarray(transitions.reward.mean()), np.asarray(statistics.reward_scale, np.float32)),
        horizon,
    )
    train_state = OptimizerConfig().create_train_state(q_function, LEARNING_RATE)
    state = FittedQState(train_state, q_function, q_function, statistics.compute_return_bounds(discount=0))
    update_count = int(np.clip(UPDATES_PER_HORIZON_STEP * horizon, MIN_UPDATE_COUNT, MAX_UPDATE_COUNT))
    phase = TrainingPhase("judge's values", update_count, (MEMBER_COUNT, BATCH_SIZE), update_q_function)
    state = fit_phase(phase, state, sampler)

    initial_inputs = _collect_inputs(simulator, controller, held_out_windows._replace(horizon=1)).proposed[:1]
    return FittedQReturns(
        final=np.asarray(_predict_returns(state.target, initial_inputs)),
        snapshot=np.asarray(_predict_returns(state.snapshot, initial_inputs)),
    )


@jax.jit
def _predict_returns(q_function: FiniteHorizonQFunction, inputs: Array) -> Array:
    return q_function(inputs, jnp.float32(q_function.horizon))


def _collect_inputs(simulator: PlantSimulator, controller: Controller, windows: Windows) -> QInputs:
    """Run `controller` in shadow mode: on the logged observations, with the logged actions applied."""
    window_count = len(windows.start_indices)
    if not controller.supports_batches and window_count > 1:
        per_window = [
            _collect_inputs(simulator, controller, windows.select_windows(np.array([index])))
            for index in range(window_count)
        ]
        return QInputs(*(np.concatenate(arrays, 1) for arrays in zip(*per_window, strict=True)))
    log, rows, runner = simulator.log, windows.get_row_indices(), simulator.create_runner(controller)
    observations, logged_actions = np.concatenate([log.obs[rows[:1]], log.next_obs[rows]]), log.action[rows]

    def build_input(obs: FloatArray, period_offset: int, action: Any) -> FloatArray:
        offsets = np.full((window_count, 1), period_offset, np.float32)
        action_features = simulator.compute_action_features(action)
        return np.hstack([obs, offsets, runner.get_states(window_count), action_features])

    runner.reset_state(simulator.get_previous_actions(windows))
    logged_inputs, proposed_inputs = [], []
    for step_index, obs in enumerate(observations):
        if period_offset := step_index % log.steps_per_period:
            action = logged_actions[step_index - 1]
        else:
            action = runner.select_actions(np.ascontiguousarray(simulator.drop_history(obs)))
        proposed_inputs.append(build_input(obs, period_offset, action))
        if step_index < windows.horizon:
            runner.record_applied_actions(logged_actions[step_index])
            logged_inputs.append(build_input(obs, period_offset, logged_actions[step_index]))
    return QInputs(np.stack(logged_inputs), np.stack(proposed_inputs))
