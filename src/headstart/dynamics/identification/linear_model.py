"""A matrix of transfer functions around an operating point, with a noise model for each output."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from headstart.core.schema import register_schema
from headstart.dynamics.identification.recording import convert_simulation_arguments
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import ComplexArray, FloatArray, TransferFunction

type ChannelMatrix = tuple[tuple[TransferFunction, ...], ...]

# The prior deviation of a constant load, relative to that of a transient.
LOAD_PRIOR_RATIO = 0.3
MIN_RIDGE = 1e-3
MAX_MODE_STEP_COUNT = 100_000


@register_schema("identification.noise_model")
@dataclass(frozen=True, kw_only=True)
class NoiseModel:
    """What the inputs don't explain: numerator(z⁻¹) / denominator(z⁻¹) applied to white innovations.

    Attributes:
        numerator: Coefficients of z⁰, z⁻¹, ...
        denominator: The same. An identified one has a root at 1, for loads that persist.
        innovation_deviation: The standard deviation of the one-step prediction error, in output units.
        measurement_deviation: The standard deviation of the sensor's white noise, in output units.
    """

    numerator: tuple[float, ...] = (1.0,)
    denominator: tuple[float, ...] = (1.0,)
    innovation_deviation: float = 0.0
    measurement_deviation: float = 0.0


@register_schema("identification.linear_model")
@dataclass(frozen=True, kw_only=True)
class LinearPlantModel:
    """y = output_offsets + G·(u − action_offsets) + Gd·(d − disturbance_offsets) + noise.

    Attributes:
        period: The sampling period, in seconds.
        action_channels: G, as [output_index][action_index].
        disturbance_channels: Gd, as [output_index][disturbance_index]; its rows may be empty.
        noise_models: One for each output.
        output_offsets: With the other offsets, a steady state of the plant.
        valves: One for each action, acting before G; or none, for ideal actuators.
    """

    period: float
    action_channels: ChannelMatrix
    disturbance_channels: ChannelMatrix
    noise_models: tuple[NoiseModel, ...]
    output_offsets: tuple[float, ...]
    action_offsets: tuple[float, ...]
    disturbance_offsets: tuple[float, ...]
    valves: tuple[ValveModel, ...] = ()

    @property
    def channels(self) -> ChannelMatrix:
        """[output_index][input_index], where the inputs are the actions and then the disturbances."""
        return tuple(a + d for a, d in zip(self.action_channels, self.disturbance_channels, strict=True))

    def compute_frequency_response(self, frequencies: ArrayLike) -> ComplexArray:
        """Return the sampled G at `frequencies` in rad/s: [frequency_count, output_count, action_count]."""
        responses = [
            [channel.compute_sampled_frequency_response(frequencies, self.period) for channel in row]
            for row in self.action_channels
        ]
        return np.moveaxis(np.array(responses), -1, 0)

    def simulate_deviations(self, inputs: FloatArray) -> FloatArray:
        """Return the response from rest, [step_count, output_count], to [step_count, input_count] inputs."""
        responses = [
            [channel.simulate_response(inputs[:, index], self.period) for index, channel in enumerate(row)]
            for row in self.channels
        ]
        return np.asarray(np.sum(responses, axis=1).T)

    def compute_input_deviations(self, actions: FloatArray, disturbances: FloatArray) -> FloatArray:
        """Return the valves' flows and the disturbances less their offsets, [step_count, input_count]."""
        flows = [valve.simulate_flows(actions[:, index]) for index, valve in enumerate(self.valves)]
        inputs = np.hstack([np.transpose(flows) if flows else actions, disturbances])
        return inputs - np.array(self.action_offsets + self.disturbance_offsets)

    def simulate_outputs(
        self, actions: ArrayLike, initial_observations: ArrayLike, disturbances: ArrayLike | None = None
    ) -> FloatArray:
        """Return the free-run outputs, [step_count, output_count], row for row with a log.

        Args:
            actions: [step_count, action_count].
            initial_observations: The outputs in the first k rows, [k, output_count]. They determine the
                initial state, and a constant load.
            disturbances: [step_count, disturbance_count]; by default, constant at their offsets.
        """
        actions, observations, disturbances = convert_simulation_arguments(
            actions,
            initial_observations,
            disturbances,
            len(self.action_offsets),
            len(self.output_offsets),
            self.disturbance_offsets,
        )
        outputs = self.simulate_from_rest(actions, disturbances)
        for output, observed, row, noise in zip(
            outputs.T, observations.T, self.channels, self.noise_models, strict=True
        ):
            modes = np.vstack(
                [
                    np.full(len(output), LOAD_PRIOR_RATIO),
                    *(_simulate_modes(item, self.period, len(output)) for item in row),
                ]
            )
            residuals, seen = observed - output[: len(observed)], modes[:, : len(observed)]
            ridge = noise.measurement_deviation**2 / (np.mean(residuals**2) + 1e-300) + MIN_RIDGE
            output += np.linalg.solve(seen @ seen.T + ridge * np.eye(len(modes)), seen @ residuals) @ modes
        return outputs

    def simulate_from_rest(self, actions: FloatArray, disturbances: FloatArray) -> FloatArray:
        """Return the outputs, [step_count, output_count], if stable channels had settled at row 0."""
        inputs = self.compute_input_deviations(actions, disturbances)
        outputs = np.tile(np.array(self.output_offsets, dtype=float), (len(inputs), 1))
        for output, row in zip(outputs.T, self.channels, strict=True):
            for signal, channel in zip(inputs.T, row, strict=True):
                level = 0.0 if channel.is_integrating else signal[0]
                output += channel.gain * level + channel.simulate_response(signal - level, self.period)
        return outputs


def _simulate_modes(channel: TransferFunction, period: float, step_count: int) -> FloatArray:
    """Return free responses that span a channel's initial states, each with a peak of 1: [count, steps]."""
    if not (channel.gain and channel.order):
        return np.zeros((0, step_count))
    system = replace(channel, dead_time=0.0).discretize_dynamics(period)
    # Each doubling appends the same rows, advanced by as many steps as there are rows.
    rows, power = system.readout[None], system.transition
    while len(rows) < max(step_count, min(channel.residence_time / period, MAX_MODE_STEP_COUNT)):
        rows, power = np.vstack([rows, rows @ power]), power @ power
    return np.asarray(rows[:step_count] / (abs(rows).max(axis=0) + 1e-300)).T
