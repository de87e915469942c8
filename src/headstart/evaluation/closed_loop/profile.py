"""Setpoint step responses and margins of one controller, over the plausible models."""

from collections.abc import Sequence

import numpy as np

from headstart.algorithms.pid.margins import compute_margins
from headstart.algorithms.pid.tuning import ActionLimits, PIDTuning
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.closed_loop.intervals import QUANTILES, summarize_samples
from headstart.evaluation.closed_loop.operating_points import select_operating_points
from headstart.evaluation.closed_loop.results import MarginEstimates, StepResponse
from headstart.evaluation.closed_loop.simulator import BatchedPolicy, ClosedLoopSimulator

SETTLING_BAND = 0.05
INITIAL_DURATION = 40.0  # in units of 1 / critical frequency
MIN_STEP_COUNT, MAX_STEP_COUNT = 50, 5000


def simulate_step_responses(
    policy: BatchedPolicy,
    models: Sequence[LinearPlantModel],
    recordings: Sequence[Recording],
    limits: ActionLimits,
    *,
    frequency: float,
    has_setpoint_inputs: bool = True,
    max_slew: FloatArray | None = None,
) -> tuple[StepResponse, ...]:
    """Step each setpoint by its typical logged change, from the middle of the logged range.

    Args:
        frequency: The lowest critical frequency, in rad/s.
        has_setpoint_inputs: If false, the policy's targets are fixed, and the output steps down instead.
        max_slew: See `ClosedLoopSimulator`.
    """
    point, period = select_operating_points(recordings, limits, [0.5]), models[0].period
    output_count = recordings[0].outputs.shape[1]
    held = np.flatnonzero(np.isfinite(point.observations[0, output_count : 2 * output_count]))
    sizes = np.array([_select_step_size(recordings, int(index)) for index in held])
    runs = np.arange(len(held))
    before = np.repeat(point.observations, len(held), axis=0)
    after, positions = before.copy(), np.repeat(point.actions, len(held), axis=0)
    if has_setpoint_inputs:
        after[runs, output_count + held] += sizes
    else:
        after[runs, held] -= sizes
    simulator = ClosedLoopSimulator(policy, models, limits, positions, max_slew=max_slew)

    def run_steps(observations: FloatArray, count: int) -> FloatArray:
        outputs, actions = simulator.run_steps(
            np.tile(observations, (count, 1, 1)), np.tile(positions, (count, 1, 1))
        )
        return np.concatenate([outputs - observations[:, :output_count], actions - positions], axis=-1)

    step_count = int(np.clip(INITIAL_DURATION / frequency / period, MIN_STEP_COUNT, MAX_STEP_COUNT))
    run_steps(before, step_count // 4)  # lets a policy fill its history
    signals = run_steps(after, step_count)
    while True:
        progress = np.nan_to_num(signals[:, :, runs, held] / sizes, nan=np.inf)  # [step, model, run]
        is_outside = abs(progress - 1) > SETTLING_BAND
        if not is_outside[len(signals) // 2 :].any() or 2 * len(signals) > MAX_STEP_COUNT:
            break
        signals = np.concatenate([signals, run_steps(after, len(signals))])
    step_counts = len(signals) - is_outside[::-1].argmax(axis=0)
    settling_times = np.where(step_counts > 0.8 * len(signals), np.inf, step_counts * period)
    quantiles = np.quantile(signals, QUANTILES, axis=1)
    return tuple(
        StepResponse(
            output_index=int(held[run]),
            step_size=float(sizes[run]),
            overshoot=summarize_samples(np.maximum(progress[..., run].max(axis=0) - 1, 0)),
            settling_time=summarize_samples(settling_times[:, run]),
            times=np.arange(len(signals)) * period,
            outputs=quantiles[:, :, run, :output_count],
            actions=quantiles[:, :, run, output_count:],
        )
        for run in runs
    )


def estimate_margins(tuning: PIDTuning, models: Sequence[LinearPlantModel]) -> tuple[MarginEstimates, ...]:
    """Return the margins of each loop of `tuning`, with their intervals over `models`."""
    loops = zip(*(margins.loops for margins in compute_margins(tuning, models)), strict=True)
    return tuple(
        MarginEstimates(
            output_index=output_index,
            max_sensitivity=summarize_samples([sample.max_sensitivity for sample in samples]),
            gain_margin=summarize_samples([sample.gain_margin for sample in samples]),
            phase_margin=summarize_samples([sample.phase_margin for sample in samples]),
            delay_margin=summarize_samples([sample.delay_margin for sample in samples]),
        )
        for output_index, samples in zip(tuning.output_indices, loops, strict=True)
    )


def _select_step_size(recordings: Sequence[Recording], output_index: int) -> float:
    """Return the typical setpoint change or, for a ramping or constant setpoint, the output's std."""
    setpoints = [recording.setpoints[:, output_index] for recording in recordings]
    changes = abs(np.concatenate([np.diff(column) for column in setpoints]))
    output_std = np.concatenate([recording.outputs[:, output_index] for recording in recordings]).std()
    steps = changes[changes > output_std / 4]
    return float(np.median(steps) if len(steps) else output_std or 1.0)
