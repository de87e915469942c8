"""How well a plant model simulates a log, in windows that are short enough to limit the drift from loads."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray
from headstart.reporting.line_charts import LineChart, Series, SeriesStyle, create_line_chart

WINDOW_DURATION = 20  # in residence times of the slowest action channel
MIN_WINDOW_ROW_COUNT = 200
MAX_WINDOW_COUNT = 16
INITIAL_FRACTION = 0.1  # of a window: these rows determine its initial state, and are not scored


class OutputSimulator(Protocol):
    """A linear or nonlinear plant model."""

    def simulate_outputs(
        self, actions: ArrayLike, initial_observations: ArrayLike, disturbances: ArrayLike | None = None
    ) -> FloatArray: ...


class OutputFit(NamedTuple):
    """A fit is 1 − RMSE / (the measured output's standard deviation within a window); NaN if that is 0."""

    name: str
    rmse: float  # over all windows, in output units
    fit: float  # over all windows
    plotted_fit: float


class ModelFit(NamedTuple):
    outputs: list[OutputFit]
    window_count: int
    window_duration: float
    initial_duration: float
    output_charts: list[LineChart]
    input_charts: list[LineChart]


def measure_model_fit(
    roles: SignalRoles,
    recordings: Sequence[Recording],
    model: LinearPlantModel,
    simulator: OutputSimulator,
    has_period: bool,
) -> ModelFit:
    """Score `simulator` in open loop, and plot one window. `model` gives the period and the time scale."""
    windows = _select_windows(recordings, model)
    initial_row_count = max(int(INITIAL_FRACTION * windows[0].row_count), 1)
    with np.errstate(all="ignore"):  # a model of an unidentifiable plant may diverge
        simulations = np.stack(
            [
                simulator.simulate_outputs(
                    recording.actions, recording.outputs[:initial_row_count], recording.disturbances
                )
                for recording in windows
            ]
        )
        measured = np.stack([recording.outputs for recording in windows])[:, initial_row_count:]
        is_scored = np.stack([recording.is_output_measured for recording in windows])[:, initial_row_count:]
        # Sums of squared errors, and of squared deviations from the mean: [window_count, output_count].
        errors = np.sum((measured - simulations[:, initial_row_count:]) ** 2, axis=1, where=is_scored)
        deviations = np.sum((measured - measured.mean(axis=1, keepdims=True)) ** 2, axis=1, where=is_scored)
        index = _select_representative_window(errors, deviations)
        fit_rows = zip(
            roles.output_names,
            np.sqrt(errors.sum(axis=0) / is_scored.sum(axis=(0, 1))).tolist(),
            _compute_fits(errors.sum(axis=0), deviations.sum(axis=0)).tolist(),
            _compute_fits(errors[index], deviations[index]).tolist(),
            strict=True,
        )
    window = windows[index]
    times = model.period * np.arange(window.row_count, dtype=float)
    outputs = zip(roles.output_names, window.outputs.T, simulations[index].T, strict=True)
    inputs = zip(roles.action_names + roles.disturbance_names, window.inputs.T, strict=True)
    return ModelFit(
        outputs=[OutputFit(*row) for row in fit_rows],
        window_count=len(windows),
        window_duration=window.row_count * model.period,
        initial_duration=initial_row_count * model.period,
        output_charts=[
            create_line_chart(
                name,
                [Series(SeriesStyle.MEASURED, times, logged), Series(SeriesStyle.NEW, times, simulated)],
                has_period,
                max_magnitude=abs(logged).max() + 3 * np.ptp(logged),
            )
            for name, logged, simulated in outputs
        ],
        input_charts=[
            create_line_chart(name, [Series(SeriesStyle.MEASURED, times, logged)], has_period)
            for name, logged in inputs
        ],
    )


def _select_windows(recordings: Sequence[Recording], model: LinearPlantModel) -> list[Recording]:
    """Return windows of one length, so that a nonlinear simulator compiles once, spread over the log."""
    residence_time = max(channel.residence_time for row in model.action_channels for channel in row)
    row_count = max(int(WINDOW_DURATION * residence_time / model.period), MIN_WINDOW_ROW_COUNT)
    # Recordings of nearly the same length as the longest one are all used.
    longest_count = max(recording.row_count for recording in recordings)
    row_count = min(
        row_count,
        *(recording.row_count for recording in recordings if recording.row_count > 0.8 * longest_count),
    )
    windows = [
        recording.select_rows(start, start + row_count)
        for recording in recordings
        for start in range(0, recording.row_count - row_count + 1, row_count)
    ]
    indices = np.linspace(0, len(windows) - 1, min(len(windows), MAX_WINDOW_COUNT)).astype(int)
    return [windows[index] for index in indices]


def _compute_fits(errors: FloatArray, deviations: FloatArray) -> FloatArray:
    return np.where(deviations > 0, 1 - np.sqrt(errors / deviations), np.nan)


def _select_representative_window(errors: FloatArray, deviations: FloatArray) -> int:
    """Return the window of median fit, among the half in which the outputs vary most."""
    scales = np.where(deviations.any(axis=0), deviations.sum(axis=0), np.inf)
    total_errors, total_deviations = (errors / scales).sum(axis=1), (deviations / scales).sum(axis=1)
    active = np.argsort(total_deviations)[len(deviations) // 2 :]
    ranked = active[np.argsort(total_errors[active] / total_deviations[active])]
    return int(ranked[len(ranked) // 2])
