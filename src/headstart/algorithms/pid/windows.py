"""The stretches of a log on which controllers are compared."""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap

import numpy as np

from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray

MIN_WINDOW_ROW_COUNT = 10


def select_automatic_windows(
    recordings: Sequence[Recording], window_row_count: int, total_row_count: int
) -> list[Recording]:
    """Return windows in automatic mode: up to `window_row_count` rows each, and `total_row_count` in all.

    An action that is always in manual has no controller, and is ignored. If there are too many rows,
    the windows in which the error varies most are kept.
    """
    has_controller = np.any([~recording.is_manual.all(axis=0) for recording in recordings], axis=0)
    windows: list[Recording] = []
    for recording in recordings:
        is_automatic = ~recording.is_manual[:, has_controller].any(axis=1) & has_controller.any()
        for start, stop in np.flatnonzero(np.diff(np.r_[False, is_automatic, False])).reshape(-1, 2):
            if stop - start >= MIN_WINDOW_ROW_COUNT:
                edges = np.linspace(start, stop, math.ceil((stop - start) / window_row_count) + 1).astype(int)
                windows += starmap(recording.select_rows, pairwise(edges))
    row_counts = np.array([window.row_count for window in windows])
    if row_counts.sum() <= total_row_count:
        return windows
    error_stds = np.nan_to_num([(window.setpoints - window.outputs).std(axis=0) for window in windows])
    order = np.argsort(-(error_stds / (error_stds.mean(axis=0) + 1e-300)).sum(axis=1) * row_counts)
    count = max(np.searchsorted(row_counts[order].cumsum(), total_row_count, side="right"), 1)
    return [windows[index] for index in sorted(order[:count])]


def simulate_valves(actions: FloatArray, valves: Sequence[ValveModel]) -> FloatArray:
    """Return the actuators' real positions for `actions`, both [row_count, action_count]."""
    if not valves:
        return actions
    return np.column_stack(
        [valve.simulate_positions(column) for valve, column in zip(valves, actions.T, strict=True)]
    )
