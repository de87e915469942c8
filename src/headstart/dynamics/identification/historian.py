"""Reconstructs inputs that a historian compressed."""

from dataclasses import replace

import numpy as np

from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.transfer_function import FloatArray

MIN_STORED_CHANGE_COUNT = 20
# A deadband stores a slow signal whenever it has moved by the same amount, so those changes cluster.
MAX_DEADBAND_SPREAD = 1.4
MAX_CRAWL = 2.0  # in deadbands; a larger change is a step at the stored row


def reconstruct_inputs(recording: Recording) -> Recording:
    """Return `recording` with the held stretches of its actions and disturbances filled in."""

    def reconstruct_columns(signals: FloatArray, is_measured: BoolArray) -> FloatArray:
        columns = list(map(reconstruct_signal, signals.T, is_measured.T, strict=True))
        return np.transpose(columns) if columns else signals

    return replace(
        recording,
        actions=reconstruct_columns(recording.actions, recording.is_action_measured),
        disturbances=reconstruct_columns(recording.disturbances, recording.is_disturbance_measured),
    )


def reconstruct_signal(values: FloatArray, is_measured: BoolArray) -> FloatArray:
    """Return `values`, [row_count], with a better estimate where `is_measured` is false.

    Holding a value delays the signal, which a fit takes for less dead time. Interpolating smears steps.
    So a signal that was stored by deadband is interpolated except before a step, one that was stored by
    swinging door is interpolated everywhere, and one with few changes is left as it is.
    """
    rows = np.flatnonzero(is_measured)
    changes, gaps = abs(np.diff(values[rows])), np.diff(rows)
    slow_changes = changes[(gaps > 1) & (changes > 0)]
    if len(slow_changes) < MIN_STORED_CHANGE_COUNT:
        return values
    interpolated = np.interp(np.arange(len(values)), rows, values[rows])
    deadband, median = np.quantile(slow_changes, [0.2, 0.6])
    if median < MAX_DEADBAND_SPREAD * deadband:
        is_step = changes > MAX_CRAWL * deadband
    elif np.mean(gaps == 1) > 0:
        is_step = np.zeros(len(changes), dtype=bool)
    else:  # no corner was stored before any change: these are steps, stored on change
        return values
    for start, stop in zip(rows[:-1][is_step], rows[1:][is_step], strict=True):
        interpolated[start:stop] = values[start]
    return interpolated
