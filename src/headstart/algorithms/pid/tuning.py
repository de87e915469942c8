"""A controller as a DCS states it: PID loops, feedforward terms and an optional decoupler."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from headstart.core.errors import InputError
from headstart.dynamics.transfer_function import ComplexArray, FloatArray


@dataclass(frozen=True, kw_only=True)
class PIDLoop:
    """One loop in the ISA standard form, as `policies.pid_law` defines it. Times are in seconds.

    Attributes:
        kc: Action units per output unit. It has the sign of the process gain.
        ti: Infinite without integral action.
        filter_time: The time constant of the derivative term's filter.
        proportional_weight: The setpoint's weight b in the proportional term.
        derivative_weight: The setpoint's weight c in the derivative term.
        decoupling: (action_index, factor) for each other action that gets `factor` times this loop's output.
    """

    output_index: int
    action_index: int
    kc: float
    ti: float = math.inf
    td: float = 0.0
    filter_time: float = 0.0
    proportional_weight: float = 1.0
    derivative_weight: float = 0.0
    decoupling: tuple[tuple[int, float], ...] = ()

    def __post_init__(self) -> None:
        if not (math.isfinite(self.kc) and self.ti > 0 and self.td >= 0 and self.filter_time >= 0):
            raise InputError(f"Expected finite kc, ti > 0, td >= 0 and filter_time >= 0; got {self}.")

    def compute_responses(self, q: ComplexArray) -> tuple[ComplexArray, ComplexArray]:
        """Return the gain on the error, and the part of it that setpoint weighting removes for setpoints.

        `q` is the backward difference (1 − z⁻¹) / period.
        """
        derivative = self.td * q / (1 + self.filter_time * q)
        removed = 1 - self.proportional_weight + (1 - self.derivative_weight) * derivative
        return self.kc * (1 + derivative + 1 / self.ti / q), self.kc * removed


@dataclass(frozen=True, kw_only=True)
class Feedforward:
    """gain · (1 + lead_time·s) / (1 + lag_time·s) from a measured disturbance to an action, in seconds."""

    disturbance_index: int
    action_index: int
    gain: float
    lead_time: float = 0.0
    lag_time: float = 0.0

    def compute_response(self, q: ComplexArray) -> ComplexArray:
        """Return the response for the backward difference `q`."""
        return self.gain * (1 + self.lead_time * q) / (1 + self.lag_time * q)


@dataclass(frozen=True, kw_only=True)
class PIDTuning:
    """All loops of a plant, sampled every `period` seconds. An action without a loop keeps its value."""

    period: float
    action_count: int
    loops: tuple[PIDLoop, ...]
    feedforwards: tuple[Feedforward, ...] = ()

    @property
    def output_indices(self) -> list[int]:
        """The output of each loop."""
        return [loop.output_index for loop in self.loops]

    @property
    def has_derivative(self) -> bool:
        return any(loop.td for loop in self.loops)

    @property
    def has_decoupler(self) -> bool:
        return any(loop.decoupling for loop in self.loops)

    def build_mixing_matrix(self) -> FloatArray:
        """Return the factor from each loop's output to each action, [loop_count, action_count]."""
        mixing = np.zeros((len(self.loops), self.action_count))
        for row, loop in zip(mixing, self.loops, strict=True):
            for action_index, factor in ((loop.action_index, 1.0), *loop.decoupling):
                row[action_index] = factor
        return mixing


@dataclass(frozen=True, kw_only=True, eq=False)
class ActionLimits:
    """Each action's range and largest change per step, [action_count]. See `create_action_limits`."""

    lower: FloatArray
    upper: FloatArray
    max_change: FloatArray

    @property
    def span(self) -> FloatArray:
        return self.upper - self.lower


def create_action_limits(
    lower: ArrayLike, upper: ArrayLike, max_change: ArrayLike = math.inf
) -> ActionLimits:
    """Validate limits in action units. Each is [action_count], or a scalar for all actions."""
    lower, upper, max_change = np.broadcast_arrays(
        *(np.array(values, dtype=float, ndmin=1) for values in (lower, upper, max_change))
    )
    if not (np.isfinite([lower, upper]).all() and (lower < upper).all() and (max_change > 0).all()):
        raise InputError(
            "Expected finite action bounds with lower < upper, and max_change > 0; "
            f"got lower={lower}, upper={upper}, max_change={max_change}."
        )
    return ActionLimits(lower=lower, upper=upper, max_change=max_change)
