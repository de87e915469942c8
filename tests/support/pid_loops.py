"""Small plants and closed-loop recordings for the tests of PID design and evaluation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headstart.algorithms.pid.controller import PIDController
from headstart.algorithms.pid.tuning import PIDLoop, PIDTuning, create_action_limits
from headstart.dynamics.identification.linear_model import LinearPlantModel, NoiseModel
from headstart.dynamics.identification.recording import Recording, create_recording
from headstart.dynamics.transfer_function import TransferFunction
from headstart.evaluation.closed_loop.simulator import ClosedLoopSimulator

NOISE_DEVIATION = 0.02


def create_lag(gain: float = 2.0, lag: float = 10.0, dead_time: float = 3.0) -> TransferFunction:
    return TransferFunction(gain=gain, time_constants=(lag,), dead_time=dead_time)


def create_model(*rows: Sequence[TransferFunction], disturbance_count: int = 0) -> LinearPlantModel:
    """Return a model with a period of 1 s. The last `disturbance_count` columns are disturbances."""
    action_count = len(rows[0]) - disturbance_count
    return LinearPlantModel(
        period=1.0,
        action_channels=tuple(tuple(row[:action_count]) for row in rows),
        disturbance_channels=tuple(tuple(row[action_count:]) for row in rows),
        noise_models=(NoiseModel(measurement_deviation=NOISE_DEVIATION),) * len(rows),
        output_offsets=(0.0,) * len(rows),
        action_offsets=(0.0,) * action_count,
        disturbance_offsets=(0.0,) * disturbance_count,
    )


def create_tuning(kc: float, ti: float = 10.0, count: int = 1, **options: float) -> PIDTuning:
    loops = tuple(PIDLoop(output_index=i, action_index=i, kc=kc, ti=ti, **options) for i in range(count))
    return PIDTuning(period=1.0, action_count=count, loops=loops)


def create_limits(model: LinearPlantModel):
    return create_action_limits(np.full(len(model.action_offsets), -50), 50)


def create_controller(model: LinearPlantModel, tuning: PIDTuning) -> PIDController:
    return PIDController(
        tuning, create_limits(model), len(model.output_offsets), len(model.disturbance_offsets)
    )


def record_closed_loop(model: LinearPlantModel, tuning: PIDTuning, row_count: int = 1200) -> Recording:
    """Return a log with setpoint steps, unlogged load steps and noise. They are the same for any tuning."""
    rng = np.random.default_rng(0)

    def sample_steps(column_count: int, hold_count: int) -> np.ndarray:
        levels = rng.uniform(-1, 1, (row_count // hold_count + 1, column_count))
        levels[0] = 0
        return np.repeat(levels, hold_count, axis=0)[:row_count]

    setpoints = sample_steps(len(model.output_offsets), 110)
    loads = 0.1 * sample_steps(tuning.action_count, 170)
    disturbances = sample_steps(len(model.disturbance_offsets), 70)
    outputs = model.simulate_deviations(np.hstack([loads, disturbances]))
    outputs[1:] += rng.normal(0, NOISE_DEVIATION, outputs[1:].shape)
    positions = np.zeros((row_count, 1, tuning.action_count))
    simulator = ClosedLoopSimulator(
        create_controller(model, tuning), [model], create_limits(model), positions[0], has_stiction=True
    )
    outputs, actions = simulator.run_steps(np.hstack([outputs, setpoints, disturbances])[:, None], positions)
    return create_recording(
        outputs=outputs[:, 0, 0], actions=actions[:, 0, 0], setpoints=setpoints, disturbances=disturbances
    )


def mark_manual(recording: Recording, start: int, stop: int | None) -> Recording:
    is_manual = recording.is_manual.copy()
    is_manual[start:stop] = True
    return replace(recording, is_manual=is_manual)


def compute_mean_error(recording: Recording) -> float:
    return float(abs(recording.setpoints - recording.outputs).mean(axis=0).sum())
