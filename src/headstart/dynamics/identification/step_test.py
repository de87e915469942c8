"""Proposes the smallest step test that would identify an action."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # imports its submodules lazily

from headstart.dynamics.identification.excitation import MIN_INFORMATION
from headstart.dynamics.identification.prediction_error import OutputFit
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import StepTest
from headstart.dynamics.transfer_function import FloatArray

STEP_COUNT = 4
MIN_STEP_ROW_COUNT = 30
TARGET_INFORMATION = 10 * MIN_INFORMATION
# From this information on, the fit gives the response's order of magnitude.
MIN_SIZING_INFORMATION = 20.0


def propose_step_test(
    recordings: Sequence[Recording], fits: Sequence[OutputFit], action_index: int, information: float
) -> StepTest:
    """Size a test from the model if `information` makes it usable, and otherwise from the signals."""
    recording = max(recordings, key=lambda item: item.row_count)
    actions, period = recording.actions[:, action_index], fits[0].channels[0].period
    # Feedback makes the action mirror the loads, so its spread is the size that a step must exceed.
    step_size = 3 * float(actions.std()) or 0.05 * abs(float(actions[0])) or 1.0
    row_count = 4 * max(map(estimate_correlation_rows, recording.outputs.T))
    row_count = max(min(row_count, recording.row_count // STEP_COUNT), MIN_STEP_ROW_COUNT)
    if information >= MIN_SIZING_INFORMATION:
        fit = max(fits, key=lambda fit: np.sum(fit.weight_increments(fit.responses[action_index]) ** 2))
        channel = fit.channels[action_index].build_transfer_function()
        row_count = max(math.ceil(min(4 * channel.residence_time / period, row_count)), MIN_STEP_ROW_COUNT)
        increments = np.diff(channel.simulate_response(np.ones(row_count + 1), period))
        errors = fit.data.whiten_increments(increments, fit.noise_coefficients)
        if unit_information := STEP_COUNT * float(errors @ errors / fit.variances.min()):
            step_size = math.sqrt(TARGET_INFORMATION / unit_information)
    return StepTest(
        action_index=action_index,
        step_size=step_size,
        step_duration=float(row_count * period),
        step_count=STEP_COUNT,
    )


def compute_autocovariance(values: FloatArray) -> FloatArray:
    """Return the biased autocovariance of `values` at lags 0 to len(values) − 1."""
    size = scipy.fft.next_fast_len(2 * len(values), real=True)
    return np.asarray(
        scipy.fft.irfft(abs(scipy.fft.rfft(values - values.mean(), size)) ** 2, size)[: len(values)]
        / len(values)
    )


def estimate_correlation_rows(values: FloatArray) -> int:
    """Return the lag at which the autocovariance falls to a tenth. Lag 0 holds the noise, and is skipped."""
    covariances = compute_autocovariance(values)[1:]
    return int(np.argmax(covariances <= 0.1 * covariances[0])) + 1
