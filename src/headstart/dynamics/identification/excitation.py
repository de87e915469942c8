"""Decides whether each action was excited from outside the feedback loop.

Under pure feedback the data fit the inverse of the controller as well as the plant, and a fit can look
precise while being wrong. So only the information that external signals carry counts here.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # imports its submodules lazily

from headstart.dynamics.identification.decimation import average_blocks, split_recording
from headstart.dynamics.identification.optimizer import orthonormalize_rows, remove_span, solve_regression
from headstart.dynamics.identification.output_data import Signal, estimate_resolution
from headstart.dynamics.identification.prediction_error import OutputFit
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.identification.whitening import compute_past_features
from headstart.dynamics.transfer_function import FloatArray

# Information is the inverse of the squared relative standard error of the response's size.
MIN_INFORMATION = 100.0
# Bounds on the fraction of an action's innovation that the outputs and disturbances leave unexplained.
MIN_DITHER_FRACTION = 0.1
MIN_OPEN_LOOP_FRACTION = 0.9
JUMP_THRESHOLD = 10.0
MAX_STEP_TEST_MOVE_FRACTION = 0.02
MIN_MEASURED_FRACTION = 0.9
MIN_ROUNDED_LEVEL_COUNT = 12
# The controller is fitted separately to groups of about this many rows, which bounds the memory.
MAX_REGRESSION_ROW_COUNT = 50_000


def measure_information(
    recordings: Sequence[Recording], fits: Sequence[OutputFit], decimation_factor: int = 1
) -> FloatArray:
    """Return the external information on each action, [action_count].

    `fits` are those of `recordings` after decimation. The sources are extracted before it, because averaged
    rows don't follow the control law exactly and the difference would pass for dither.

    Each action needs a source of its own: two actions that follow one setpoint cannot be separated.
    """
    action_count = recordings[0].actions.shape[1]
    sources = [extract_external_moves(recordings, index) for index in range(action_count)]
    sources += [
        [np.nan_to_num(item.setpoints[:, index]) for item in recordings] for index in range(len(fits))
    ]
    sources = [
        [average_blocks(values, decimation_factor) for values in source]
        for source in sources
        if any(map(np.ptp, source))
    ]
    table = np.zeros((action_count, len(sources)))
    for fit in fits:
        for action_index in range(action_count):
            table[action_index] += _measure_source_information(fit, action_index, sources)
    information = np.zeros(action_count)
    rows, columns = scipy.optimize.linear_sum_assignment(np.log1p(table), maximize=True)
    information[rows] = table[rows, columns]
    return information


def _measure_source_information(fit: OutputFit, action_index: int, sources: Sequence[Signal]) -> FloatArray:
    """Return how much of a channel's weighted response each source explains beyond the others."""
    if not (sources and fit.channels[action_index].get_value("gain")):
        return np.zeros(len(sources))
    blocks = []
    for source in sources:
        response = fit.simulate_input(action_index, source)
        blocks.append(fit.weight_increments(np.vstack([response, fit.data.compute_features(response)])))
    response = fit.weight_increments(fit.responses[action_index])
    drift = fit.jacobian_blocks[-1][-1:]

    def compute_unexplained(regressors: Sequence[FloatArray]) -> float:
        return float(np.sum(remove_span(response, orthonormalize_rows(np.vstack([drift, *regressors]))) ** 2))

    unexplained = compute_unexplained(blocks)
    chance_level = 5 * len(blocks[0]) * unexplained / len(response)
    gains = [compute_unexplained(blocks[:i] + blocks[i + 1 :]) - unexplained for i in range(len(blocks))]
    return np.maximum(np.array(gains) - chance_level, 0)


def extract_external_moves(recordings: Sequence[Recording], action_index: int) -> Signal:
    """Return the accumulated moves of an action that feedback and logged setpoints don't explain."""
    windows = [window for item in recordings for window in split_recording(item, MAX_REGRESSION_ROW_COUNT)]
    stops = np.cumsum([item.row_count for item in windows])
    group_indices = (stops - 1) * math.ceil(stops[-1] / MAX_REGRESSION_ROW_COUNT) // stops[-1]
    groups: dict[int, list[Recording]] = {}
    for window, group_index in zip(windows, group_indices.tolist(), strict=True):
        groups.setdefault(group_index, []).append(window)
    external = np.concatenate([_select_external_moves(group, action_index) for group in groups.values()])
    return np.split(np.cumsum(external), np.cumsum([item.row_count for item in recordings])[:-1])


def _select_external_moves(recordings: Sequence[Recording], action_index: int) -> FloatArray:
    actions = np.concatenate([item.actions[:, action_index] for item in recordings])
    moves = np.concatenate([compute_changes(item.actions[:, action_index]) for item in recordings])
    is_manual = np.concatenate([item.is_manual[:, action_index] for item in recordings])
    measured_fraction = min(
        np.concatenate([item.is_action_measured[:, action_index] for item in recordings]).mean(),
        np.concatenate([item.is_output_measured for item in recordings]).mean(),
    )
    has_setpoints = any(np.isfinite(item.setpoints).any() for item in recordings)
    if not has_setpoints and np.mean(moves != 0) < MAX_STEP_TEST_MOVE_FRACTION:
        external = moves
    elif measured_fraction < MIN_MEASURED_FRACTION:  # compression errors would pass for dither
        external = moves * is_manual
    else:
        is_limited = (actions == actions.min()) | (actions == actions.max())
        is_linear = ~(is_manual | is_limited | np.roll(is_limited, 1))
        external = np.where(is_manual, moves, _remove_feedback(recordings, action_index, is_linear))
    return external


def build_feedback_regressors(
    recordings: Sequence[Recording], action_index: int
) -> tuple[FloatArray, FloatArray]:
    """Return a linear controller's regressors for an action's moves: from other signals, and from its past.

    Both are [regressor_count, row_count]. The first starts with the changes of the outputs and the setpoints.
    """
    other_blocks, own_blocks = [], []
    for item in recordings:
        signals = np.hstack([item.outputs, np.nan_to_num(item.setpoints), item.disturbances]).T
        changes = [compute_changes(signal) for signal in signals]
        other_blocks.append(np.vstack([*changes, signals, *map(compute_past_features, changes)]))
        past_moves = compute_past_features(compute_changes(item.actions[:, action_index]))
        own_blocks.append(np.vstack([np.ones(item.row_count), past_moves]))
    return np.hstack(other_blocks), np.hstack(own_blocks)


def _remove_feedback(recordings: Sequence[Recording], action_index: int, is_linear: BoolArray) -> FloatArray:
    """Return the action's moves less a linear controller's, which is fitted on the rows `is_linear`."""
    moves = np.concatenate([compute_changes(item.actions[:, action_index]) for item in recordings])
    other, own = build_feedback_regressors(recordings, action_index)
    regressors = np.vstack([other, own])
    if np.count_nonzero(moves[is_linear]) < 2 * len(regressors):
        return moves if is_linear.mean() < 0.5 or not moves[is_linear].all() else 0 * moves
    coefficients = solve_regression(regressors[:, is_linear], moves[is_linear])
    residuals = (moves - coefficients @ regressors) * is_linear
    innovations = (moves - solve_regression(own[:, is_linear], moves[is_linear]) @ own) * is_linear

    # Rounding in the log also leaves residuals, but the plant never received those.
    outputs = np.vstack([item.outputs for item in recordings]).T
    actions = np.concatenate([item.actions[:, action_index] for item in recordings])
    steps = [gain * estimate_resolution(values) for gain, values in zip(coefficients, outputs, strict=False)]
    steps.append(estimate_resolution(actions) * (len(np.unique(actions)) >= MIN_ROUNDED_LEVEL_COUNT))
    rounding_energy = is_linear.sum() * np.sum(np.square(steps)) / 4
    fraction = (residuals @ residuals - rounding_energy) / (innovations @ innovations + 1e-150)
    if fraction > MIN_DITHER_FRACTION:
        return moves if fraction > MIN_OPEN_LOOP_FRACTION else residuals
    threshold = JUMP_THRESHOLD * np.sqrt(np.mean(residuals[is_linear] ** 2))
    return np.asarray(residuals * (abs(residuals) > threshold))  # steps of a setpoint that was not logged


def compute_changes(values: FloatArray) -> FloatArray:
    """Return the backward differences of `values`, with zero first."""
    return np.diff(values, prepend=values[:1], axis=0)
