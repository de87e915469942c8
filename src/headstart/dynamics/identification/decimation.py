"""Reduces a long or oversampled log to the rows that a fit needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headstart.dynamics.identification.output_data import find_spikes
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.identification.structures import ABSENT, ChannelParameters
from headstart.dynamics.transfer_function import FloatArray

MIN_WINDOW_COUNT = 4


def select_excited_rows(recordings: Sequence[Recording], max_row_count: int) -> list[Recording]:
    """Return `recordings` if they fit in `max_row_count` rows, and otherwise the windows that do.

    Windows are ranked by the variance of their setpoints and actions, and returned in their logged order.
    """
    if sum(item.row_count for item in recordings) <= max_row_count:
        return list(recordings)
    windows = [
        window for item in recordings for window in split_recording(item, max_row_count // MIN_WINDOW_COUNT)
    ]
    variances = np.array(
        [np.hstack([np.nan_to_num(item.setpoints), item.actions]).var(axis=0) for item in windows]
    )
    # The variance of a constant signal is rounding error.
    variances[variances < 1e-20 * variances.max()] = 0
    order = np.argsort(-(variances / (variances.sum(axis=0) + 1e-300)).sum(axis=1), kind="stable")
    is_selected = np.cumsum([windows[index].row_count for index in order]) <= max_row_count
    return [windows[index] for index in np.sort(order[is_selected])]


def split_recording(recording: Recording, max_row_count: int) -> list[Recording]:
    """Return consecutive windows of nearly equal length, each of at most `max_row_count` rows."""
    window_count = -(-recording.row_count // max_row_count)
    edges = (np.arange(window_count + 1) * recording.row_count // max(window_count, 1)).tolist()
    return list(map(recording.select_rows, edges[:-1], edges[1:], strict=True))


def decimate_recording(recording: Recording, factor: int) -> Recording:
    """Return the means of blocks of `factor` rows. An incomplete last block is dropped.

    Outputs and actions are averaged over the same rows. Starting the action's block where the output's ends
    would make the action a function of the next output, and the fit would invert the controller.
    `restore_channel` adds the dead time that this alignment hides.
    """
    if factor == 1:
        return recording
    outputs, rows = recording.outputs.copy(), np.arange(recording.row_count)
    for column, is_measured in zip(outputs.T, recording.is_output_measured.T, strict=True):
        if len(valid_rows := rows[is_measured]) > 1:
            valid_rows = valid_rows[~find_spikes(column[valid_rows])]
            column[:] = np.interp(rows, valid_rows, column[valid_rows])

    def merge_mask(mask: BoolArray) -> BoolArray:
        return average_blocks(mask.astype(float), factor) > 0

    return Recording(
        outputs=average_blocks(outputs, factor),
        actions=average_blocks(recording.actions, factor),
        disturbances=average_blocks(recording.disturbances, factor),
        setpoints=average_blocks(recording.setpoints, factor),
        is_manual=merge_mask(recording.is_manual),
        is_output_measured=merge_mask(recording.is_output_measured),
        is_action_measured=merge_mask(recording.is_action_measured),
        is_disturbance_measured=merge_mask(recording.is_disturbance_measured),
    )


def average_blocks(values: FloatArray, factor: int) -> FloatArray:
    """Return the means of complete blocks of `factor` rows along the first axis."""
    block_count = len(values) // factor
    blocks = values[: block_count * factor].reshape(block_count, factor, *values.shape[1:])
    return np.asarray(blocks.mean(axis=1))


def compute_averaging_delay(factor: int, period: float) -> float:
    """Return the seconds from a block's first row to its center, for rows that are `period` apart."""
    return (factor - 1) * period / 2


def restore_channel(channel: ChannelParameters, factor: int, period: float) -> ChannelParameters:
    """Convert a channel that was fitted to means of `factor` rows to the log's own `period`."""
    if channel.structure == ABSENT:
        return replace(channel, period=period)
    delay = channel.structure.fixed_delay + compute_averaging_delay(factor, period) / channel.time_scale
    return replace(channel, structure=replace(channel.structure, fixed_delay=delay), period=period)
