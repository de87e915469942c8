"""The linear plant as one discrete state-space system, with a linear estimator of its state."""

from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import scipy  # imports its submodules lazily

from headstart.core.errors import InputError
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import FloatArray

# Variances relative to the output's prediction error.
INITIAL_LOAD_VARIANCE = 1e4
INITIAL_TRANSIENT_VARIANCE = 1e2
MIN_NOISE_VARIANCE = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class PlantStateSpace:
    """x[t+1] = transition @ x[t] + input_matrix @ u[t], and y[t] = output_matrix @ x[t].

    u holds the actions and then the disturbances; u and y are deviations from the model's offsets. The
    valves are left out. x holds the channels' states, each input's past values, and last a constant load
    on each output. The estimate from k rows is linear in them too:

        x[k − 1] = output_estimator @ y[:k].ravel() + input_estimator @ u[:k].ravel()

    u[k − 1] has no effect on it.
    """

    transition: FloatArray
    input_matrix: FloatArray
    output_matrix: FloatArray
    output_estimator: FloatArray
    input_estimator: FloatArray


def build_state_space(model: LinearPlantModel, history_length: int = 1) -> PlantStateSpace:
    """Return `model`'s exact state-space form, with a Kalman estimator for `history_length` rows.

    Inputs from before those rows are taken to equal the first one, so cover the dead time and the lags.
    """
    if history_length < 1:
        raise InputError(f"Expected history_length >= 1; got {history_length}.")
    output_count, input_count = len(model.channels), len(model.channels[0])
    entries = [
        (i, j, channel, channel.discretize_dynamics(model.period))
        for i, row in enumerate(model.channels)
        for j, channel in enumerate(row)
        if channel.gain
    ]
    lengths = [
        1 + max((item.delay_step_count for _, k, _, item in entries if k == j), default=0)
        for j in range(input_count)
    ]
    blocks = [item.transition for *_, item in entries] + [np.eye(length, k=-1) for length in lengths]
    starts = np.cumsum([0, *map(len, blocks)])
    transition = scipy.linalg.block_diag(*blocks, np.eye(output_count))
    size, history_starts = len(transition), starts[len(entries) :]
    input_matrix, output_matrix = (
        np.zeros((size, input_count)),
        np.eye(output_count, size, size - output_count),
    )
    input_matrix[history_starts[:-1], range(input_count)] = 1
    resting, prior = np.zeros((size, input_count)), np.zeros(size)
    resting[history_starts[0] : history_starts[-1]] = np.repeat(np.eye(input_count), lengths, axis=0)
    deviations = np.array([noise.innovation_deviation or 1.0 for noise in model.noise_models])
    for (i, j, channel, item), states in zip(entries, starmap(slice, pairwise(starts)), strict=False):
        output_matrix[i, states] = item.readout
        for delay, gains in enumerate(item.input_gains.T, item.delay_step_count):
            if delay:
                transition[states, history_starts[j] + delay - 1] = gains
            else:
                input_matrix[states, j] = gains
        # An integrator has no steady state: it starts at zero, and the load takes its level.
        count = len(item.transition) - channel.is_integrating
        leak = np.eye(count) - item.transition[:count, :count]
        resting[states][:count, j] = np.linalg.solve(leak, item.input_gains[:count].sum(axis=1))
        horizon = channel.residence_time + model.period if channel.is_integrating else 1.0
        prior[states][:count] = INITIAL_TRANSIENT_VARIANCE * (deviations[i] / channel.gain / horizon) ** 2
    prior[-output_count:] = INITIAL_LOAD_VARIANCE * deviations**2

    # The filter runs on the matrix that maps the k rows to the state.
    noise_fractions = np.array([noise.measurement_deviation for noise in model.noise_models]) / deviations
    noise_fractions = np.clip(noise_fractions**2, MIN_NOISE_VARIANCE, 1 - MIN_NOISE_VARIANCE)
    load_covariance = np.diag(np.pad((deviations * (1 - noise_fractions)) ** 2, (size - output_count, 0)))
    selectors = np.eye(history_length * (output_count + input_count))
    outputs = selectors[: history_length * output_count].reshape(history_length, output_count, -1)
    inputs = selectors[history_length * output_count :].reshape(history_length, input_count, -1)
    estimator, covariance = resting @ inputs[0], np.diag(prior)
    for row in range(history_length):
        if row:
            estimator = transition @ estimator + input_matrix @ inputs[row - 1]
            covariance = transition @ covariance @ transition.T + load_covariance
        cross = output_matrix @ covariance
        gain = np.linalg.solve(cross @ output_matrix.T + np.diag(noise_fractions * deviations**2), cross).T
        estimator = estimator + gain @ (outputs[row] - output_matrix @ estimator)
        covariance = covariance - gain @ cross
    return PlantStateSpace(
        transition=transition,
        input_matrix=input_matrix,
        output_matrix=output_matrix,
        output_estimator=estimator[:, : history_length * output_count],
        input_estimator=estimator[:, history_length * output_count :],
    )
