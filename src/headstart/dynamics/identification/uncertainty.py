"""Parameter uncertainty by a multiplier bootstrap over clusters of samples.

Contiguous blocks capture errors that persist, such as loads and a wrong structure. Interleaved groups
capture the white-noise variance, which blocks miss when one step holds all the information. All channels
share the multipliers, so their draws are correlated as their estimates are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from headstart.dynamics.identification.optimizer import Evaluation, orthonormalize_rows, solve_bounded_step
from headstart.dynamics.identification.output_data import IndexArray
from headstart.dynamics.identification.structures import ChannelParameters
from headstart.dynamics.transfer_function import FloatArray, TransferFunction

BLOCK_COUNT = 24
GROUP_COUNT = 41
CLUSTER_COUNT = BLOCK_COUNT + GROUP_COUNT + 1  # the last one is the compression error
# A historian stores a row because of its value, which biases the gain by about this fraction.
COMPRESSION_GAIN_DEVIATION = 0.04
MAX_LEVERAGE = 0.7
# Reweighted least squares overstates a robust loss's curvature, and a few load steps make block scores noisy.
DEVIATION_FACTOR = 1.25
# A weak prior on the dimensionless shape parameters, for directions that the data leave flat.
PRIOR_DEVIATION = 1.0
# Each principal axis is shortened until the cost at ±2 deviations is within this factor of quadratic.
MAX_COST_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """One plausible structure of a channel.

    Attributes:
        channel: Its best parameters.
        weight: Its probability.
        influence: The change in the parameters per unit multiplier, [CLUSTER_COUNT, parameter_count].
    """

    channel: ChannelParameters
    weight: float
    influence: FloatArray

    def perturb_channel(self, multipliers: FloatArray) -> ChannelParameters:
        """Return the draw for standard normal `multipliers`, [CLUSTER_COUNT]."""
        step = multipliers @ self.influence
        return _move_within_bounds(self.channel, step, self.influence.T @ self.influence)


def sample_channel(
    candidates: Sequence[Candidate], multipliers: FloatArray, rng: np.random.Generator
) -> TransferFunction:
    """Draw a structure by its weight, and perturb its parameters by `multipliers`."""
    candidate = candidates[rng.choice(len(candidates), p=[item.weight for item in candidates])]
    return candidate.perturb_channel(multipliers).build_transfer_function()


def estimate_variance_inflation(
    jacobian: FloatArray, residuals: FloatArray, row_indices: IndexArray
) -> float:
    """Return the block variance of the scores over the variance that the likelihood implies; at least 1."""
    basis = orthonormalize_rows(jacobian)
    if not len(basis):
        return 1.0
    scores = _compute_cluster_scores(basis, residuals, row_indices)[:BLOCK_COUNT]
    return max(float((scores**2).sum()) / len(basis), 1.0)


def compute_influence(
    channel: ChannelParameters, evaluate: Callable[[ChannelParameters], Evaluation], row_indices: IndexArray
) -> FloatArray:
    """Return `Candidate.influence` for a channel at a minimum of `evaluate`."""
    if not len(channel.values):
        return np.zeros((CLUSTER_COUNT, 0))
    optimum = evaluate(channel)
    jacobian = optimum.compute_jacobian()
    prior_precision = np.full(len(channel.values), PRIOR_DEVIATION**-2)
    prior_precision[0] = 1e-9 * (jacobian[0] @ jacobian[0]) + 1e-150
    hessian = jacobian @ jacobian.T + np.diag(prior_precision)
    root = np.linalg.inv(np.linalg.cholesky(hessian))
    scores = _compute_cluster_scores(root @ jacobian, optimum.residuals, row_indices)
    influence = DEVIATION_FACTOR * scores @ root

    covariance = influence.T @ influence
    deviations = np.sqrt(covariance.diagonal()) + 1e-150
    axes = np.linalg.svd(influence / deviations, full_matrices=False)[0].T
    for axis in axes:
        step, factor = 2 * axis @ influence, 1.0
        tolerance = MAX_COST_RATIO * max(float(step @ hessian @ step), 4.0)
        for _ in range(6):
            trials = [_move_within_bounds(channel, sign * factor * step, covariance) for sign in (1, -1)]
            if max(evaluate(trial).cost for trial in trials) < optimum.cost + tolerance:
                break
            factor *= 0.6
        influence = influence - (1 - factor) * np.outer(axis, step / 2)
    dropped_fraction = 1 - len(row_indices) / (row_indices[-1] + 1)
    influence[-1, 0] += COMPRESSION_GAIN_DEVIATION * dropped_fraction * channel.values[0]
    return np.asarray(influence)


def _compute_cluster_scores(basis: FloatArray, residuals: FloatArray, row_indices: IndexArray) -> FloatArray:
    """Return each cluster's score in an orthonormal `basis`, corrected for the blocks' leverage."""
    products = basis * residuals
    edges = np.searchsorted(row_indices, np.linspace(0, row_indices[-1] + 1, BLOCK_COUNT + 1))
    scores = np.zeros((CLUSTER_COUNT, len(basis)))
    for index, block in enumerate(starmap(slice, pairwise(edges))):
        leverages, vectors = np.linalg.eigh(basis[:, block] @ basis[:, block].T)
        corrections = (1 - np.minimum(leverages, MAX_LEVERAGE)) ** -0.5
        scores[index] = vectors @ (corrections * (products[:, block].sum(axis=1) @ vectors))
    groups = row_indices % GROUP_COUNT
    scores[BLOCK_COUNT:-1] = np.transpose([np.bincount(groups, row, GROUP_COUNT) for row in products])
    return scores


def _move_within_bounds(
    channel: ChannelParameters, step: FloatArray, covariance: FloatArray
) -> ChannelParameters:
    """Add `step`. If that violates a bound, take the nearest feasible point in the covariance's metric."""
    bounds = channel.structure.bounds
    if ((channel.values + step < bounds[0]) | (channel.values + step > bounds[1])).any():
        precision = np.linalg.inv(covariance + np.diag(1e-9 * covariance.diagonal() + 1e-100))
        step = solve_bounded_step(precision, precision @ step, bounds - channel.values)
    return channel.replace_values(np.clip(channel.values + step, *bounds))
