"""The interquartile mean over seeds, with a bootstrap confidence interval (Agarwal et al. 2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.evaluation.estimate import CONFIDENCE

RESAMPLE_COUNT = 5000


class BootstrapInterval(NamedTuple):
    iqm: float
    low: float | None  # None for a single score
    high: float | None

    @classmethod
    def from_scores(cls, scores: Sequence[float]) -> Self:
        iqm = float(compute_interquartile_mean(np.array(scores)))
        if len(scores) == 1:
            return cls(iqm, None, None)
        resamples = np.random.default_rng(0).choice(scores, (RESAMPLE_COUNT, len(scores)))
        quantiles = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        return cls(iqm, *np.quantile(compute_interquartile_mean(resamples), quantiles).tolist())


def compute_interquartile_mean(scores: NDArray[Any]) -> Any:
    """Return the mean over the last axis without its lowest and highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)
