"""Candidate structures of a channel, in coordinates where the likelihood is close to quadratic.

With x = time_scale·s, every structure is a special case of

    gain · (1 + lead·x) · exp(−delay·x) / ((leak + (1 − leak)·x + inertia·x²) · (1 + lag·x / n)ⁿ).

These coordinates pass smoothly through an integrator (leak = 0), a double pole and complex poles, where
gains and time constants are singular.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from headstart.dynamics.transfer_function import ABSENT_CHANNEL, FloatArray, TransferFunction

BOUNDS = {
    "gain": (-math.inf, math.inf),
    "leak": (0.0, 0.999),
    "inertia": (0.0, 100.0),
    "delay": (0.0, 20.0),
    "lead": (-50.0, 50.0),
    "lag": (0.0, 20.0),
}
MIN_DAMPING = 0.02
# A leak below this cannot be told from an integrator in any recording.
MIN_LEAK = 1e-7


@dataclass(frozen=True)
class Structure:
    """The free parameters, and the multiplicity n of the extra lag.

    The other parameters are zero, except that `fixed_delay` sets the delay of a profile-likelihood point.
    """

    parameter_names: tuple[str, ...]
    lag_count: int = 1
    fixed_delay: float = 0.0

    @property
    def parameter_count(self) -> int:
        """The number of parameters that were chosen from the data."""
        return len(self.parameter_names) + (self.fixed_delay > 0)

    @property
    def bounds(self) -> FloatArray:
        """Lower and upper bounds, [2, parameter_count]."""
        return np.array([BOUNDS[name] for name in self.parameter_names]).reshape(-1, 2).T


ABSENT = Structure(())
FIRST_ORDER = Structure(("gain", "leak", "delay"))
SECOND_ORDER = Structure(("gain", "leak", "inertia", "delay"))
SIMPLE_STRUCTURES = (FIRST_ORDER, SECOND_ORDER, Structure(("gain", "delay")))
STRUCTURES = (
    *SIMPLE_STRUCTURES,
    Structure(("gain", "inertia", "lag")),
    Structure(("gain", "inertia", "delay")),
    Structure(("gain", "leak", "inertia", "delay", "lead")),
    Structure(("gain", "inertia", "delay", "lead")),
    Structure(("gain", "leak", "inertia", "lag")),
    Structure(("gain", "leak", "inertia", "lag"), lag_count=2),
    Structure(("gain", "leak", "inertia", "lag"), lag_count=4),
    Structure(("gain", "leak", "inertia", "lag"), lag_count=6),
    Structure(("gain", "leak", "inertia", "delay", "lag"), lag_count=2),
    Structure(("gain", "leak", "inertia", "lead", "lag")),
)


@dataclass(frozen=True, eq=False)
class ChannelParameters:
    """A point in a structure. `time_scale` and `period` are in seconds."""

    structure: Structure
    values: FloatArray
    time_scale: float
    period: float

    def get_value(self, name: str) -> float:
        """Return a parameter by name; zero if the structure lacks it."""
        names = self.structure.parameter_names
        return float(self.values[names.index(name)]) if name in names else 0.0

    def replace_values(self, values: FloatArray) -> ChannelParameters:
        return replace(self, values=values)

    def convert_structure(self, structure: Structure, **values: float) -> ChannelParameters:
        """Return the same parameters in another structure, with `values` replacing those named."""
        vector = [values.get(name, self.get_value(name)) for name in structure.parameter_names]
        return replace(self, structure=structure, values=np.array(vector))

    def build_transfer_function(self) -> TransferFunction:
        gain, leak, inertia, delay, lead, lag = map(self.get_value, BOUNDS)
        if not gain:
            return ABSENT_CHANNEL
        scale, lag_count = self.time_scale, self.structure.lag_count
        lags = [scale * lag / lag_count] * lag_count
        oscillation_time_constant, damping = 0.0, 1.0
        if is_integrating := leak < MIN_LEAK:
            lags.append(scale * inertia)
        elif (discriminant := (1 - leak) ** 2 - 4 * leak * inertia) >= 0:
            root = (1 - leak + math.sqrt(discriminant)) / 2
            lags += [scale * root / leak, scale * inertia / root]
        else:
            oscillation_time_constant = scale * math.sqrt(inertia / leak)
            damping = (1 - leak) / (2 * math.sqrt(inertia * leak))
            # A resonance near or above the Nyquist frequency would only fit aliases.
            damping = max(damping, MIN_DAMPING, 1 - oscillation_time_constant / self.period)
        return TransferFunction(
            gain=gain / (scale if is_integrating else leak),
            time_constants=tuple(sorted((value for value in lags if value > 0), reverse=True)),
            lead_time=scale * lead,
            oscillation_time_constant=oscillation_time_constant,
            damping=damping,
            dead_time=scale * (delay + self.structure.fixed_delay),
            is_integrating=is_integrating,
        )


def create_second_order(
    gain: float, lag_sum: float, lag_product: float, dead_time: float, period: float
) -> ChannelParameters:
    """Return gain·exp(−dead_time·s) / (1 + lag_sum·s + lag_product·s²), with a time scale that suits it."""
    fast_time = dead_time + period + min(lag_product / lag_sum, math.sqrt(lag_product))
    scale = fast_time + min(lag_sum, 3 * fast_time)
    leak = scale / (scale + lag_sum)
    values = [gain * leak, leak, leak * lag_product / scale**2, dead_time / scale]
    return ChannelParameters(SECOND_ORDER, np.array(values), scale, period)


def list_shorter_delays(base: ChannelParameters) -> list[ChannelParameters]:
    """Return variants of `base` whose delay is fixed at a part of its own, with the rest in the inertia.

    Dead time trades against a short lag along a flat, kinked valley, which derivatives don't reveal.
    """
    leak, inertia, delay = map(base.get_value, ("leak", "inertia", "delay"))
    names = tuple(name for name in base.structure.parameter_names if name != "delay")
    return [
        base.convert_structure(
            Structure(names, fixed_delay=fraction * delay),
            inertia=inertia + (1 - leak) * (1 - fraction) * delay,
        )
        for fraction in (0.35, 0.7)
        if delay
    ]


def list_initial_guesses(base: ChannelParameters, structure: Structure) -> list[ChannelParameters]:
    """Return starting points in `structure` that divide `base`'s phase lag among the free parameters."""
    names = structure.parameter_names
    leak, inertia, delay = map(base.get_value, ("leak", "inertia", "delay"))
    if "inertia" not in names:
        shift = min(inertia / (1 - leak), math.sqrt(inertia))
        return [base.convert_structure(structure, delay=delay + shift)]
    budget = delay + base.get_value("lag") + base.structure.fixed_delay
    guesses = []
    # A negative lead delays the response as dead time does; a positive one needs a slower second pole.
    for lead in (-0.4 * budget, 0.5) if "lead" in names else (0.0,):
        remainder = 0.8 * budget + min(lead, 0)
        lag = remainder / (1 + ("delay" in names)) * ("lag" in names)
        extra_inertia = (1 - leak) * (0.2 * budget + max(lead, 0))
        guesses.append(
            base.convert_structure(
                structure, inertia=inertia + extra_inertia, delay=remainder - lag, lead=lead, lag=lag
            )
        )
    return guesses
