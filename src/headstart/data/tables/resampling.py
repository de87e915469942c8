"""The rows that make up each transition, at the native rate or resampled to a control period."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.storage.file_errors import validate_unpacked_size

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Floats = NDArray[np.float64]

JITTER_TOLERANCE = 0.2  # fraction of the sampling period
ESTIMATED_BYTES_PER_TRANSITION = 100


class TransitionIndices(NamedTuple):
    """Row indices of each transition. All arrays have shape (transition_count,)."""

    obs_rows: Indices
    next_obs_rows: Indices  # equal to `obs_rows` where a terminal observation was not logged
    start_rows: Indices  # the rewards and flags in rows [start, stop) belong to the transition
    stop_rows: Indices
    is_episode_end: Mask
    time_spans: tuple[Floats, Floats] | None = None  # start and end times in seconds, if resampled


def index_native_transitions(is_start: Mask, has_successor: Mask, is_terminal: Mask) -> TransitionIndices:
    """Create one transition for each row in `is_start`."""
    rows = np.flatnonzero(is_start)
    next_rows = rows + has_successor[rows]
    return TransitionIndices(rows, next_rows, rows, rows + 1, is_terminal[rows] | ~is_start[next_rows])


def resample_transitions(
    indices: TransitionIndices, times: Floats, is_terminal: Mask, period: float, allow_jitter: bool = True
) -> TransitionIndices:
    """Resample each episode to whole periods of `period` seconds. A terminal partial period is kept.

    The observation of a period is the latest row at its start, so resampling is causal. With `allow_jitter`
    and only one or two rows per period, a slightly late row is used instead of the much older previous one.
    """
    episode_ends = np.flatnonzero(indices.is_episode_end)
    episode_starts = np.append(0, episode_ends[:-1] + 1)
    episodes = list(
        zip(
            indices.obs_rows[episode_starts],
            indices.obs_rows[episode_ends],
            indices.next_obs_rows[episode_ends],
            strict=True,
        )
    )
    total_seconds = sum(times[final_row] - times[first_row] for first_row, _, final_row in episodes)
    validate_unpacked_size(
        total_seconds / period * ESTIMATED_BYTES_PER_TRANSITION, "The log resampled to --period"
    )
    episode_arrays = []
    for first_row, last_action_row, final_row in episodes:
        tolerance = 1e-6 * period + 4 * np.spacing(times[final_row])  # for rounding in the timestamps
        elapsed = times[first_row : final_row + 1] - times[first_row]
        if allow_jitter and len(elapsed) > 1 and (interval := np.median(np.diff(elapsed))) > period / 2.5:
            tolerance += min(interval, period) * JITTER_TOLERANCE
        terminates = is_terminal[last_action_row]
        duration = elapsed[last_action_row - first_row] + period if terminates else elapsed[-1]
        edges = period * np.arange((duration + tolerance) // period + 1)
        obs_rows = first_row + np.searchsorted(elapsed, edges + tolerance, side="right") - 1
        boundary_rows = np.minimum(
            first_row + np.searchsorted(elapsed, edges - tolerance), last_action_row + 1
        )
        edges = np.maximum(edges, elapsed[obs_rows - first_row])
        if terminates:
            obs_rows[-1] = final_row
        is_end = np.arange(1, len(edges)) == len(edges) - 1
        edges = times[first_row] + np.minimum(edges, elapsed[-1])
        episode_arrays.append(
            (
                obs_rows[:-1],
                obs_rows[1:],
                boundary_rows[:-1],
                boundary_rows[1:],
                is_end,
                edges[:-1],
                edges[1:],
            )
        )
    rows, next_rows, start_rows, stop_rows, is_episode_end, start_times, end_times = map(
        np.concatenate, zip(*episode_arrays, strict=True)
    )
    return TransitionIndices(rows, next_rows, start_rows, stop_rows, is_episode_end, (start_times, end_times))


def sum_per_transition(values: NDArray[Any], indices: TransitionIndices) -> Floats:
    """Sum a column over the rows of each transition."""
    if indices.time_spans is None:
        return values[indices.obs_rows]
    boundaries = np.column_stack([indices.start_rows, indices.stop_rows]).ravel()
    sums = np.add.reduceat(np.append(values, 0), boundaries)[::2]
    return np.where(indices.stop_rows > indices.start_rows, sums, 0)


def average_per_transition(values: Floats, times: Floats | None, indices: TransitionIndices) -> Floats:
    """Average a column over the duration of each transition, with a zero-order hold between rows."""
    initial_values = values[indices.obs_rows]
    if indices.time_spans is None or times is None:
        return initial_values
    start_times, end_times = indices.time_spans
    # Each change within a transition is weighted by the time that remains after it.
    row_counts = indices.next_obs_rows - indices.obs_rows
    transitions = np.repeat(np.arange(len(row_counts)), row_counts)
    offsets = np.arange(row_counts.sum()) - np.repeat(row_counts.cumsum() - row_counts, row_counts)
    rows = indices.obs_rows[transitions] + 1 + offsets
    is_within = rows < indices.stop_rows[transitions]
    remaining_seconds = np.where(is_within, end_times[transitions] - times[rows], 0).clip(0)
    changes = np.nan_to_num(values[rows] - values[rows - 1])
    integrals = np.bincount(transitions, changes * remaining_seconds, len(row_counts))
    return initial_values + integrals / np.maximum(end_times - start_times, 1e-300)
