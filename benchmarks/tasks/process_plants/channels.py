"""Transfer functions with dead time, and the Åström–Hägglund test batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

type Array = NDArray[np.float64]


@dataclass(frozen=True)
class Channel:
    """numerator(s) / denominator(s) * exp(-dead_time * s), strictly proper, highest power first."""

    numerator: Array
    denominator: Array
    dead_time: float

    @property
    def is_integrating(self) -> bool:
        return bool(self.denominator[-1] == 0)

    @property
    def gain(self) -> float:
        """The static gain or, for an integrator, the final slope per second."""
        return float(self.numerator[-1] / self.denominator[-2 if self.is_integrating else -1])

    def scale_units(self, gain: float, time_scale: float) -> Channel:
        def scale_polynomial(coefficients: Array) -> Array:
            return coefficients * time_scale ** np.arange(len(coefficients))[::-1]

        numerator, denominator = scale_polynomial(self.numerator), scale_polynomial(self.denominator)
        return Channel(gain * numerator, denominator, self.dead_time * time_scale)

    def compute_response(self, frequencies: Array) -> NDArray[np.complex128]:
        s = 1j * frequencies
        return np.polyval(self.numerator, s) / np.polyval(self.denominator, s) * np.exp(-self.dead_time * s)

    def discretize_dynamics(self, period: float) -> tuple[Array, Array, Array, Array, int]:
        """Return A, B0, B1, C and d of x' = A x + B0 u[t - d] + B1 u[t - d - 1], y = C x."""
        unit = self.scale_units(1, 1 / period)
        size = len(unit.denominator) - 1
        system = np.eye(size + 1, k=-1)
        system[0] = np.r_[-unit.denominator[1:] / unit.denominator[0], 1]
        system[size] = 0
        output = np.r_[np.zeros(size - len(unit.numerator)), unit.numerator] / unit.denominator[0]
        delay, fraction = divmod(unit.dead_time, 1)
        whole, late = linalg.expm(system), linalg.expm(system * (1 - fraction))[:size, size]
        return whole[:size, :size], late, whole[:size, size] - late, output, int(delay)

    def estimate_reaction_curve(self) -> tuple[float, float, float]:
        """Return the steepest slope, the apparent dead time and the lag (infinite for an integrator)."""
        poles = np.roots(np.trim_zeros(self.denominator, "b"))
        lags = 1 / abs(poles) if len(poles) else np.ones(1)
        times = np.geomspace(lags.min() / 100, 10 * lags.sum(), 300)
        a, _, _, c, _ = replace(self, dead_time=0).discretize_dynamics(1)
        size = len(a)
        system = np.eye(size + 1, k=-1)
        system[0], system[size] = np.r_[-self.denominator[1:] / self.denominator[0], 1], 0
        states = linalg.expm(times[:, None, None] * system)[:, :, size]
        values, slopes = states[:, :size] @ c, (states @ system.T)[:, :size] @ c
        index = np.argmax(slopes / self.gain)
        delay = times[index] - values[index] / slopes[index]
        lag = np.inf if self.is_integrating else np.interp(0.632, values / self.gain, times) - delay
        slope = self.gain if self.is_integrating else self.gain / lag
        return float(slope), float(delay + self.dead_time), float(lag)


def create_channel(lags: Sequence[float], dead_time: float = 0, gain: float = 1) -> Channel:
    denominator = reduce(np.polymul, [np.array([lag, 1.0]) for lag in lags if lag > 0], np.ones(1))
    return Channel(np.array([float(gain)]), denominator, dead_time)


def list_batch_processes() -> list[tuple[str, Channel]]:
    """Return 133 processes of the Åström–Hägglund test batch, by name."""
    lags = [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.3, 1.5, 2, 4, 6, 8, 10, 20, 50, 100, 200, 500, 1000]
    delays = [0.01, 0.02, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
    tenths = [index / 10 for index in range(1, 12)]

    def multiply_denominator(channel: Channel, factor: list[float]) -> Channel:
        return replace(channel, denominator=np.polymul(channel.denominator, factor))

    return [
        *((f"P1 T={t}", create_channel([t], 1)) for t in lags),
        *((f"P2 T={t}", create_channel([t, t], 1)) for t in [0.01, *lags[:-1]]),
        *((f"P3 T={t}", create_channel([1, t, t])) for t in [0.005, 0.01, *lags[:4], 0.5, 2, 5, 10]),
        *((f"P4 n={n}", create_channel([1] * n)) for n in range(3, 9)),
        *((f"P5 a={a}", create_channel([1, a, a**2, a**3])) for a in tenths[:9]),
        *((f"P6 L={d}", multiply_denominator(create_channel([1 - d], d), [1, 0])) for d in delays),
        *((f"P7 T={t} L={d}", create_channel([t, 1 - d], d, t)) for t in (1, 2, 5, 10) for d in delays),
        *((f"P8 a={a}", replace(create_channel([1] * 3), numerator=np.array([-a, 1]))) for a in tenths),
        *((f"P9 T={t}", multiply_denominator(create_channel([1]), [t * t, 1.4 * t, 1])) for t in tenths[:10]),
    ]


def compute_plant_response(
    channels: list[list[Channel]], period: float, frequencies: Array
) -> NDArray[np.complex128]:
    """Return the sampled plant's response [frequencies, outputs, inputs] at `frequencies` in rad/s."""
    z = np.exp(1j * frequencies * period)

    def compute_entry(channel: Channel) -> NDArray[np.complex128]:
        a, b0, b1, c, delay = channel.discretize_dynamics(period)
        states = np.linalg.solve(z[:, None, None] * np.eye(len(a)) - a, (b0 + b1 / z[:, None])[..., None])
        return states[..., 0] @ c / z**delay

    return np.array([[compute_entry(channel) for channel in row] for row in channels]).transpose(2, 0, 1)
