"""Detecting a confounder: a disturbance that the logged controller reacted to and that the log omits.

A model then attributes the disturbance's effect to the actions. It may predict the log perfectly with
the wrong plant gain, even in sign. No test can rule this out, but most cases show one of four symptoms.
"""

import numpy as np
from numpy.typing import NDArray

from headstart.core.history import HistoryLengths
from headstart.core.names import format_names
from headstart.core.spaces import get_observation_names
from headstart.data.history import add_history
from headstart.data.log import Log
from headstart.data.splits import Windows
from headstart.evaluation.checks import Check, CheckName, create_not_run_check
from headstart.evaluation.linear_loop import (
    MIN_RELATIVE_RESIDUAL,
    LeastSquaresModel,
    LinearLoop,
    compute_max_correlation,
)
from headstart.evaluation.simulator import PlantSimulator

LOOK_BACK_STEPS = 8  # of history, which an action is regressed on
LOOK_AHEAD_STEPS = 10  # of model errors, which that regression's residual is correlated with
MAX_CORRELATION = 0.15
MIN_STEP_RESPONSE_RETENTION = 0.6
MIN_CORRELATION_SAMPLES = 64  # with fewer, even a correlation of 0.5 is not significant
NEXT_STEP = "Log what it or its operator reacted to, as --exogenous, or log steps timed at random."
JACKKNIFE_FOLDS, JACKKNIFE_STANDARD_ERRORS = 8, 2.0


def check_confounding(log: Log, simulator: PlantSimulator, windows: Windows) -> Check | None:
    """Test the training `windows` of `log`, which has no history yet.

    Returns None for one-step episodes without a symptom, where no later errors exist to test.
    """
    steps = log.select_rows(np.unique(windows.get_row_indices()))
    look_back = min(LOOK_BACK_STEPS, int(np.median(steps.compute_segment_offsets())) + 1)
    lengths = HistoryLengths(*(max(length, look_back) for length in _get_history_lengths(simulator)))
    history_log = add_history(steps, lengths)
    correlation = _correlate_residuals(history_log, simulator, windows, LOOK_BACK_STEPS, LOOK_AHEAD_STEPS)
    if correlation is None and windows.horizon > 1:  # short windows are tested over shorter spans
        span = min(int(np.median(windows.lengths)) // 3, LOOK_BACK_STEPS)
        correlation = _correlate_residuals(history_log, simulator, windows, span, max(span, 1))

    if symptom := _find_symptom(history_log, simulator, correlation or 0):
        return _create_failed_check(symptom)
    if windows.horizon == 1:
        return None
    if correlation is None:
        return create_not_run_check(
            CheckName.CONFOUNDING,
            "The log has too few consecutive steps to test for unlogged disturbances.",
            "Log more runs, of 50 or more consecutive steps each.",
        )
    finding = "The unexplained part of the actions is uncorrelated with the models' errors."
    return Check(CheckName.CONFOUNDING, True, finding, NEXT_STEP)


def check_loop_confounding(log: Log, lengths: HistoryLengths) -> Check:
    """Test a regulation `log`, which needs the history `lengths`, for the symptoms that need no networks."""
    look_back = min(LOOK_BACK_STEPS, int(np.median(log.compute_segment_offsets())) + 1)
    history_log = add_history(log, HistoryLengths(*(max(length, look_back) for length in lengths)))
    is_output = np.array([name not in log.exogenous for name in get_observation_names(log.observation_space)])
    if symptom := _find_loop_symptom(history_log, is_output, is_regulation=True):
        return _create_failed_check(symptom)
    return Check(CheckName.CONFOUNDING, True, "No sign shows that the controller used an unlogged signal.")


def _create_failed_check(symptom: str) -> Check:
    finding = f"{symptom}, a sign that the controller reacted to something unlogged."
    return Check(CheckName.CONFOUNDING, False, finding, NEXT_STEP)


def _get_history_lengths(simulator: PlantSimulator) -> tuple[int, int]:
    return simulator.log.history.lengths if simulator.log.history else (0, 0)


def _find_symptom(history_log: Log, simulator: PlantSimulator, correlation: float) -> str | None:
    """Return a description of the first symptom that is present."""
    actions = format_names(list(history_log.action_space.names))
    if correlation > MAX_CORRELATION:
        return f"The unexplained part of {actions} tracks the models' errors (correlation {correlation:.2f})"
    is_regulation = bool(history_log.build_task_spec().hold_targets)
    if not is_regulation and not any(_get_history_lengths(simulator)):
        return None
    return _find_loop_symptom(history_log, simulator.monitored_mask, is_regulation)


def _find_loop_symptom(
    history_log: Log, monitored_mask: NDArray[np.bool_], is_regulation: bool
) -> str | None:
    actions, loop = (
        format_names(list(history_log.action_space.names)),
        LinearLoop(history_log, monitored_mask),
    )
    if loop.compute_setpoint_correlation() > MAX_CORRELATION:
        return f"The plant responds to {actions} differently after a new setpoint than at other times"
    if loop.compute_step_response_retention() < MIN_STEP_RESPONSE_RETENTION:
        return f"The response to a step in {actions} seems to decay"
    if is_regulation and _bound_amplification(history_log, monitored_mask) > 1:
        return "The logged controller seems to push the plant away from its target"
    return None


def _correlate_residuals(
    history_log: Log, simulator: PlantSimulator, windows: Windows, look_back: int, look_ahead: int
) -> float | None:
    """Return the correlation of the actions' unexplained part with the sum of the next model errors.

    Returns None if too few steps have `look_back` steps before them and `look_ahead` after them.
    """
    rows, is_valid, monitored = windows.get_row_indices(), windows.get_valid_mask(), simulator.monitored_mask
    history_rows = np.searchsorted(np.unique(rows), rows)
    has_history = is_valid & (history_log.compute_segment_offsets()[history_rows] >= look_back)
    is_usable = (has_history & np.roll(is_valid, -look_ahead, 0))[:-look_ahead]
    if is_usable.sum() < max(2 * history_log.obs.shape[1], MIN_CORRELATION_SAMPLES):
        return None
    errors = simulator.compute_residuals(rows).state.mean(1)[..., monitored]
    errors *= errors[is_valid].std(0) > MIN_RELATIVE_RESIDUAL * simulator.statistics.change_std[monitored]
    cumulative_errors = errors.cumsum(0)
    future_errors = (cumulative_errors[look_ahead:] - cumulative_errors[:-look_ahead])[is_usable]
    usable_rows = history_rows[:-look_ahead][is_usable]
    action_features = simulator.compute_action_features(history_log.action[usable_rows])
    action_residual = LeastSquaresModel(history_log.obs[usable_rows], action_features).residual
    return compute_max_correlation(action_residual, future_errors)


def _bound_amplification(history_log: Log, monitored_mask: NDArray[np.bool_]) -> float:
    """Return a jackknife lower bound on the disturbance amplification, since the controller fit is noisy."""
    fold_indices = np.arange(len(history_log)) * JACKKNIFE_FOLDS // len(history_log)
    amplifications = []
    for fold_index in range(JACKKNIFE_FOLDS):
        other_folds = history_log.select_rows(np.flatnonzero(fold_indices != fold_index))
        amplifications.append(LinearLoop(other_folds, monitored_mask).compute_disturbance_amplification())
    margin = JACKKNIFE_STANDARD_ERRORS * np.sqrt(JACKKNIFE_FOLDS - 1) * np.std(amplifications)
    return float(np.mean(amplifications) - margin)
