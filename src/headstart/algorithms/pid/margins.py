"""Closed-loop stability and robustness margins of a tuning, with the dead time treated exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headstart.algorithms.pid.frequency_response import (
    compute_backward_difference,
    compute_plant_responses,
    create_nyquist_contour,
)
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import BoolArray
from headstart.dynamics.transfer_function import ComplexArray, FloatArray

CONTOUR_POINT_COUNT = 400


@dataclass(frozen=True, kw_only=True)
class LoopMargins:
    """The margins of one loop while the others are closed. A margin without a crossing is infinite.

    Attributes:
        max_sensitivity: The peak of |1 / (1 + L)|.
        gain_margin: The factor by which the gain may rise.
        phase_margin: In degrees.
        delay_margin: The dead time that may be added, in seconds.
    """

    max_sensitivity: float
    gain_margin: float
    phase_margin: float
    delay_margin: float


UNSTABLE_MARGINS = LoopMargins(max_sensitivity=math.inf, gain_margin=0.0, phase_margin=0.0, delay_margin=0.0)


@dataclass(frozen=True, kw_only=True)
class Margins:
    """A tuning's robustness on one model.

    Attributes:
        max_sensitivity: The peak of `SensitivityAnalysis.magnitudes`; infinite if unstable.
        loops: In the order of the tuning's loops.
    """

    is_stable: bool
    max_sensitivity: float
    loops: tuple[LoopMargins, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class SensitivityAnalysis:
    """The sensitivity S = (I + GC)⁻¹ on a contour.

    Attributes:
        is_stable: [model_count], by the Nyquist criterion on det(I + GC).
        sensitivity: [model_count, frequency_count, loop_count, loop_count].
        feedback: C, as [frequency_count, action_count, loop_count].
        magnitudes: [model_count, frequency_count]. |S| for one loop. For several, the largest singular
            value after diagonal balancing, which does not depend on units and bounds the effect of
            simultaneous errors in all loops. With a decoupler, the larger of that at the outputs and inputs.
    """

    is_stable: BoolArray
    sensitivity: ComplexArray
    feedback: ComplexArray
    magnitudes: FloatArray


def analyze_sensitivity(
    tuning: PIDTuning, plant_responses: ComplexArray, contour: ComplexArray
) -> SensitivityAnalysis:
    """Analyze `tuning` on `compute_plant_responses(models, contour)`, for a `create_nyquist_contour`."""
    q = compute_backward_difference(contour, tuning.period)
    gains = np.array([loop.compute_responses(q)[0] for loop in tuning.loops]).T
    feedback = tuning.build_mixing_matrix().T * gains[:, None]
    plant = np.moveaxis(plant_responses[:, tuning.output_indices], -1, 1)
    return_difference = np.eye(len(tuning.loops)) + plant @ feedback
    if len(tuning.loops) == 1:
        determinant, sensitivity = return_difference[..., 0, 0], 1 / return_difference
    else:
        determinant, sensitivity = np.linalg.det(return_difference), np.linalg.inv(return_difference)
    # No open-loop pole lies right of the contour, so stability means that the phase returns to its start.
    rotation = np.angle(determinant[:, 1:] / determinant[:, :-1]).sum(axis=1)
    magnitudes = _compute_balanced_norm(sensitivity)
    if tuning.has_decoupler:
        input_sensitivity = np.eye(tuning.action_count) - feedback @ sensitivity @ plant
        magnitudes = np.maximum(magnitudes, _compute_balanced_norm(input_sensitivity))
    return SensitivityAnalysis(
        is_stable=abs(rotation) < np.pi / 2, sensitivity=sensitivity, feedback=feedback, magnitudes=magnitudes
    )


def compute_margins(tuning: PIDTuning, models: Sequence[LinearPlantModel]) -> list[Margins]:
    """Return the margins of `tuning` on each model."""
    contour = create_nyquist_contour(models, CONTOUR_POINT_COUNT)
    analysis = analyze_sensitivity(tuning, compute_plant_responses(models, contour), contour)
    diagonals = np.diagonal(analysis.sensitivity, axis1=2, axis2=3)
    return [
        Margins(
            is_stable=bool(is_stable),
            max_sensitivity=float(magnitudes.max()) if is_stable else math.inf,
            loops=tuple(
                _compute_loop_margins(sensitivity, contour.imag) if is_stable else UNSTABLE_MARGINS
                for sensitivity in diagonal.T
            ),
        )
        for is_stable, magnitudes, diagonal in zip(
            analysis.is_stable, analysis.magnitudes, diagonals, strict=True
        )
    ]


def _compute_balanced_norm(matrices: ComplexArray) -> FloatArray:
    """Return the 2-norm of D·M·D⁻¹ for each M in [..., n, n], with D from Osborne's iteration."""
    size = matrices.shape[-1]
    if size == 1:
        return np.asarray(abs(matrices[..., 0, 0]))
    squares = (abs(matrices) ** 2 + 1e-30) * (1 - np.eye(size))
    if size == 2:  # balancing makes both off-diagonal magnitudes equal, and the norm has a closed form
        diagonal = matrices[..., 0, 0], matrices[..., 1, 1]
        product = matrices[..., 0, 1] * matrices[..., 1, 0]
        half_sum = (abs(diagonal[0]) ** 2 + abs(diagonal[1]) ** 2) / 2 + abs(product)
        discriminant = half_sum**2 - abs(diagonal[0] * diagonal[1] - product) ** 2
        return np.asarray(np.sqrt(half_sum + np.sqrt(np.maximum(discriminant, 0))))
    weights = np.ones(matrices.shape[:-1])
    for index in list(range(size)) * 3:
        column = np.einsum("...i,...i", squares[..., index], weights)
        weights[..., index] = np.sqrt(column / np.einsum("...i,...i", squares[..., index, :], 1 / weights))
    balanced = matrices * np.sqrt(weights[..., None] / weights[..., None, :])
    return np.asarray(np.sqrt(np.linalg.eigvalsh(balanced.conj().mT @ balanced)[..., -1]))


def _compute_loop_margins(sensitivity: ComplexArray, frequencies: FloatArray) -> LoopMargins:
    loop_gain = 1 / sensitivity - 1 + 1e-300
    magnitude, phase = np.log(abs(loop_gain)), np.unwrap(np.angle(loop_gain))

    def interpolate_at_zeros(function: FloatArray, values: FloatArray) -> FloatArray:
        index = np.flatnonzero(function[:-1] * function[1:] < 0)
        fraction = function[index] / (function[index] - function[index + 1])
        return np.asarray(values[index] + fraction * (values[index + 1] - values[index]))

    gain_factors = np.exp(-interpolate_at_zeros(np.cos(phase / 2), magnitude))
    if loop_gain[-1].real < 0:  # the response is real at the Nyquist frequency
        gain_factors = np.r_[gain_factors, np.exp(-magnitude[-1])]
    phase_lags = (interpolate_at_zeros(magnitude, phase) + np.pi) % (2 * np.pi)
    return LoopMargins(
        max_sensitivity=float(abs(sensitivity).max()),
        gain_margin=float(gain_factors[gain_factors > 1].min(initial=np.inf)),
        phase_margin=math.degrees(np.minimum(phase_lags, 2 * np.pi - phase_lags).min(initial=np.inf)),
        delay_margin=float((phase_lags / interpolate_at_zeros(magnitude, frequencies)).min(initial=np.inf)),
    )
