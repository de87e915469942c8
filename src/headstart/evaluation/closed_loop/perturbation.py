"""Changes to models: deliberate ones for margins, and random ones for what identification can't see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray, TransferFunction

# Standard deviations. The first is of the log gain, and of the phase at the critical frequency in radians.
UNMODELED_ERROR = 0.03
STICTION_ERROR_FACTOR = 2.5  # stiction biases the linear fit, which multiplies that error
DEADBAND_ERROR = 0.3  # of the log deadband
SLIP_FRACTION_ERROR = 0.3


def perturb_model(
    model: LinearPlantModel, gain_factors: FloatArray, extra_dead_times: FloatArray
) -> LinearPlantModel:
    """Multiply each action's gains and add to its dead times, in seconds. Both are [action_count]."""

    def perturb_channel(channel: TransferFunction, factor: float, extra: float) -> TransferFunction:
        # A zero with fast poles jumps between samples, where no log constrains it. A fractional shift
        # would move that jump onto a sampling instant.
        lags = *channel.time_constants, channel.oscillation_time_constant or np.inf
        if channel.lead_time and (channel.order == 1 or min(lags) < model.period):
            extra = max(round(extra / model.period), -(channel.dead_time // model.period)) * model.period
        return replace(channel, gain=channel.gain * factor, dead_time=max(channel.dead_time + extra, 0.0))

    channels = tuple(
        tuple(map(perturb_channel, row, gain_factors, extra_dead_times, strict=True))
        for row in model.action_channels
    )
    return replace(model, action_channels=channels)


def add_structural_errors(
    models: Sequence[LinearPlantModel], frequencies: FloatArray
) -> list[LinearPlantModel]:
    """Give each model a random error in gain, phase and stiction. The result is deterministic.

    A statistical fit shrinks its intervals as the log grows, but the plant is never exactly in the model
    class. `frequencies` holds each action's critical frequency, in rad/s.
    """
    rng = np.random.default_rng(0)

    def perturb_valve(valve: ValveModel) -> ValveModel:
        if not valve.deadband:
            return valve
        deadband = valve.deadband * rng.lognormal(0, DEADBAND_ERROR)
        fraction = np.clip(rng.normal(valve.slip_jump / valve.deadband, SLIP_FRACTION_ERROR), 0, 1)
        return replace(valve, deadband=deadband, slip_jump=float(deadband * fraction))

    def add_errors(model: LinearPlantModel) -> LinearPlantModel:
        factors = [STICTION_ERROR_FACTOR if valve.deadband else 1.0 for valve in model.valves] or [1.0]
        gain_errors, phase_errors = rng.normal(0, UNMODELED_ERROR, (2, len(frequencies))) * factors
        model = perturb_model(model, np.exp(gain_errors), phase_errors / frequencies)
        return replace(model, valves=tuple(map(perturb_valve, model.valves)))

    return list(map(add_errors, models))
