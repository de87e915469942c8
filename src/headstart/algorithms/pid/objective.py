"""The error that a tuning would have had in a logged scenario, computed by FFT.

If a log holds the error e under actions u, then the controller u' = C·e' − W·r + F·d has the error

    e' = (I + G·C)⁻¹ · (e + G·(u + W·r − F·d)).

This replays the log's own loads and noise with no need to estimate them. The signals are multiplied
by a decaying exponential before the transform, so that the circular convolution is causal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from headstart.algorithms.pid.frequency_response import compute_backward_difference, compute_plant_responses
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import ComplexArray, FloatArray

WINDOW_DECAY = 9.0  # the wrapped-around response is attenuated by exp(−WINDOW_DECAY)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scenario:
    """Signals that start from rest at 0, each [column_count, step_count].

    `errors` may have a leading axis with one entry for each model.
    """

    errors: FloatArray
    actions: FloatArray
    setpoints: FloatArray
    disturbances: FloatArray


class ScenarioReplay:
    """Evaluates tunings in one scenario on several linear models. Limits and stiction are not simulated."""

    def __init__(self, scenario: Scenario, models: Sequence[LinearPlantModel]) -> None:
        self._step_count = scenario.actions.shape[-1]
        self._size = size = scipy.fft.next_fast_len(self._step_count, real=True)
        period = models[0].period
        s = (WINDOW_DECAY + 2j * np.pi * np.arange(size // 2 + 1)) / size / period
        self._window = np.exp(-WINDOW_DECAY * np.arange(self._step_count) / size)
        self._q = compute_backward_difference(s, period)
        self._plant = compute_plant_responses(models, s)
        errors, actions, self._setpoints, self._disturbances = (
            scipy.fft.rfft(signal * self._window, size)
            for signal in (scenario.errors, scenario.actions, scenario.setpoints, scenario.disturbances)
        )
        self._open_loop_errors = errors + self._apply_plant(actions)

    def compute_cost(
        self, tuning: PIDTuning, output_weights: FloatArray, travel_weights: FloatArray
    ) -> float:
        """Return the weighted mean of |error| plus that of |action change|, over steps and models."""
        mixing = tuning.build_mixing_matrix()[..., None]
        gains, removed_gains = np.stack([loop.compute_responses(self._q) for loop in tuning.loops], axis=1)
        indices = tuning.output_indices
        actions = -np.sum(mixing * (removed_gains * self._setpoints[indices])[:, None], axis=0)
        for term in tuning.feedforwards:
            actions[term.action_index] += (
                term.compute_response(self._q) * self._disturbances[term.disturbance_index]
            )
        # From each loop's error to every output: [model, output, loop, frequency].
        loop_gain = (mixing[..., 0] @ self._plant) * gains
        errors = self._open_loop_errors - self._apply_plant(actions)
        loop_errors = _solve_return_difference(loop_gain[:, indices], errors[:, indices])
        if len(indices) < np.count_nonzero(output_weights):
            errors -= np.sum(loop_gain * loop_errors[:, None], axis=2)
        errors[:, indices] = loop_errors
        cost = self._compute_weighted_mean(errors, output_weights)
        if travel_weights.any():
            actions = actions + mixing[..., 0].T @ (gains * loop_errors)
            cost += self._compute_weighted_mean(actions * self._q * tuning.period, travel_weights)
        return cost

    def _apply_plant(self, actions: ComplexArray) -> ComplexArray:
        return np.asarray(np.sum(self._plant * actions, axis=2))

    def _compute_weighted_mean(self, spectra: ComplexArray, weights: FloatArray) -> float:
        signals = scipy.fft.irfft(spectra[:, weights > 0], self._size)[..., : self._step_count]
        return float((abs(signals) @ (1 / self._window) @ weights[weights > 0]).mean() / self._step_count)


def _solve_return_difference(loop_gain: ComplexArray, vectors: ComplexArray) -> ComplexArray:
    """Solve (I + loop_gain)·x = vectors in place, for [model, n, n, frequency] and [model, n, frequency].

    Elimination across all frequencies at once is ten times as fast as LAPACK on each small matrix.
    """
    size = vectors.shape[1]
    for pivot in range(size):
        inverse = 1 / (1 + loop_gain[:, pivot, pivot])
        loop_gain[:, pivot, pivot + 1 :] *= inverse[:, None]
        vectors[:, pivot] *= inverse
        for row in range(size):
            if row != pivot:
                factor = loop_gain[:, row, pivot]
                loop_gain[:, row, pivot + 1 :] -= factor[:, None] * loop_gain[:, pivot, pivot + 1 :]
                vectors[:, row] -= factor * vectors[:, pivot]
    return vectors
