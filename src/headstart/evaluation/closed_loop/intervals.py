"""Intervals that combine the variation over models with that over blocks of time."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.closed_loop.results import Comparison, Estimate

QUANTILES = 0.05, 0.5, 0.95
PROBABILITY_GRID = (np.arange(101) + 0.5) / 101


def summarize_samples(samples: ArrayLike) -> Estimate:
    """Return the median of `samples` and an interval that holds one more sample with a probability of 90%.

    Below 19 samples it is their range. They may be infinite.
    """
    values = np.sort(samples, axis=None)
    index = max(int(QUANTILES[0] * (len(values) + 1)) - 1, 0)
    return Estimate(float(values[len(values) // 2]), float(values[index]), float(values[-1 - index]))


def compare_block_means(old: FloatArray, new: FloatArray) -> Comparison:
    """Compare the means of equal blocks: `old` is [block_count], and `new` [model_count, block_count]."""
    typical = np.median(new, axis=0)

    def estimate_mean(model_means: FloatArray, blocks: FloatArray) -> Estimate:
        errors = (
            scipy.special.stdtrit(len(blocks) - 1, PROBABILITY_GRID)
            * blocks.std(ddof=1)
            / np.sqrt(len(blocks))
        )
        return summarize_samples(model_means[:, None] + errors)

    old_mean, new_means, ratio = old.mean(keepdims=True), new.mean(axis=1), None
    if old_mean[0] > 0:
        ratio = estimate_mean(new_means / old_mean, (typical - old * typical.mean() / old_mean) / old_mean)
    return Comparison(
        old=estimate_mean(old_mean, old),
        new=estimate_mean(new_means, typical),
        change=estimate_mean(new_means - old_mean, typical - old),
        ratio=ratio,
    )
