"""Closed-loop simulation of a case's true plant, and the score of a controller on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, signal

from tasks.process_plants.channels import Array, Channel
from tasks.process_plants.pid import ControllerFactory, OldTuning, Pid

LOG_SEED = 0
SCORE_SEEDS = (1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class Case:
    """A true plant, the conditions that it runs in, and the controller that made its log."""

    name: str
    seed: tuple[int, int]
    period: float
    row_count: int
    channels: list[list[Channel]]  # [output][actions, then measured disturbances]
    initial_outputs: Array
    initial_actions: Array
    bounds: Array  # [2, actions]
    stiction_band: float  # the stem moves when the action is further from it than this
    slip_jump: float  # and then stops (stiction_band - slip_jump) short of the action
    valve_curvature: float  # the valve's gain is exp(valve_curvature * (position - initial_actions))
    noise_deviation: Array  # [outputs]
    setpoint_amplitude: Array  # [outputs]; zero for a constant setpoint
    load_step_amplitude: float  # unlogged, added to the valve's flow
    load_drift_deviation: float
    output_drift_deviation: Array  # unlogged, [outputs]
    hold_steps: int  # mean number of rows between steps
    old_tuning: OldTuning
    old_controller: Pid

    @property
    def output_count(self) -> int:
        return len(self.channels)

    @property
    def disturbance_count(self) -> int:
        return len(self.channels[0]) - self.output_count

    @property
    def has_setpoint_steps(self) -> bool:
        return bool(self.setpoint_amplitude.all())


@dataclass(frozen=True)
class Scenario:
    """The exogenous signals, each [runs, rows, columns]."""

    setpoints: Array
    disturbances: Array
    loads: Array
    output_errors: Array  # drift and noise


@dataclass(frozen=True)
class Trajectory:
    """Logged signals, each [runs, rows, columns], or [rows, columns] after `select_run`."""

    outputs: Array
    setpoints: Array
    disturbances: Array
    actions: Array

    def select_run(self, index: int) -> Trajectory:
        return Trajectory(*(values[index] for values in vars(self).values()))


@dataclass(frozen=True)
class Score:
    absolute_error: Array  # [outputs], mean of |setpoint - measurement|
    action_travel: Array  # [actions], mean of |change| per row


def sample_scenario(case: Case, seeds: Sequence[int]) -> Scenario:
    def sample_run(seed: int) -> tuple[Array, ...]:
        rng, rows, count = np.random.default_rng([*case.seed, seed]), case.row_count, case.output_count

        def sample_steps(column_count: int, hold_steps: float) -> Array:
            steps = np.zeros((rows, column_count))
            for column in steps.T:
                starts = np.cumsum(rng.uniform(0.5, 1.5, rows // int(hold_steps / 2)) * hold_steps)
                levels = np.r_[0, rng.uniform(-1, 1, len(starts))]
                column[:] = levels[np.searchsorted(starts - hold_steps / 3, np.arange(rows))]
            return steps

        def sample_drift(column_count: int, time_constant: float) -> Array:
            pole = np.exp(-1 / time_constant)
            return signal.lfilter(
                [np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(rows, column_count)), 0
            )

        return (
            case.initial_outputs + case.setpoint_amplitude * sample_steps(count, case.hold_steps),
            sample_steps(case.disturbance_count, 0.7 * case.hold_steps)
            + 0.03 * sample_drift(case.disturbance_count, 5),
            case.load_step_amplitude * sample_steps(count, 1.2 * case.hold_steps)
            + case.load_drift_deviation * sample_drift(count, case.hold_steps),
            case.output_drift_deviation * sample_drift(count, case.hold_steps)
            + case.noise_deviation * rng.normal(size=(rows, count)),
        )

    return Scenario(*(np.array(values) for values in zip(*map(sample_run, seeds), strict=True)))


def simulate_case(
    case: Case, create_controller: ControllerFactory, seeds: Sequence[int] = (LOG_SEED,)
) -> Trajectory:
    """Run the true plant from rest, with one batch row for each scenario seed."""
    scenario, count, input_count = sample_scenario(case, seeds), case.output_count, len(case.channels[0])
    a, b0, b1, c, delays = zip(
        *(entry.discretize_dynamics(case.period) for row in case.channels for entry in row), strict=True
    )
    transition = linalg.block_diag(*a).T
    input_matrix = np.vstack([linalg.block_diag(*b0), linalg.block_diag(*b1)])
    output_matrix = linalg.block_diag(*c).reshape(count, input_count, -1).sum(1).T
    padding = max(delays) + 1
    rows, columns = padding - np.r_[delays, np.add(delays, 1)], np.tile(np.arange(input_count), 2 * count)
    inputs = np.zeros((len(seeds), padding + case.row_count, input_count))
    inputs[:, padding:] = np.concatenate([scenario.loads, scenario.disturbances], 2)
    observations = np.concatenate(
        [case.initial_outputs + scenario.output_errors, scenario.setpoints, scenario.disturbances], 2
    )
    actions, state = np.zeros_like(scenario.loads), np.zeros((len(seeds), len(transition)))
    position = np.tile(case.initial_actions, (len(seeds), 1))
    select_action = create_controller(position.copy())
    for step in range(case.row_count):
        observations[:, step, :count] += state @ output_matrix
        action = actions[:, step] = np.clip(select_action(observations[:, step].copy()), *case.bounds)
        if case.stiction_band:
            slipped = action - np.sign(action - position) * (case.stiction_band - case.slip_jump)
            action = np.where(abs(action - position) > case.stiction_band, slipped, position)
        position, flow = action, action - case.initial_actions
        if case.valve_curvature:
            flow = np.expm1(case.valve_curvature * flow) / case.valve_curvature
        inputs[:, padding + step, :count] += flow
        state = state @ transition + inputs[:, rows + step, columns] @ input_matrix
    return Trajectory(observations[..., :count], scenario.setpoints, scenario.disturbances, actions)


def score_controller(
    case: Case, create_controller: ControllerFactory, seeds: Sequence[int] = SCORE_SEEDS
) -> Score:
    """Score on the true plant. The default seeds give scenarios that the log does not contain."""
    run = simulate_case(case, create_controller, seeds)
    return Score(
        abs(run.setpoints - run.outputs).mean((0, 1)), abs(np.diff(run.actions, axis=1)).mean((0, 1))
    )
