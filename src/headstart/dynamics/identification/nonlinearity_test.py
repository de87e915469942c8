"""A cheap test, without JAX, of whether a nonlinear model is worth training."""

import itertools
from collections.abc import Sequence

import numpy as np

from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.optimizer import orthonormalize_rows, remove_span, solve_regression
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.linear_filter import apply_filter
from headstart.dynamics.transfer_function import FloatArray

MIN_NONLINEARITY = 0.15
FOLD_COUNT = 4
BLOCK_COUNT = 12
LINEAR_STOP = 6
# A linear model whose free-run error is below this fraction of the output's deviation is good enough.
NEGLIGIBLE_ERROR = 0.02


def is_nonlinear_model_promising(model: LinearPlantModel, recordings: Sequence[Recording]) -> bool:
    """Return whether `measure_nonlinearity` justifies the seconds that `fit_nonlinear_model` takes."""
    return measure_nonlinearity(model, recordings) > MIN_NONLINEARITY


def measure_nonlinearity(model: LinearPlantModel, recordings: Sequence[Recording]) -> float:
    """Return the fraction of held-out simulation error variance that nonlinear features explain.

    It is the largest over the outputs, and near or below zero if only loads and noise are left.
    """
    simulations = [model.simulate_from_rest(item.actions, item.disturbances) for item in recordings]
    fractions = [0.0]
    for index, row in enumerate(model.channels):
        if not any(channel.gain for channel in row):
            continue
        values = np.concatenate([simulation[:, index] for simulation in simulations])
        pieces = [
            _build_signals(model, index, item, simulation[:, index], values)[
                :, item.is_output_measured[:, index]
            ]
            for item, simulation in zip(recordings, simulations, strict=True)
        ]
        signals = np.hstack(pieces)
        floor = NEGLIGIBLE_ERROR**2 * signals[0].var()
        signals = remove_span(signals, orthonormalize_rows(signals[1:LINEAR_STOP]))
        before = np.mean(signals[0] ** 2) + floor
        pairs = itertools.combinations(signals[LINEAR_STOP:], 2)
        after = min(_cross_validate(np.array(pair), signals[0]) for pair in pairs) + floor
        fractions.append(1 - after / before if before else 0.0)
    return max(fractions)


def _build_signals(
    model: LinearPlantModel,
    index: int,
    recording: Recording,
    simulated: FloatArray,
    all_simulated: FloatArray,
) -> FloatArray:
    """Return the output, five linear features and the nonlinear ones, with slow drifts filtered out."""
    channel = max((item for item in model.channels[index] if item.gain), key=lambda item: item.residence_time)
    level = (simulated - all_simulated.mean()) / (all_simulated.std() or 1.0)
    slope = np.diff(simulated, prepend=simulated[0])
    shapes = np.array([level, level**2, np.maximum(level - 1, 0), np.maximum(-level - 1, 0), np.sign(slope)])
    filtered = channel.simulate_response(shapes, model.period)
    transient = channel.simulate_response(np.ones(len(level)), model.period)
    signals = np.vstack(
        [
            recording.outputs[:, index],
            simulated,
            slope,
            transient,
            np.gradient(transient),
            filtered,
            shapes[1:4],
        ]
    )
    pole = np.exp(-model.period / (4 * channel.residence_time + model.period))
    return np.asarray(apply_filter([1.0, -1.0], [1.0, -pole], signals - signals[:, :1]))


def _cross_validate(regressors: FloatArray, target: FloatArray) -> float:
    folds = np.arange(len(target)) * BLOCK_COUNT // len(target) % FOLD_COUNT
    errors = [
        target[is_held] - solve_regression(regressors[:, ~is_held], target[~is_held]) @ regressors[:, is_held]
        for is_held in folds == np.arange(FOLD_COUNT)[:, None]
    ]
    return float(np.mean(np.concatenate(errors) ** 2))
