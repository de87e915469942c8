"""Which action controls which output, by the relative gain array."""

import numpy as np
import scipy

from headstart.algorithms.pid.frequency_response import compute_channel_responses, find_action_frequencies
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import ComplexArray, FloatArray

type Pairing = tuple[tuple[int, int], ...]  # (output_index, action_index) for each loop

# A loop with a negative steady-state relative gain changes sign when another loop opens or saturates.
NEGATIVE_GAIN_COST = 1e3
ABSENT_CHANNEL_COST = 1e6


def compute_relative_gains(gains: ComplexArray) -> ComplexArray:
    """Return the relative gain array of `gains`, [output_count, action_count], which need not be square."""
    return np.asarray(gains * np.linalg.pinv(gains).T)


def propose_pairings(
    model: LinearPlantModel, output_weights: FloatArray, action_spans: FloatArray
) -> list[Pairing]:
    """Return the pairing with relative gains nearest to 1 near crossover and, if it differs, at steady state.

    Outputs of weight 0 and absent channels are never paired. The weights and spans scale the gains,
    which matters only if the plant is not square.
    """
    outputs = np.flatnonzero(output_weights)
    crossover = np.median(find_action_frequencies(model, output_weights)) / 2
    slowest = max(channel.residence_time for row in model.action_channels for channel in row) + model.period
    responses = compute_channel_responses(
        model.action_channels, np.array([1j * crossover, 1e-3 / slowest]), model.period
    )
    gains = (np.moveaxis(responses, -1, 0) * output_weights[:, None] * action_spans)[:, outputs]
    dynamic, static = map(compute_relative_gains, gains)
    penalty = NEGATIVE_GAIN_COST * (static.real <= 0) + ABSENT_CHANNEL_COST * (gains[0] == 0)
    pairings = []
    for relative_gains in (dynamic, static):
        rows, columns = scipy.optimize.linear_sum_assignment(
            abs(relative_gains - 1) - abs(relative_gains).clip(max=1) + penalty
        )
        pairs = zip(rows, columns, strict=True)
        pairings.append(
            tuple((int(outputs[row]), int(column)) for row, column in pairs if gains[0, row, column])
        )
    return list(dict.fromkeys(pairings))
