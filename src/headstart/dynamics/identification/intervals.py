"""Summarises draws of a channel as intervals on its physical parameters."""

import math
from collections.abc import Sequence

import numpy as np

from headstart.dynamics.identification.result import ChannelEstimate, Interval
from headstart.dynamics.transfer_function import TransferFunction

QUANTILES = (0.05, 0.95)
# In periods. No structure in the set can tell a lag this short from dead time.
DEAD_TIME_RESOLUTION = 0.1


def summarize_channel(
    output_index: int,
    input_index: int,
    nominal: TransferFunction,
    draws: Sequence[TransferFunction],
    period: float,
    is_identifiable: bool,
    min_dead_time: float = 0.0,
) -> ChannelEstimate:
    """Return 90% intervals around `nominal`. They are unbounded unless `is_identifiable`.

    `period` is that of the fitted rows. The fit could not go below `min_dead_time`, so an interval that
    reaches it extends to zero.
    """

    def compute_interval(value: float, samples: Sequence[float], minimum: float = 0.0) -> Interval:
        if not is_identifiable:
            return Interval(value, minimum, math.inf)
        lower, upper = np.quantile(samples or [value], QUANTILES, method="nearest")
        return Interval(value, min(float(lower), value), max(float(upper), value))

    present = [draw for draw in draws if draw.gain]
    lags = [_list_lags(draw, nominal) for draw in present]
    resonances = [
        draw for draw in present if draw.oscillation_time_constant and nominal.oscillation_time_constant
    ]
    dead_time = compute_interval(nominal.dead_time, [draw.dead_time for draw in present])
    margin = DEAD_TIME_RESOLUTION * period * bool(present)
    lower_dead_time = dead_time.lower - margin if dead_time.lower - margin > min_dead_time else 0.0
    return ChannelEstimate(
        output_index=output_index,
        input_index=input_index,
        transfer_function=nominal,
        gain=compute_interval(nominal.gain, [_convert_gain(draw, nominal) for draw in draws], -math.inf),
        time_constants=tuple(
            compute_interval(value, [row[index] if index < len(row) else 0.0 for row in lags])
            for index, value in enumerate(nominal.time_constants)
        ),
        lead_time=compute_interval(nominal.lead_time, [draw.lead_time for draw in present], -math.inf),
        oscillation_time_constant=compute_interval(
            nominal.oscillation_time_constant, [draw.oscillation_time_constant for draw in resonances]
        ),
        damping=compute_interval(nominal.damping, [draw.damping for draw in resonances]),
        dead_time=Interval(dead_time.value, lower_dead_time, dead_time.upper + margin),
        integrating_probability=sum(draw.is_integrating for draw in draws) / len(draws),
        is_identifiable=is_identifiable,
    )


def _convert_gain(draw: TransferFunction, nominal: TransferFunction) -> float:
    """Return the draw's gain in the nominal model's units: static, or a slope if that integrates."""
    if draw.is_integrating == nominal.is_integrating or not draw.gain:
        return draw.gain
    if draw.is_integrating:
        return math.copysign(math.inf, draw.gain)
    return draw.gain / _list_poles(draw)[0]


def _list_lags(draw: TransferFunction, nominal: TransferFunction) -> list[float]:
    """Return the draw's time constants that correspond to the nominal model's, largest first."""
    if draw.oscillation_time_constant and nominal.oscillation_time_constant:
        return list(draw.time_constants)
    return _list_poles(draw)[nominal.is_integrating :]


def _list_poles(draw: TransferFunction) -> list[float]:
    """Return a time constant for each pole, largest first: ζ·T₀ for a complex one, infinite for s = 0."""
    pair = [draw.damping * draw.oscillation_time_constant] * 2 if draw.oscillation_time_constant else []
    return sorted([*draw.time_constants, *pair, *[math.inf] * draw.is_integrating], reverse=True)
