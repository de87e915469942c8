"""A global search over dead times and lags, which starts the local prediction-error fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # imports its submodules lazily

from headstart.dynamics.identification.optimizer import solve_regression
from headstart.dynamics.identification.output_data import OutputData, Signal
from headstart.dynamics.identification.prediction_error import OutputFit, fit_noise_model, refine_fit
from headstart.dynamics.identification.structures import ABSENT, ChannelParameters, create_second_order
from headstart.dynamics.identification.whitening import compute_past_features
from headstart.dynamics.transfer_function import FloatArray

LAG_RATIO = 3.0
# lag_product / lag_sum²: one lag, two equal lags, and a damping ratio of 0.25.
SHAPES = (0.0, 0.25, 4.0)
MAX_DEAD_TIME_FRACTION = 0.1  # of the longest recording
MAX_DEAD_TIME_STEPS = 1000


def fit_initial_model(data: OutputData, inputs: Sequence[Signal], period: float) -> OutputFit:
    """Return the best second-order fit from searches under two different noise models."""
    absent = ChannelParameters(ABSENT, np.zeros(0), period, period)
    empty = OutputFit(
        data=data,
        inputs=inputs,
        channels=(absent,) * len(inputs),
        noise_coefficients=np.zeros(data.term_count),
    )
    # The noise terms of an ARX fit, and a fixed filter for a random walk in sensor noise.
    regressors = [data.compute_features(data.increments)]
    for signal in inputs:
        features = [compute_past_features(values - values[0], data.term_count) for values in signal]
        regressors.append(np.array([data.sample_increments(term) for term in zip(*features, strict=True)]))
    arx_coefficients = solve_regression(np.vstack(regressors), data.increments)[: data.term_count]
    smoothing_coefficients = np.zeros(data.term_count)
    if data.term_count > 4:
        smoothing_coefficients[4] = -0.9

    fits = []
    for coefficients in (arx_coefficients, smoothing_coefficients):
        fit = replace(empty, noise_coefficients=coefficients)
        for input_index in list(range(len(inputs))) * min(len(inputs), 2):
            fit = fit.replace_channel(input_index, search_channel(fit, input_index))
        fits.append(refine_fit(fit_noise_model(fit), max_iteration_count=10))
    return min(fits, key=lambda fit: fit.cost)


def search_channel(fit: OutputFit, input_index: int) -> ChannelParameters:
    """Return the grid's best channel from one input, with the other channels and the noise model fixed.

    One cross-correlation scores a pair of lags at every whole dead time.
    """
    data, channel = fit.data, fit.channels[input_index]
    signal, period = fit.inputs[input_index], channel.period
    target = data.whiten_increments(fit.load_increments + fit.responses[input_index], fit.noise_coefficients)
    row_count = max(map(len, signal))
    delay_count = min(int(MAX_DEAD_TIME_FRACTION * row_count), MAX_DEAD_TIME_STEPS) + 2
    # Each recording is followed by enough zeros that no delay reaches the next one.
    positions = data.row_indices.copy()
    for index, segment in enumerate(data.segments):
        positions[segment] += index * delay_count
    size = scipy.fft.next_fast_len(int(positions[-1]) + delay_count + 1, real=True)

    def transform_samples(samples: FloatArray) -> FloatArray:
        return np.asarray(scipy.fft.rfft(np.bincount(positions, samples, size)))

    target_spectrum = transform_samples(target)
    best, best_score = channel.convert_structure(ABSENT), 0.0
    for lag in period * LAG_RATIO ** np.arange(-1, np.log(row_count) / np.log(LAG_RATIO)):
        for shape in SHAPES if period <= lag <= period * row_count / 10 else SHAPES[:1]:
            lag_sum = float(lag / max(shape, 1))
            unit = create_second_order(1.0, lag_sum, shape * lag_sum**2, 0.0, period)
            response = data.whiten_increments(fit.simulate_channel(input_index, unit), fit.noise_coefficients)
            if not (energy := float(response @ response)):
                return best
            products = scipy.fft.irfft(target_spectrum * transform_samples(response).conj(), size)[
                :delay_count
            ]
            delay = int(np.argmax(abs(products)))
            if (score := products[delay] ** 2 / energy) > best_score:
                gain, best_score = products[delay] / energy, score
                best = create_second_order(gain, lag_sum, shape * lag_sum**2, delay * period, period)
    return best
