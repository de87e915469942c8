"""The joint prediction-error fit of one output's channels and noise model, under a Student-t likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from headstart.dynamics.identification.optimizer import Evaluation, minimize_cost, solve_regression
from headstart.dynamics.identification.output_data import OutputData, Signal
from headstart.dynamics.identification.structures import ChannelParameters
from headstart.dynamics.identification.whitening import compute_past_features
from headstart.dynamics.transfer_function import FloatArray

DEGREES_OF_FREEDOM = 10.0
DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputFit:
    """A model of one output, with the data that it is evaluated on.

    Attributes:
        inputs: The linear plant's inputs: valve flows, then measured disturbances.
        channels: One for each input.
        noise_coefficients: See `whitening`.
        drift: The output's constant change per row, which absorbs an integrator's imbalance.
    """

    data: OutputData
    inputs: Sequence[Signal]
    channels: tuple[ChannelParameters, ...]
    noise_coefficients: FloatArray
    drift: float = 0.0

    @cached_property
    def responses(self) -> list[FloatArray]:
        """Each channel's contribution to the increments."""
        return [self.simulate_channel(index, channel) for index, channel in enumerate(self.channels)]

    @cached_property
    def load_increments(self) -> FloatArray:
        """The increments that the model leaves unexplained."""
        return self.data.increments - self.drift * self.data.gaps - sum(self.responses)

    @cached_property
    def errors(self) -> FloatArray:
        """The one-step prediction errors, [sample_count]."""
        return self.data.whiten_increments(self.load_increments, self.noise_coefficients)

    @cached_property
    def variances(self) -> FloatArray:
        """The squared scale of each error. It grows with the gap, where a historian dropped rows."""
        squares, gaps = self.errors**2, self.data.gaps
        profile = np.ones_like(gaps)
        if gaps.std():
            capped = np.minimum(squares, np.quantile(squares, 0.98))
            intercept, slope = solve_regression(np.stack([profile, gaps - 1]), capped)
            if intercept > 0 and slope > 0:
                profile += slope / intercept * (gaps - 1)
        squares, min_variance = squares / profile, self.data.min_scale**2
        variance = max(float(np.sqrt(squares).mean()) ** 2, min_variance)
        for _ in range(5):
            weights = 1 / (DEGREES_OF_FREEDOM * variance + squares)
            variance = max(float(weights @ squares / weights.sum()), min_variance)
        return variance * profile

    @cached_property
    def cost(self) -> float:
        """−2·log-likelihood, up to a constant."""
        tails = np.log1p(self.errors**2 / (DEGREES_OF_FREEDOM * self.variances))
        return float(np.log(self.variances).sum() + (DEGREES_OF_FREEDOM + 1) * tails.sum())

    @cached_property
    def weights(self) -> FloatArray:
        """The factors on the errors that make the cost locally their sum of squares."""
        return np.sqrt((DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * self.variances + self.errors**2))

    @cached_property
    def jacobian_blocks(self) -> list[FloatArray]:
        """The weighted derivatives of the prediction: a block for each channel, then noise and drift."""
        blocks = [
            self.differentiate_channel(index, channel, self.responses[index])
            for index, channel in enumerate(self.channels)
        ]
        features = self.weights * self.data.compute_features(self.load_increments)
        return [*blocks, np.vstack([features, self.weight_increments(self.data.gaps)])]

    def simulate_channel(self, input_index: int, channel: ChannelParameters) -> FloatArray:
        """Return the increments that `channel` would contribute from input `input_index`."""
        transfer_function = channel.build_transfer_function()
        return self.data.simulate_increments(transfer_function, self.inputs[input_index], channel.period)

    def simulate_input(self, input_index: int, signal: Signal) -> FloatArray:
        """Return the increments that channel `input_index` would contribute from `signal`."""
        channel = self.channels[input_index]
        return self.data.simulate_increments(channel.build_transfer_function(), signal, channel.period)

    def weight_increments(self, increments: FloatArray) -> FloatArray:
        """Whiten and weight `increments`, [..., sample_count], as the errors are."""
        return self.weights * self.data.whiten_increments(increments, self.noise_coefficients)

    def differentiate_channel(
        self, input_index: int, channel: ChannelParameters, response: FloatArray
    ) -> FloatArray:
        """Return the weighted derivatives of `response`, which is `channel`'s, by its parameters."""
        derivatives = np.zeros((len(channel.values), len(response)))
        if not channel.get_value("gain"):
            return derivatives
        derivatives[0] = response / channel.values[0]
        for index in range(1, len(channel.values)):
            values = channel.values.copy()
            values[index] += DIFFERENCE_STEP
            shifted = self.simulate_channel(input_index, channel.replace_values(values))
            derivatives[index] = (shifted - response) / DIFFERENCE_STEP
        return self.weight_increments(derivatives)

    def replace_channel(self, input_index: int, channel: ChannelParameters) -> OutputFit:
        channels = (*self.channels[:input_index], channel, *self.channels[input_index + 1 :])
        return replace(self, channels=channels)


def compute_error_features(fit: OutputFit, source: OutputFit) -> FloatArray:
    """Return weighted regressors for `fit` from the past prediction errors of `source`.

    One load can move several outputs, and feedback passes it on to the actions. Without these regressors
    a channel would be credited with the effect of that load.
    """
    size = max(fit.data.row_indices[-1], source.data.row_indices[-1]) + 1
    errors = np.bincount(source.data.row_indices, source.errors, size)
    first_rows = fit.data.row_indices - fit.data.gaps.astype(int) + 1
    return fit.weights * compute_past_features(errors, fit.data.term_count)[:, first_rows]


def fit_noise_model(fit: OutputFit) -> OutputFit:
    """Return `fit` with the least-squares noise model for its present channels."""
    features = fit.data.compute_features(fit.load_increments)
    return replace(fit, noise_coefficients=solve_regression(features, fit.load_increments))


def refine_fit(fit: OutputFit, max_iteration_count: int = 20) -> OutputFit:
    """Optimise every parameter of `fit` jointly, keeping its structures."""
    splits = np.cumsum([len(channel.values) for channel in fit.channels])

    def unpack_parameters(parameters: FloatArray) -> OutputFit:
        *blocks, noise = np.split(parameters, splits)
        channels = tuple(map(ChannelParameters.replace_values, fit.channels, blocks, strict=True))
        return replace(fit, channels=channels, noise_coefficients=noise[:-1], drift=float(noise[-1]))

    def evaluate(parameters: FloatArray) -> Evaluation:
        trial = unpack_parameters(parameters)
        return Evaluation(trial.cost, trial.weights * trial.errors, lambda: np.vstack(trial.jacobian_blocks))

    initial = np.concatenate([*(item.values for item in fit.channels), fit.noise_coefficients, [fit.drift]])
    noise_bounds = np.tile([[-math.inf], [math.inf]], len(fit.noise_coefficients) + 1)
    bounds = np.hstack([*(channel.structure.bounds for channel in fit.channels), noise_bounds])
    return unpack_parameters(minimize_cost(evaluate, initial, bounds, max_iteration_count)[0])
