"""Sampled frequency responses, and the frequency scales of a plant.

A complex frequency s stands for z = exp(s · period). With Re(s) > 0, integrators have a finite response.
"""

from collections.abc import Sequence

import numpy as np

from headstart.dynamics.identification.linear_model import ChannelMatrix, LinearPlantModel
from headstart.dynamics.transfer_function import ComplexArray, FloatArray, TransferFunction

CRITICAL_PHASE_LAG = 0.75 * np.pi


def compute_backward_difference(s: ComplexArray, period: float) -> ComplexArray:
    """Return (1 − z⁻¹) / period, which replaces s in the PID law."""
    return -np.expm1(-s * period) / period


def compute_channel_responses(channels: ChannelMatrix, s: ComplexArray, period: float) -> ComplexArray:
    """Return the response of each channel, hold included: [row_count, column_count, frequency_count]."""
    shift = np.exp(-s * period)
    responses = np.zeros((len(channels), len(channels[0]), len(s)), complex)
    for row, column in np.ndindex(responses.shape[:2]):
        if channels[row][column].gain:
            delay_step_count, numerator, factors = channels[row][column].compute_filter(period)
            response = np.polyval(numerator[::-1], shift) * np.exp(-s * period * delay_step_count)
            for factor in factors:
                response /= np.polyval(factor[::-1], shift)
            responses[row, column] = response
    return responses


def compute_plant_responses(models: Sequence[LinearPlantModel], s: ComplexArray) -> ComplexArray:
    """Return [model_count, output_count, action_count, frequency_count]."""
    return np.array([compute_channel_responses(model.action_channels, s, model.period) for model in models])


def find_critical_frequency(channel: TransferFunction, period: float) -> float:
    """Return where the phase lag reaches 135°, in rad/s. A robust PID loop crosses over just below it."""
    frequencies = np.geomspace(
        0.05 / (channel.residence_time + abs(channel.lead_time) + period), 2 / period, 200
    )
    response = channel.compute_sampled_frequency_response(frequencies, period) * np.sign(channel.gain)
    is_beyond = np.unwrap(np.angle(response)) <= -CRITICAL_PHASE_LAG
    return float(frequencies[is_beyond.argmax() if is_beyond.any() else -1])


def find_action_frequencies(model: LinearPlantModel, output_weights: FloatArray) -> FloatArray:
    """Return the critical frequency of each action's strongest weighted channel, [action_count] in rad/s."""
    frequencies = []
    for column in zip(*model.action_channels, strict=True):
        candidates = [find_critical_frequency(channel, model.period) for channel in column]
        lowest = np.array([min(candidates)])
        gains = [abs(channel.compute_frequency_response(lowest)[0]) for channel in column]
        frequencies.append(candidates[np.argmax(output_weights * gains)])
    return np.array(frequencies)


def create_nyquist_contour(models: Sequence[LinearPlantModel], point_count: int) -> ComplexArray:
    """Return complex frequencies from zero to the Nyquist frequency, just right of the imaginary axis.

    `point_count` of them are spaced geometrically around the plant's dynamics. Up to as many more
    resolve the rotation that the longest dead time causes.
    """
    period = models[0].period
    channels = [channel for model in models for row in model.action_channels for channel in row]
    dead_time = max(channel.dead_time for channel in channels) + period
    residence_time = max(channel.residence_time for channel in channels) + period
    lowest = 0.01 / min(residence_time, 30 * dead_time)
    offset = 1e-4 * lowest
    spacing = 30 / point_count / dead_time
    frequencies = np.r_[
        0,
        np.geomspace(offset / 4, lowest, point_count // 4, endpoint=False),
        np.geomspace(lowest, np.pi / period, point_count),
        np.arange(spacing / 0.05, min(np.pi / period, spacing * point_count), spacing),
    ]
    return np.asarray(offset + 1j * np.sort(frequencies))
