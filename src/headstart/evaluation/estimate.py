"""An estimated return with its confidence interval."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

CONFIDENCE = 0.9


class ReturnEstimate(NamedTuple):
    """Undiscounted returns over the evaluation horizon. The field names are keys of summary.json."""

    logged: float  # measured, from the same initial states
    value: float
    low: float
    high: float

    @classmethod
    def from_returns(
        cls,
        returns: NDArray[Any],
        logged_returns: NDArray[Any],
        block_indices: NDArray[np.intp],
        bias: float = 0,
    ) -> Self:
        """Estimate from `returns` [member, window], each paired with its window's logged return.

        The interval adds three errors in quadrature: the variation over held-out blocks, the variation
        over ensemble members, and a `bias` that all members may share.
        """
        improvements = returns.astype(float) - logged_returns
        _, dense_indices = np.unique(block_indices, return_inverse=True)
        block_count = int(dense_indices.max()) + 1
        block_sums = np.bincount(dense_indices, improvements.mean(0) - improvements.mean())
        block_deviations = block_sums * block_count / len(dense_indices)
        block_error = _get_t_quantile(block_count) * block_deviations.std(ddof=1) / np.sqrt(block_count)
        member_error = _get_t_quantile(len(improvements)) * improvements.mean(1).std(ddof=1)
        margin = float(np.linalg.norm([block_error, member_error, bias]))
        value = float(returns.mean(dtype=float))
        return cls(float(logged_returns.mean(dtype=float)), value, value - margin, value + margin)

    @property
    def is_above_logged(self) -> bool:
        return self.low > self.logged

    @property
    def is_below_logged(self) -> bool:
        return self.high < self.logged

    def scale_returns(self, factor: float) -> Self:
        return type(self)(*(factor * value for value in self))


def _get_t_quantile(sample_count: int) -> float:
    """Return the two-sided quantile of Student's t distribution at `CONFIDENCE`."""
    return float(scipy.special.stdtrit(sample_count - 1, (1 + CONFIDENCE) / 2))
