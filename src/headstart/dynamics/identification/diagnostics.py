"""Faults of a loop that retuning may not cure: stiction, saturation, oscillation and time in manual."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from headstart.core.errors import InputError
from headstart.dynamics.identification.controller import find_saturated_rows
from headstart.dynamics.identification.identify import select_usable_recordings
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.step_test import compute_autocovariance
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray

CROSSING_COUNT = 6
MAX_PERIOD_VARIATION = 0.15
MIN_PEAK_CORRELATION = 0.2
# A deadband below this fraction of the action's deviation has no practical effect.
MIN_RELATIVE_DEADBAND = 0.03


@dataclass(frozen=True, kw_only=True)
class Oscillation:
    """A regular cycle in an output's control error.

    Attributes:
        period: In seconds.
        amplitude: That of a sinusoid with the cycle's power, in output units.
        decay_ratio: The autocorrelation's second peak over its first; near 1 for a limit cycle.
    """

    output_index: int
    period: float
    amplitude: float
    decay_ratio: float


@dataclass(frozen=True, kw_only=True)
class ActuatorDiagnostics:
    """One action. The fractions are of all rows; `deadband` and `slip_jump` are as in `ValveModel`."""

    action_index: int
    manual_fraction: float
    saturated_fraction: float
    has_stiction: bool
    deadband: float
    slip_jump: float


@dataclass(frozen=True)
class LoopDiagnostics:
    """An entry for every action, and one for each output that oscillates."""

    actuators: tuple[ActuatorDiagnostics, ...]
    oscillations: tuple[Oscillation, ...]


def diagnose_loops(
    recordings: Sequence[Recording],
    period: float,
    valves: Sequence[ValveModel],
    action_bounds: ArrayLike | None = None,
) -> LoopDiagnostics:
    """Return the diagnostics of `recordings`.

    Args:
        recordings: As for `identify_plant`.
        period: The time between rows, in seconds.
        valves: `IdentificationResult.valves`.
        action_bounds: Lower and upper limits, [2, action_count]; by default, inferred.
    """
    recordings = select_usable_recordings(recordings, period)
    actions = np.vstack([item.actions for item in recordings])
    if len(valves) != actions.shape[1]:
        raise InputError(f"Expected {actions.shape[1]} valves, one for each action; got {len(valves)}.")
    is_manual = np.vstack([item.is_manual for item in recordings])
    is_saturated = np.vstack(find_saturated_rows(recordings, action_bounds))
    actuators = tuple(
        ActuatorDiagnostics(
            action_index=index,
            manual_fraction=float(is_manual[:, index].mean()),
            saturated_fraction=float(is_saturated[:, index].mean()),
            has_stiction=bool(valve.deadband > MIN_RELATIVE_DEADBAND * actions[:, index].std()),
            deadband=valve.deadband,
            slip_jump=valve.slip_jump,
        )
        for index, valve in enumerate(valves)
    )
    longest = max(recordings, key=lambda item: item.row_count)
    errors = longest.outputs - np.nan_to_num(longest.setpoints)
    cycles = [detect_oscillation(column, period, index) for index, column in enumerate(errors.T)]
    return LoopDiagnostics(actuators, tuple(cycle for cycle in cycles if cycle))


def detect_oscillation(errors: FloatArray, period: float, output_index: int) -> Oscillation | None:
    """Return the cycle in `errors`, [row_count], if their autocorrelation crosses zero regularly."""
    covariances = compute_autocovariance(errors)[: len(errors) // 2]
    crossings = np.flatnonzero(np.diff(covariances > 0))[:CROSSING_COUNT]
    if len(crossings) < CROSSING_COUNT:
        return None
    times = crossings + covariances[crossings] / (covariances[crossings] - covariances[crossings + 1])
    cycles = times[2:] - times[:-2]
    first_peak, second_peak = (covariances[crossings[i] + 1 : crossings[i + 1] + 1].max() for i in (1, 3))
    is_regular = cycles.std() < MAX_PERIOD_VARIATION * cycles.mean()
    if not is_regular or first_peak < MIN_PEAK_CORRELATION * covariances[0]:
        return None
    return Oscillation(
        output_index=output_index,
        period=float(period * cycles.mean()),
        amplitude=float(np.sqrt(2 * first_peak)),
        decay_ratio=float(second_peak / first_peak),
    )
