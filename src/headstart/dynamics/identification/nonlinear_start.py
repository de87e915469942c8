"""Converts a linear model to the nonlinear model's chains, as the starting point of training."""

import math
from collections.abc import Sequence

import numpy as np

from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.transfer_function import FloatArray, TransferFunction

HIDDEN_UNIT_COUNT = 4
INACTIVE_LIMIT = 1e6
MIN_LAG_STEPS = 0.25


def convert_linear_model(
    model: LinearPlantModel, recordings: Sequence[Recording], seed: int
) -> NonlinearPlantModel:
    """Return chains that approximate `model`. `seed` initializes the residual network."""
    inputs = np.vstack([item.inputs for item in recordings])
    outputs = np.vstack([item.outputs for item in recordings])
    input_scales, output_scales = (
        np.where(item.std(axis=0), item.std(axis=0), 1.0) for item in (inputs, outputs)
    )
    indices = [
        (i, j) for i, row in enumerate(model.channels) for j, channel in enumerate(row) if channel.gain
    ]
    output_indices, input_indices = map(list, zip(*indices, strict=True))
    chains = [_convert_channel(model.channels[i][j], model.period) for i, j in indices]
    parameters = {name: np.array([chain[name] for chain in chains], dtype=float) for name in chains[0]}
    parameters["gains"] *= input_scales[input_indices] / output_scales[output_indices]
    # An integrator's state is scaled to the output, so that its gain stays near one.
    is_integrating = (parameters["readout"][:, 2] > 0) & (parameters["feedback"] == 0)
    factors = np.where(is_integrating, abs(parameters["gains"]), 1.0)
    parameters["gains"] /= factors
    parameters["integrator_rates"] *= factors
    parameters["lead_readout"] *= factors[:, None]
    delays = parameters.pop("delay")

    count, rng = len(chains), np.random.default_rng(seed)
    scalar_names = ("input_bias", "input_curvature", "overflow_fraction", "friction", "friction_asymmetry")
    parameters |= {name: np.zeros(count) for name in scalar_names}
    parameters |= {
        "delay_fraction": delays - np.floor(np.maximum(delays, 0)),
        "outflow_curvature": np.zeros((count, 2)),
        "transfer_curvature": np.zeros((count, 2)),
        "lower_limits": np.full((count, 2), -INACTIVE_LIMIT),
        "upper_limits": np.full((count, 2), INACTIVE_LIMIT),
        "hidden_weights": rng.normal(size=(HIDDEN_UNIT_COUNT, 3 * count)) / math.sqrt(3 * count),
        "hidden_biases": rng.normal(size=HIDDEN_UNIT_COUNT),
        "output_weights": np.zeros((2 * count, HIDDEN_UNIT_COUNT)),
        "output_map": np.eye(outputs.shape[1])[:, output_indices],
        "output_bias": np.zeros(outputs.shape[1]),
        "stage_scales": np.ones((count, 3)),
        "error_scales": np.ones(outputs.shape[1]),
    }
    return NonlinearPlantModel(
        period=model.period,
        parameters=parameters,
        input_indices=tuple(input_indices),
        delay_step_counts=tuple(int(max(delay, 0)) for delay in delays),
        valves=model.valves,
        input_offsets=np.array(model.action_offsets + model.disturbance_offsets),
        input_scales=input_scales,
        output_offsets=np.array(model.output_offsets),
        output_scales=output_scales,
    )


def _convert_channel(channel: TransferFunction, period: float) -> dict[str, float | FloatArray]:
    """Return one chain's linear parameters, with time in steps. Lags that don't fit join the delay."""
    lags = sorted((lag / period for lag in channel.time_constants), reverse=True)
    natural_steps = channel.oscillation_time_constant / period
    has_feedback = natural_steps > 0 and not channel.is_integrating
    lags += [0.0, 0.0]
    if has_feedback:
        first, second = lags[0], natural_steps / (2 * channel.damping)
        integrator_rate = 1 / (2 * channel.damping * natural_steps)
        delay = channel.dead_time / period + sum(lags[1:])
    else:
        first, second = lags[1], lags[0]
        integrator_rate = float(channel.is_integrating)
        delay = channel.residence_time / period - first - second
    stage_lags = np.maximum([first, second], MIN_LAG_STEPS)
    rates = -np.expm1(-1 / stage_lags)
    return {
        "gains": channel.gain * (period if channel.is_integrating else 1),
        "rate_logits": np.log(rates / (1 - rates)),
        "delay": delay - float((1 / rates - 0.5).sum()) + first + second,
        "integrator_rates": integrator_rate,
        "feedback": float(has_feedback),
        "readout": np.eye(3)[2 if integrator_rate else 1],
        "leads": channel.lead_time / period * (integrator_rate or rates[1]),
        "lead_readout": np.array([0.0, 1.0, 0.0] if integrator_rate else [1.0, -1.0, 0.0]),
    }
