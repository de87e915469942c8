"""One output's measured samples across all recordings, and the filters that act on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import scipy  # imports its submodules lazily
from numpy.typing import NDArray

from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.identification.whitening import (
    build_whitening_filter,
    compute_past_features,
    count_terms,
)
from headstart.dynamics.linear_filter import apply_filter
from headstart.dynamics.transfer_function import FloatArray, TransferFunction

type IndexArray = NDArray[np.intp]
# One input, as an array [row_count] for each recording.
type Signal = Sequence[FloatArray]

SPIKE_THRESHOLD = 10.0
MIN_QUANTIZED_LEVEL_COUNT = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputData:
    """A sample is the change between consecutive measured rows. Samples of all recordings are concatenated.

    Attributes:
        measured_rows: For each recording, the rows at which the output was measured.
        segments: For each recording, its slice of the samples.
        increments: The output's changes, [sample_count].
        gaps: The number of rows that each change spans.
        row_indices: Where each sample ends, counting through all recordings.
        min_scale: The smallest credible scale of a prediction error, in output units.
        term_count: The number of terms in the noise model.
    """

    measured_rows: tuple[IndexArray, ...]
    segments: tuple[slice, ...]
    increments: FloatArray
    gaps: FloatArray
    row_indices: IndexArray
    min_scale: float
    term_count: int

    def simulate_increments(self, channel: TransferFunction, signal: Signal, period: float) -> FloatArray:
        """Return a channel's contribution to `increments`.

        The input is taken to have been constant before each recording, and an integrator to be balanced
        at its mean. The error in that has the form of an unlogged load step, which the noise model covers.
        """
        responses = channel.simulate_responses([values - values[0] for values in signal], period)
        if channel.is_integrating:
            balance = sum(map(np.sum, signal)) / sum(map(len, signal))
            for response, values in zip(responses, signal, strict=True):
                response += channel.gain * period * (values[0] - balance) * np.arange(len(values))
        return self.sample_increments(responses)

    def sample_increments(self, signal: Signal) -> FloatArray:
        """Return the changes of `signal` between the measured rows."""
        pieces = [
            np.diff(values if len(rows) == len(values) else values[rows])
            for values, rows in zip(signal, self.measured_rows, strict=True)
        ]
        return np.concatenate(pieces)

    def whiten_increments(self, increments: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Return the noise model's prediction errors for `increments`, [..., sample_count]."""
        numerator, denominator = build_whitening_filter(coefficients)
        pieces = [apply_filter(numerator, denominator, increments[..., segment]) for segment in self.segments]
        return np.concatenate(pieces, axis=-1)

    def compute_features(self, increments: FloatArray) -> FloatArray:
        """Return the noise model's regressors, [term_count, sample_count]."""
        return np.hstack([compute_past_features(increments[part], self.term_count) for part in self.segments])


def collect_output_data(recordings: Sequence[Recording], output_index: int) -> OutputData:
    """Return one output's samples. Every recording must have two measured rows of it."""
    measured_rows, values = [], []
    for recording in recordings:
        rows = np.flatnonzero(recording.is_output_measured[:, output_index])
        rows = rows[~find_spikes(recording.outputs[rows, output_index])]
        measured_rows.append(rows)
        values.append(recording.outputs[rows, output_index])
    stops = np.cumsum([len(rows) - 1 for rows in measured_rows])
    first_rows = np.cumsum([0, *(recording.row_count for recording in recordings)])
    all_values = np.concatenate(values)
    return OutputData(
        measured_rows=tuple(measured_rows),
        segments=tuple(starmap(slice, pairwise([0, *stops]))),
        increments=np.concatenate([np.diff(piece) for piece in values]),
        gaps=np.concatenate([np.diff(rows) for rows in measured_rows]).astype(float),
        row_indices=np.concatenate(
            [rows[1:] + row for rows, row in zip(measured_rows, first_rows[:-1], strict=True)]
        ),
        min_scale=max(estimate_resolution(all_values) / 2, 1e-6 * float(all_values.std())) or 1.0,
        term_count=count_terms(max(map(len, measured_rows))),
    )


def find_spikes(values: FloatArray) -> BoolArray:
    """Mark excursions of one or two samples that are far larger than the signal's range and its changes."""
    excursions = abs(values - scipy.ndimage.median_filter(values, 5, mode="mirror"))
    spread = np.ptp(np.quantile(values, [0.01, 0.99], method="nearest"))
    threshold = max(SPIKE_THRESHOLD * np.quantile(abs(np.diff(values)), 0.95), spread)
    return np.asarray((excursions > threshold) & (threshold > 0))


def estimate_resolution(values: FloatArray) -> float:
    """Return the typical spacing of the distinct values if they recur, as quantised ones do; otherwise 0."""
    levels = np.unique(values)
    if not MIN_QUANTIZED_LEVEL_COUNT <= len(levels) <= len(values) / 4:
        return 0.0
    return float(np.median(np.diff(levels)))
