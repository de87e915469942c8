"""A continuous-time process model with dead time, and its exact zero-order-hold discretization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # imports its submodules lazily
from numpy.typing import ArrayLike, NDArray

from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.dynamics.linear_filter import apply_filter

type FloatArray = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]

# A lag below this fraction of the period is discretized at this fraction, which keeps `expm` accurate.
MIN_RELATIVE_TIME_CONSTANT = 1e-6


@dataclass(frozen=True, kw_only=True)
class DiscreteStateSpace:
    """x[t+1] = transition @ x[t] + input_gains @ (u[t - delay], u[t - delay - 1]); y[t] = readout @ x[t].

    Shapes: `transition` is [n, n], `input_gains` is [n, 2] and `readout` is [n].
    """

    transition: FloatArray
    input_gains: FloatArray
    readout: FloatArray
    delay_step_count: int


@register_schema("identification.transfer_function")
@dataclass(frozen=True, kw_only=True)
class TransferFunction:
    """gain · (1 + lead_time·s) · exp(−dead_time·s) / (sⁱ · ∏(1 + Tₖ·s) · (1 + 2ζT₀·s + T₀²·s²)).

    Attributes:
        gain: Output units per input unit; also per second if `is_integrating`. Zero for an absent channel.
        time_constants: The first-order lags Tₖ, in seconds.
        lead_time: The zero's time constant, in seconds. A negative value gives an inverse response.
        oscillation_time_constant: T₀, the inverse of the natural frequency, in seconds; 0 for none.
        damping: The damping ratio ζ of the second-order factor.
        dead_time: In seconds. It need not be a multiple of the sampling period.
        is_integrating: Whether i is 1.
    """

    gain: float
    time_constants: tuple[float, ...] = ()
    lead_time: float = 0.0
    oscillation_time_constant: float = 0.0
    damping: float = 1.0
    dead_time: float = 0.0
    is_integrating: bool = False

    def __post_init__(self) -> None:
        positive_values = (*self.time_constants, self.damping)
        nonnegative_values = (self.dead_time, self.oscillation_time_constant)
        if not (
            all(0 < value < math.inf for value in positive_values)
            and all(0 <= value < math.inf for value in nonnegative_values)
            and math.isfinite(self.gain + self.lead_time)
        ):
            raise InputError(
                "Expected finite parameters with time_constants > 0, damping > 0, dead_time >= 0 and "
                f"oscillation_time_constant >= 0; got {self}."
            )
        if self.lead_time and not self.order:
            raise InputError(f"lead_time={self.lead_time} needs order >= 1; got order 0.")

    @property
    def order(self) -> int:
        """The number of poles."""
        return len(self.time_constants) + 2 * (self.oscillation_time_constant > 0) + self.is_integrating

    @property
    def residence_time(self) -> float:
        """Dead time plus the sum of the lags, in seconds. The zero and the integrator are left out."""
        return self.dead_time + sum(self.time_constants) + 2 * self.damping * self.oscillation_time_constant

    def compute_frequency_response(self, frequencies: ArrayLike) -> ComplexArray:
        """Return G(jω) at `frequencies` in rad/s, in continuous time: the hold is not included."""
        s = 1j * np.asarray(frequencies, dtype=float)
        scaled = self.oscillation_time_constant * s
        denominator = (1 + scaled * (2 * self.damping + scaled)) * (s if self.is_integrating else 1)
        for time_constant in self.time_constants:
            denominator = denominator * (1 + time_constant * s)
        return np.asarray(self.gain * (1 + self.lead_time * s) * np.exp(-self.dead_time * s) / denominator)

    def compute_sampled_frequency_response(self, frequencies: ArrayLike, period: float) -> ComplexArray:
        """Return the exact response of the sampled channel, hold included, at `frequencies` in rad/s."""
        delay_step_count, numerator, factors = self.compute_filter(period)
        shift = np.exp(-1j * period * np.asarray(frequencies, dtype=float))
        response = np.polyval(numerator[::-1], shift) * shift**delay_step_count
        for factor in factors:
            response = response / np.polyval(factor[::-1], shift)
        return np.asarray(response)

    def discretize_dynamics(self, period: float) -> DiscreteStateSpace:
        """Return the exact zero-order-hold equivalent for a `period` in seconds.

        The output is sampled just before the input changes, so there is no direct feedthrough.
        """
        if not 0 < period < math.inf:
            raise InputError(f"Expected period > 0; got {period}.")
        delay_step_count = math.floor(self.dead_time / period + 1e-9)
        fraction = max(self.dead_time / period - delay_step_count, 0.0)
        generator, readout = self._build_generator(period)
        # The early part of each step still sees the previous input.
        early, late = scipy.linalg.expm(np.multiply.outer([fraction, 1 - fraction], generator))
        transition = late[1:, 1:] @ early[1:, 1:]
        input_gains = np.stack([late[1:, 0], late[1:, 1:] @ early[1:, 0]], axis=1)
        if feedthrough := readout[0]:  # one more state holds the input that acted last
            transition = np.pad(transition, (1, 0))
            input_gains = np.vstack([[1.0, 0.0], input_gains])
        return DiscreteStateSpace(
            transition=transition,
            input_gains=input_gains,
            readout=readout if feedthrough else readout[1:],
            delay_step_count=delay_step_count,
        )

    def compute_filter(self, period: float) -> tuple[int, FloatArray, list[FloatArray]]:
        """Return the sampled channel as (delay in steps, numerator, denominator factors), in powers of z⁻¹.

        The denominator stays factored, because expanding it loses slow repeated poles to rounding.
        """
        system = self.discretize_dynamics(period)
        factors = [np.array([1.0, -math.exp(-period / lag)]) for lag in self.time_constants]
        if self.oscillation_time_constant:
            root = np.sqrt(complex(self.damping**2 - 1)) * np.array([1, -1]) - self.damping
            poles = np.exp(root * period / self.oscillation_time_constant)
            factors.append(np.array([1.0, -poles.sum().real, poles.prod().real]))
        if self.is_integrating:
            factors.append(np.array([1.0, -1.0]))
        numerator = np.zeros(self.order + 2)  # the impulse response, then multiplied by each factor
        state = system.input_gains[:, 0]
        for index in range(1, len(numerator)):
            numerator[index] = system.readout @ state
            state = system.transition @ state + (system.input_gains[:, 1] if index == 1 else 0)
        for factor in factors:
            numerator = np.convolve(numerator, factor)[: len(numerator)]
        return system.delay_step_count, numerator, factors

    def simulate_response(self, inputs: ArrayLike, period: float) -> FloatArray:
        """Return the response from rest to `inputs`, [..., step_count]. Row t precedes input t's effect."""
        return self.simulate_responses([np.asarray(inputs, dtype=float)], period)[0]

    def simulate_responses(self, signals: Sequence[FloatArray], period: float) -> list[FloatArray]:
        """Return `simulate_response` for each of `signals`, discretizing once."""
        responses = [np.zeros(signal.shape) for signal in signals]
        if not self.gain:
            return responses
        delay_step_count, numerator, factors = self.compute_filter(period)
        for signal, response in zip(signals, responses, strict=True):
            if (step_count := signal.shape[-1] - delay_step_count) > 0:
                filtered = apply_filter(numerator, factors[0] if factors else [1.0], signal[..., :step_count])
                for factor in factors[1:]:
                    filtered = apply_filter([1.0], factor, filtered)
                response[..., delay_step_count:] = filtered
        return responses

    def _build_generator(self, period: float) -> tuple[FloatArray, FloatArray]:
        """Return d/dt and the output row for (held input, chain of states), with time in periods."""
        generator = np.zeros((self.order + 1, self.order + 1))
        index = 0
        for time_constant in sorted(self.time_constants):
            rate = 1 / max(time_constant / period, MIN_RELATIVE_TIME_CONSTANT)
            generator[index + 1, index : index + 2] = rate, -rate
            index += 1
        if self.oscillation_time_constant:
            rate = 1 / max(self.oscillation_time_constant / period, MIN_RELATIVE_TIME_CONSTANT)
            generator[index + 1, index : index + 3] = rate, -2 * self.damping * rate, -rate
            generator[index + 2, index + 1] = rate
            index += 2
        if self.is_integrating:
            generator[index + 1, index] = period
        readout = self.lead_time / period * generator[-1]
        readout[-1] += 1
        return generator, self.gain * readout


ABSENT_CHANNEL = TransferFunction(gain=0.0)
