"""Chooses the rows and the period at which a log is fitted, which bounds the time that the fit takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from headstart.dynamics.identification.decimation import (
    decimate_recording,
    restore_channel,
    select_excited_rows,
)
from headstart.dynamics.identification.initialization import fit_initial_model
from headstart.dynamics.identification.output_data import collect_output_data
from headstart.dynamics.identification.prediction_error import OutputFit, fit_noise_model
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.valve import ValveModel

MIN_SEGMENT_SAMPLE_COUNT = 5
MIN_SAMPLES_PER_INPUT = 20
MAX_FITTED_ROW_COUNT = 30_000
# Decimation leaves the longest recording at least this many rows.
MIN_DECIMATED_ROW_COUNT = 150
# Decimation leaves at least this many rows in the dead time plus the minor lags, or in the residence time.
ROWS_PER_DEAD_TIME = 4
ROWS_PER_RESIDENCE_TIME = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledLog:
    """The part of a log that is fitted.

    Attributes:
        recordings: The selected rows, at the log's `period`.
        decimated_recordings: The same recordings, as means of `factor` rows.
        fitted_fraction: The selected fraction of the usable rows.
    """

    recordings: Sequence[Recording]
    decimated_recordings: Sequence[Recording]
    period: float
    factor: int
    fitted_fraction: float

    @cached_property
    def initial_fits(self) -> list[OutputFit]:
        """A second-order fit of each output to `decimated_recordings`."""
        recordings = self.decimated_recordings
        inputs = list(zip(*(np.ascontiguousarray(item.inputs.T) for item in recordings), strict=True))
        return [
            fit_initial_model(collect_output_data(recordings, index), inputs, self.factor * self.period)
            for index in range(recordings[0].outputs.shape[1])
        ]

    def restore_fits(self, fits: Sequence[OutputFit], valves: Sequence[ValveModel]) -> Sequence[OutputFit]:
        """Return `fits` of `decimated_recordings` at the log's period, with refitted noise models."""
        if self.factor == 1:
            return fits
        inputs = list(zip(*(np.ascontiguousarray(item.inputs.T) for item in self.recordings), strict=True))
        for index, valve in enumerate(valves):
            inputs[index] = tuple(map(valve.simulate_flows, inputs[index]))
        return [
            fit_noise_model(
                OutputFit(
                    data=collect_output_data(self.recordings, index),
                    inputs=inputs,
                    channels=tuple(restore_channel(item, self.factor, self.period) for item in fit.channels),
                    noise_coefficients=np.zeros(0),
                    drift=fit.drift / self.factor,
                )
            )
            for index, fit in enumerate(fits)
        ]


def sample_log(recordings: Sequence[Recording], period: float) -> SampledLog:
    """Reduce `recordings` to `MAX_FITTED_ROW_COUNT` rows. A shorter log is left as it is.

    Rows are averaged as far as the plant's response allows. Then the least excited windows are dropped.
    """
    row_count = sum(item.row_count for item in recordings)
    factor = min(math.ceil(row_count / MAX_FITTED_ROW_COUNT), compute_max_factor(recordings))
    sampled = create_sampled_log(recordings, period, factor)
    while sampled.factor > 1 and (factor := _compute_resolving_factor(sampled)) < sampled.factor:
        sampled = create_sampled_log(recordings, period, min(factor, sampled.factor // 2))
    return sampled


def compute_max_factor(recordings: Sequence[Recording]) -> int:
    """Return the largest decimation factor that leaves enough rows to fit."""
    min_row_count = max(MIN_DECIMATED_ROW_COUNT, 2 * count_required_samples(recordings[0]))
    return max(max(item.row_count for item in recordings) // min_row_count, 1)


def create_sampled_log(recordings: Sequence[Recording], period: float, factor: int) -> SampledLog:
    """Return the most excited rows of `recordings` that can be fitted at a decimation `factor`.

    If too few of those rows were measured, return all of `recordings` undecimated.
    """
    selected, decimated = [], []
    for recording in select_excited_rows(recordings, factor * MAX_FITTED_ROW_COUNT):
        if count_samples(means := decimate_recording(recording, factor)) >= MIN_SEGMENT_SAMPLE_COUNT:
            selected.append(recording)
            decimated.append(means)
    if sum(map(count_samples, decimated)) < count_required_samples(recordings[0]):
        selected, decimated, factor = list(recordings), list(recordings), 1
    return SampledLog(
        recordings=selected,
        decimated_recordings=decimated,
        period=period,
        factor=factor,
        fitted_fraction=sum(item.row_count for item in selected) / sum(item.row_count for item in recordings),
    )


def count_samples(recording: Recording) -> int:
    """Return the number of measured rows of the output that has the fewest."""
    return int(recording.is_output_measured.sum(axis=0).min())


def count_required_samples(recording: Recording) -> int:
    """Return the number of measured rows that a fit with the inputs of `recording` needs."""
    return MIN_SAMPLES_PER_INPUT * (recording.actions.shape[1] + recording.disturbances.shape[1] + 1)


def _compute_resolving_factor(sampled: SampledLog) -> int:
    """Return the largest decimation factor that resolves each action's strongest channel."""
    periods = []
    for index in range(sampled.recordings[0].actions.shape[1]):
        fit = max(
            sampled.initial_fits, key=lambda fit: np.sum(fit.weight_increments(fit.responses[index]) ** 2)
        )
        channel = restore_channel(
            fit.channels[index], sampled.factor, sampled.period
        ).build_transfer_function()
        if channel.gain:
            major_lag = 0.0 if channel.is_integrating else max(channel.time_constants, default=0.0)
            fast_time = channel.dead_time + sum(channel.time_constants) - major_lag
            fast_time += channel.oscillation_time_constant / (1 + 2 * channel.damping)
            periods.append(
                max(fast_time / ROWS_PER_DEAD_TIME, channel.residence_time / ROWS_PER_RESIDENCE_TIME)
            )
    return max(int(min(periods, default=0.0) / sampled.period), 1)
