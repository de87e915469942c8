"""Adds nonlinear terms to a linear model one group at a time, keeping those that held-out data prefer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from headstart.core.errors import InputError
from headstart.dynamics.identification.historian import reconstruct_inputs
from headstart.dynamics.identification.identify import select_usable_recordings
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.nonlinear_model import (
    NonlinearPlantModel,
    compute_resting_stages,
    estimate_initial_stages,
)
from headstart.dynamics.identification.nonlinear_start import convert_linear_model
from headstart.dynamics.identification.nonlinear_training import (
    TrainingState,
    Windows,
    cut_windows,
    measure_error,
    simulate_windows,
    train_parameters,
)
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray

ITERATION_COUNT = 20
SELECTION_WINDOW_COUNT = 8
STATE_ROW_COUNT = 20
# A group of terms must multiply the validation error by less than the first; the whole model, the second.
MAX_GROUP_ERROR_RATIO = 0.95
MAX_MODEL_ERROR_RATIO = 0.8
# Every term risks a worse extrapolation, so it must also gain this fraction of the outputs' deviation.
MIN_ERROR_DECREASE = 0.01
LIMIT_QUANTILES = (0.9, 0.97)
SATURATION_TOLERANCE = 0.005  # of the output's deviation
MIN_SATURATED_FRACTION = 0.015

type Proposer = Callable[[TrainingState, Windows], Iterator[TrainingState]]


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearFit:
    """A trained model, and its held-out simulation errors as fractions of the outputs' deviations.

    Attributes:
        terms: The groups of nonlinear terms that were kept.
        linear_validation_error: The error of linear chains that were trained in the same way.
    """

    model: NonlinearPlantModel
    terms: tuple[str, ...]
    validation_error: float
    linear_validation_error: float

    @property
    def is_preferred(self) -> bool:
        """Whether the held-out data clearly prefer it to a linear model."""
        return self.validation_error < MAX_MODEL_ERROR_RATIO * self.linear_validation_error


def fit_nonlinear_model(
    linear_model: LinearPlantModel, recordings: Sequence[Recording], seed: int = 0
) -> NonlinearFit:
    """Train a nonlinear model on simulation error, starting from `linear_model`.

    Args:
        linear_model: The fit to `recordings`. It needs at least one channel that is present.
        recordings: As for `identify_plant`.
        seed: Initializes the residual network.
    """
    recordings = [
        reconstruct_inputs(item) for item in select_usable_recordings(recordings, linear_model.period)
    ]
    if not any(channel.gain for row in linear_model.channels for channel in row):
        raise InputError("Expected a linear_model with a nonzero gain; got only absent channels.")
    with jax.enable_x64():
        start = convert_linear_model(linear_model, recordings, seed)
        return _select_terms(start, recordings)


def _measure_error_scales(state: TrainingState, windows: Windows) -> FloatArray:
    """Return each output's simulation error over the horizon from which a state is estimated."""
    errors, lag = simulate_windows(state, windows)[0], min(STATE_ROW_COUNT, windows.taps.shape[1] // 2)
    is_valid = windows.is_measured[:, lag:] & windows.is_measured[:, :-lag]
    squares = (errors[:, lag:] - errors[:, :-lag]) ** 2 * is_valid
    return np.asarray(np.sqrt(squares.sum(axis=(0, 1)) / np.maximum(is_valid.sum(axis=(0, 1)), 1)) + 1e-6)


def _select_terms(start: NonlinearPlantModel, recordings: Sequence[Recording]) -> NonlinearFit:
    windows = cut_windows(start, recordings, SELECTION_WINDOW_COUNT)
    state = _train_linear_terms(start, windows)
    linear_error = error = measure_error(state, windows, windows.is_validation)
    terms = []
    for name, propose_states in PROPOSERS.items():
        if error < 2 * MIN_ERROR_DECREASE:
            break
        trials = [
            train_parameters(item, windows, windows.is_training, ITERATION_COUNT)
            for item in propose_states(state, windows)
        ]
        errors = [measure_error(trial, windows, windows.is_validation) for trial in trials]
        if errors and min(errors) < min(MAX_GROUP_ERROR_RATIO * error, error - MIN_ERROR_DECREASE):
            state, error = trials[np.argmin(errors)], min(errors)
            terms.append(name)
    state = train_parameters(state, windows, windows.is_measured, 2 * ITERATION_COUNT)
    long_windows = cut_windows(start, recordings, window_count=1)
    if long_windows.taps.shape != windows.taps.shape:
        # A slow drift is invisible in short windows, and dominates a long simulation. These start
        # from estimated stages, as `simulate_outputs` does.
        stages = [
            estimate_initial_stages(
                state.parameters | {"error_scales": _measure_error_scales(state, windows)},
                outputs[:STATE_ROW_COUNT],
                taps[:STATE_ROW_COUNT],
            )
            for outputs, taps in zip(long_windows.outputs, long_windows.taps, strict=True)
        ]
        state, windows = replace(state, initial_stages=np.array(stages)), long_windows
        state = train_parameters(state, windows, windows.is_measured, ITERATION_COUNT, stage_deviation=1e-4)
    error_scales = _measure_error_scales(state, windows)
    return NonlinearFit(
        model=replace(start, parameters=state.parameters | {"error_scales": error_scales}),
        terms=tuple(terms),
        validation_error=error,
        linear_validation_error=linear_error,
    )


def _train_linear_terms(start: NonlinearPlantModel, windows: Windows) -> TrainingState:
    p = start.parameters
    stages = jax.vmap(partial(compute_resting_stages, p))(windows.outputs[:, 0], windows.taps[:, 0])
    is_integrating = p["readout"][:, 2] * (1 - p["feedback"])
    deviations = {
        "gains": 3 * abs(p["gains"]),
        "rate_logits": np.array(2.0),
        "delay_fraction": np.array(1.0),
        "leads": abs(p["leads"]),
        "integrator_rates": p["integrator_rates"] * p["feedback"],
        "input_bias": is_integrating,
        "output_bias": 3.0 * (p["output_map"] @ is_integrating == 0),
    }
    state = train_parameters(
        TrainingState(p, np.asarray(stages), deviations), windows, windows.is_training, ITERATION_COUNT
    )
    scales = _get_training_stages(state, windows).std(axis=0)
    return replace(state, parameters=state.parameters | {"stage_scales": np.maximum(scales, 1e-3)})


def _release_entries(state: TrainingState, **deviations: float | FloatArray) -> TrainingState:
    arrays = {name: np.asarray(value) for name, value in deviations.items()}
    return replace(state, prior_deviations={**state.prior_deviations, **arrays})


def _get_training_stages(state: TrainingState, windows: Windows) -> FloatArray:
    """Return the simulated stages, [row_count, channel_count, 3]."""
    return simulate_windows(state, windows)[1][windows.is_training.any(axis=-1)]


def _propose_friction(state: TrainingState, windows: Windows) -> Iterator[TrainingState]:
    if (has_velocity := state.parameters["readout"][:, 2]).any():
        yield _release_entries(state, friction=has_velocity, friction_asymmetry=has_velocity)


def _propose_curvature(state: TrainingState, windows: Windows) -> Iterator[TrainingState]:
    yield _release_entries(state, input_curvature=0.3, outflow_curvature=0.3, transfer_curvature=0.3)


def _propose_limits(name: str, state: TrainingState, windows: Windows) -> Iterator[TrainingState]:
    """Start each limit inside its stage's range, where it has a gradient.

    A limit at the edge of the data fits well and extrapolates badly. So the stage that an output reads
    gets one only if that output visibly rests at its extreme.
    """
    p, sign = state.parameters, 1 if name == "upper_limits" else -1
    outputs = np.where(windows.is_measured, sign * windows.outputs, np.nan)
    is_at_extreme = outputs > np.nanmax(outputs, axis=(0, 1)) - SATURATION_TOLERANCE
    is_saturating = is_at_extreme.mean(axis=(0, 1)) > MIN_SATURATED_FRACTION
    is_limited = np.stack([np.ones_like(p["gains"]), is_saturating @ p["output_map"] * p["readout"][:, 1]], 1)
    stages = sign * _get_training_stages(state, windows)[..., :2]
    for quantile in LIMIT_QUANTILES:
        limits = np.where(is_limited, sign * np.quantile(stages, quantile, axis=0), p[name])
        trial = _release_entries(replace(state, parameters=p | {name: limits}), **{name: 3.0 * is_limited})
        yield _release_entries(trial, overflow_fraction=3.0) if sign > 0 else trial


def _propose_network(state: TrainingState, windows: Windows) -> Iterator[TrainingState]:
    yield _release_entries(state, hidden_weights=0.5, hidden_biases=0.5, output_weights=0.1)


PROPOSERS: dict[str, Proposer] = {
    "friction": _propose_friction,
    "upper_limits": partial(_propose_limits, "upper_limits"),
    "curvature": _propose_curvature,
    "lower_limits": partial(_propose_limits, "lower_limits"),
    "network": _propose_network,
}
