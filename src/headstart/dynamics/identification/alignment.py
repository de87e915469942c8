"""Detects and corrects outputs that were logged later than the actions computed from them.

A logger that reads the sensor one scan late puts action t beside output t − 1. The action then predicts the
next row's sensor noise, and a prediction-error fit takes the inverse of the controller for the plant.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headstart.dynamics.identification.decimation import select_excited_rows
from headstart.dynamics.identification.excitation import (
    MIN_MEASURED_FRACTION,
    build_feedback_regressors,
    compute_changes,
)
from headstart.dynamics.identification.optimizer import solve_regression
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.transfer_function import FloatArray

MAX_OUTPUT_DELAY = 3  # in rows
MAX_TESTED_ROW_COUNT = 10_000
MIN_ROWS_PER_REGRESSOR = 10
# Later outputs must divide the scale of the controller regression's residuals by this.
MIN_RESIDUAL_RATIO = 2.0
# A controller whose residuals are below this fraction of its moves needs no later outputs.
MIN_RESIDUAL_FRACTION = 0.1
# The setpoint's coefficient must oppose the output's, with at least this fraction of its size.
MIN_SETPOINT_WEIGHT = 0.05
MIN_SETPOINT_EFFECT = 20.0  # in median absolute residuals, over all setpoint changes
# Two regressions fit equally well if their residual scales are within this ratio.
EQUAL_FIT_RATIO = 2.0
NEGLIGIBLE_RESIDUAL_FRACTION = 1e-3  # of the moves
MIN_INTEGRAL_EFFECT = 6.0  # in median absolute residuals, over all rows
OUTLIER_THRESHOLD = 4.0  # in median absolute residuals


def estimate_output_delay(recordings: Sequence[Recording]) -> int:
    """Return the number of rows by which the logged outputs trail the actions; 0 without clear evidence."""
    recordings = select_excited_rows(recordings, MAX_TESTED_ROW_COUNT)
    is_measured = np.vstack(
        [np.hstack([item.is_output_measured, item.is_action_measured]) for item in recordings]
    )
    if is_measured.mean(axis=0).min() < MIN_MEASURED_FRACTION:
        return 0
    return max(_estimate_loop_delay(recordings, index) for index in range(recordings[0].actions.shape[1]))


def advance_outputs(recording: Recording, row_count: int) -> Recording:
    """Return `recording` with its outputs moved `row_count` rows earlier. It loses as many rows."""
    return replace(
        recording.select_rows(0, max(recording.row_count - row_count, 0)),
        outputs=recording.outputs[row_count:],
        is_output_measured=recording.is_output_measured[row_count:],
    )


def _estimate_loop_delay(recordings: Sequence[Recording], action_index: int) -> int:
    """Return how many rows of later outputs the controller of one action appears to read.

    A fast plant's later outputs also explain its action. But only a controller acts on the setpoint less
    the output, so the two coefficients tell the cases apart. Where the setpoint is constant, the form of
    the law must do so.
    """
    moves = np.concatenate([compute_changes(item.actions[:, action_index]) for item in recordings])
    is_used = (moves != 0) & ~np.concatenate([item.is_manual[:, action_index] for item in recordings])
    past = np.vstack(build_feedback_regressors(recordings, action_index))[:, is_used]
    if past.shape[1] < MIN_ROWS_PER_REGRESSOR * len(past):
        return 0
    moves = moves[is_used]
    _, previous_scale = _solve_robust_regression(past, moves)
    if previous_scale < MIN_RESIDUAL_FRACTION * np.median(abs(moves)):
        return 0
    output_count = recordings[0].outputs.shape[1]
    regressors, output_delay = past, 0
    for delay in range(1, MAX_OUTPUT_DELAY + 1):
        later = np.vstack([_compute_later_changes(item, delay) for item in recordings])[is_used].T
        regressors = np.vstack([regressors, later])
        coefficients, scale = _solve_robust_regression(regressors, moves)
        # Rows: this row, then each later one. Columns: the outputs, then the setpoints.
        gains = np.r_[coefficients[: 2 * output_count], coefficients[len(past) :]].reshape(delay + 1, -1)
        index = np.argmax(abs(gains[-1] * later.std(axis=1))[:output_count])
        output_gain, setpoint_gain = gains[-1, index], gains[:, output_count + index].sum()
        setpoint_effect = abs(setpoint_gain) * np.linalg.norm(past[output_count + index])
        is_feedback = (
            -setpoint_gain * output_gain > MIN_SETPOINT_WEIGHT * output_gain**2
            and setpoint_effect > MIN_SETPOINT_EFFECT * scale
        )
        if MIN_RESIDUAL_RATIO * scale < previous_scale and (
            is_feedback or _has_pid_form(recordings, action_index, int(index), delay, is_used, scale)
        ):
            output_delay = delay
        previous_scale = scale
    return output_delay


def _has_pid_form(
    recordings: Sequence[Recording],
    action_index: int,
    output_index: int,
    delay: int,
    is_used: BoolArray,
    best_scale: float,
) -> bool:
    """Return whether a PID law on the later output explains the moves, in a way that no plant's inverse does.

    The inverse of a lag needs the output's previous change, and never its level. A P or PI law lacks the
    former, and a PID law needs the latter, with the sign of its proportional term.
    `best_scale` is the residual scale of the full regression.
    """
    blocks = []
    for item in recordings:
        moves = compute_changes(item.actions[:, action_index])
        change, previous_change = (
            _compute_later_changes(item, d)[:, output_index] for d in (delay, delay - 1)
        )
        level = np.pad(item.outputs[:, output_index], (0, delay), "edge")[delay:]
        blocks.append([moves, level, np.ones_like(level), change, previous_change, np.roll(moves, 1)])
    moves, *regressors = np.hstack(blocks)[:, is_used]
    regressors[0] -= regressors[0].mean()
    floor = NEGLIGIBLE_RESIDUAL_FRACTION * float(np.median(abs(moves)))
    max_scale = EQUAL_FIT_RATIO * max(best_scale, floor)
    if _solve_robust_regression(np.array(regressors[:3]), moves)[1] < max_scale:
        return True
    (level_gain, _, change_gain, *_), scale = _solve_robust_regression(np.array(regressors), moves)
    level, *others = regressors
    unique_level = level - solve_regression(np.array(others), level) @ np.array(others)
    integral_effect = level_gain * np.sign(change_gain) * np.linalg.norm(unique_level)
    return bool(scale < max_scale and integral_effect > MIN_INTEGRAL_EFFECT * max(scale, floor))


def _compute_later_changes(recording: Recording, delay: int) -> FloatArray:
    """Return the changes of the outputs and the setpoints `delay` rows later, padded with zeros."""
    changes = compute_changes(np.hstack([recording.outputs, np.nan_to_num(recording.setpoints)]))
    return np.pad(changes, ((0, delay), (0, 0)))[delay:]


def _solve_robust_regression(regressors: FloatArray, target: FloatArray) -> tuple[FloatArray, float]:
    """Return the coefficients and the median absolute residual, with little weight on saturated rows."""
    weights = np.ones(len(target))
    for _ in range(4):
        coefficients = solve_regression(weights * regressors, weights * target)
        residuals = abs(target - coefficients @ regressors)
        scale = float(np.median(residuals))
        threshold = OUTLIER_THRESHOLD * scale + 1e-150
        weights = threshold / np.hypot(threshold, residuals)
    return coefficients, scale
