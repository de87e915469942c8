"""Identifies the controller that made a recording, where it is a PID."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # imports its submodules lazily
from numpy.typing import ArrayLike

from headstart.core.errors import InputError
from headstart.dynamics.identification.alignment import advance_outputs, estimate_output_delay
from headstart.dynamics.identification.excitation import MIN_MEASURED_FRACTION, compute_changes
from headstart.dynamics.identification.historian import reconstruct_signal
from headstart.dynamics.identification.identify import select_usable_recordings
from headstart.dynamics.identification.optimizer import solve_regression
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.linear_filter import apply_filter
from headstart.dynamics.transfer_function import FloatArray

MIN_FIT = 0.8
MIN_SAMPLE_COUNT = 30
# An optional term stays if removing it raises the squared error by both fractions: of that error, and of
# the squared moves.
MIN_ERROR_INCREASE = 0.1
MIN_MOVE_FRACTION = 1e-7

LIMIT_TOLERANCE = 1e-6
MIN_ROWS_AT_LIMIT = 3
MAX_FILTER_STEPS = 300.0
# Rows of the table that `_tabulate_moves` returns.
_PROPORTIONAL, _BIAS = 1, 3


@dataclass(frozen=True, kw_only=True)
class IdentifiedPID:
    """u = kc·(b·r − y + (r − y)/(ti·s) + td·s/(1 + filter_time·s)·(c·r − y)) + feedforward_gains·d.

    Times are in seconds, and s is the backward difference (1 − z⁻¹)/period.

    Attributes:
        kc: Action units per output unit. It is positive for reverse action, negative for direct action.
        ti: Infinite without integral action.
        proportional_weight: b. It is 1 if the setpoint never moved.
        derivative_weight: c. It is 0 if the setpoint never moved.
        fit: The fraction of the action's squared moves that the law explains; 1 is exact.
    """

    action_index: int
    output_index: int
    kc: float
    ti: float
    td: float
    filter_time: float
    proportional_weight: float
    derivative_weight: float
    feedforward_gains: tuple[float, ...]
    fit: float


def identify_controllers(
    recordings: Sequence[Recording], period: float, action_bounds: ArrayLike | None = None
) -> tuple[IdentifiedPID | None, ...]:
    """Return for each action the PID loop that drives it, or None if no single loop explains it.

    Args:
        recordings: As for `identify_plant`. An output without a logged setpoint gets a constant one.
        period: The time between rows, in seconds.
        action_bounds: Lower and upper limits, [2, action_count]; see `find_saturated_rows`.
    """
    recordings = select_usable_recordings(recordings, period)
    if output_delay := estimate_output_delay(recordings):
        recordings = select_usable_recordings(
            [advance_outputs(item, output_delay) for item in recordings], period
        )
    saturation_masks = find_saturated_rows(recordings, action_bounds)
    controllers = []
    for action_index in range(recordings[0].actions.shape[1]):
        loops = [
            _fit_loop(recordings, saturation_masks, action_index, output_index, period)
            for output_index in range(recordings[0].outputs.shape[1])
        ]
        usable = [loop for loop in loops if loop and loop.fit >= MIN_FIT]
        controllers.append(max(usable, key=lambda loop: loop.fit, default=None))
    return tuple(controllers)


def find_saturated_rows(recordings: Sequence[Recording], action_bounds: ArrayLike | None) -> list[BoolArray]:
    """Return for each recording where the controller held an action at a limit, [row_count, action_count].

    Without `action_bounds`, an action's extreme is a limit if several rows in automatic have that value.
    """
    actions = np.vstack([item.actions for item in recordings])
    if action_bounds is None:
        is_evidence = np.vstack([~item.is_manual & item.is_action_measured for item in recordings])
        extremes = np.array([actions.min(axis=0), actions.max(axis=0)])
        counts = ((actions == extremes[:, None]) & is_evidence).sum(axis=1)
        bounds = np.where(
            (counts >= MIN_ROWS_AT_LIMIT) & (extremes[0] < extremes[1]), extremes, [[-np.inf], [np.inf]]
        )
    else:
        bounds = np.asarray(action_bounds, dtype=float)
        if bounds.shape != (2, actions.shape[1]) or not (bounds[0] < bounds[1]).all():
            raise InputError(
                f"Expected action_bounds of shape (2, {actions.shape[1]}) with lower < upper; "
                f"got {bounds.tolist()}."
            )
    margins = LIMIT_TOLERANCE * np.ptp(actions, axis=0)
    return [
        ((item.actions <= bounds[0] + margins) | (item.actions >= bounds[1] - margins)) & ~item.is_manual
        for item in recordings
    ]


def _fit_loop(
    recordings: Sequence[Recording],
    saturation_masks: Sequence[BoolArray],
    action_index: int,
    output_index: int,
    period: float,
) -> IdentifiedPID | None:
    def build_table(filter_steps: float) -> FloatArray:
        pairs = zip(recordings, saturation_masks, strict=True)
        return np.hstack([_tabulate_moves(*pair, action_index, output_index, filter_steps) for pair in pairs])

    table = build_table(0.0)
    if table.shape[1] < MIN_SAMPLE_COUNT or not table[0].any():
        return None
    terms = list(range(1, len(table)))
    if any(np.isfinite(item.setpoints[0, output_index]) for item in recordings):
        terms.remove(_BIAS)

    def compute_error(log_steps: float) -> float:
        return _regress_terms(build_table(math.expm1(log_steps)), terms)[1]

    grid = np.linspace(0, math.log1p(MAX_FILTER_STEPS), 9)
    index = int(np.argmin([compute_error(value) for value in grid]))
    bracket = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    filter_steps = math.expm1(
        scipy.optimize.minimize_scalar(compute_error, bounds=bracket, options={"xatol": 1e-4}).x
    )
    table = build_table(filter_steps)
    energy = float(table[0] @ table[0])
    for term in [term for term in reversed(terms) if term not in (_PROPORTIONAL, _BIAS)]:
        reduced, error = [item for item in terms if item != term], _regress_terms(table, terms)[1]
        if _regress_terms(table, reduced)[1] - error < max(
            MIN_ERROR_INCREASE * error, MIN_MOVE_FRACTION * energy
        ):
            terms = reduced
    coefficients, error = _regress_terms(table, terms)
    kc, integral, _, derivative, proportional_change, derivative_gain, *feedforward = coefficients[
        1:
    ].tolist()
    if not kc or integral / kc < 0:
        return None
    return IdentifiedPID(
        action_index=action_index,
        output_index=output_index,
        kc=kc,
        ti=period * kc / integral if integral else math.inf,
        td=period * derivative / kc + 0.0,
        filter_time=period * filter_steps * bool(derivative),
        proportional_weight=1 + proportional_change / kc,
        derivative_weight=derivative_gain / derivative + 0.0 if derivative else 0.0,
        feedforward_gains=tuple(feedforward),
        fit=1 - error / energy,
    )


def _tabulate_moves(
    recording: Recording, is_saturated: BoolArray, action_index: int, output_index: int, filter_steps: float
) -> FloatArray:
    """Return the changes of the action and of each term, between measured rows of unsaturated control.

    The rows are: action, proportional, integral, bias, derivative, the setpoint's proportional and
    derivative terms, then the disturbances.
    """
    outputs = reconstruct_signal(
        recording.outputs[:, output_index], recording.is_output_measured[:, output_index]
    )
    setpoints = np.nan_to_num(recording.setpoints[:, output_index])
    pole = filter_steps / (filter_steps + 1)
    output_slopes, setpoint_slopes = (
        apply_filter([1 - pole], [1, -pole], compute_changes(item)) for item in (outputs, setpoints)
    )
    errors, rows = setpoints - outputs, np.arange(recording.row_count)
    signals = [recording.actions[:, action_index], errors, np.cumsum(errors), rows, -output_slopes, setpoints]
    table = np.vstack([*signals, setpoint_slopes, recording.disturbances.T])
    is_excluded = is_saturated[:, action_index] | recording.is_manual[:, action_index] | (rows == 0)
    is_measured = recording.is_action_measured[:, action_index]
    # Where the outputs are compressed, short spans would show mostly their reconstruction error.
    stride = 1 if recording.is_output_measured[:, output_index].mean() >= MIN_MEASURED_FRACTION else 3
    rows = np.flatnonzero(is_measured & ~is_excluded)[::stride]
    is_uninterrupted = np.diff(np.cumsum(is_excluded)[rows]) == 0
    return np.asarray(np.diff(table[:, rows])[:, is_uninterrupted])


def _regress_terms(table: FloatArray, terms: list[int]) -> tuple[FloatArray, float]:
    """Regress row 0 on rows `terms`. Return a coefficient for every row, and the squared error."""
    coefficients = np.zeros(len(table))
    coefficients[terms] = solve_regression(table[terms], table[0])
    return coefficients, float(np.sum((table[0] - coefficients @ table) ** 2))
