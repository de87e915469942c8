"""Kernel ridge regression, which equals the posterior mean of a Gaussian process."""

import numpy as np
import scipy  # imports its submodules lazily
from numpy.typing import NDArray

MAX_KERNEL_POINTS = 500  # the fitting time is cubic in the number of points


class KernelRegression:
    """A fit with the kernel exp(-(distance / width)^2). Predictions decay to zero far from the points.

    `points` has shape (point, coordinate) and `targets` (point, ...). Only the last `MAX_KERNEL_POINTS`
    are used. `ridge` is added to the diagonal of the Gram matrix.
    """

    def __init__(
        self, points: NDArray[np.float64], targets: NDArray[np.float64], width: float, ridge: float
    ) -> None:
        self._points, self._width = points[-MAX_KERNEL_POINTS:], width
        gram = self._compute_kernel(self._points) + ridge * np.eye(len(self._points))
        self._weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), targets[-MAX_KERNEL_POINTS:])

    def __call__(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._compute_kernel(points) @ self._weights

    def _compute_kernel(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        squared_distances = scipy.spatial.distance.cdist(points, self._points, "sqeuclidean")
        # Without the bound, distant points produce subnormal numbers, which are many times slower.
        return np.exp(-np.minimum(squared_distances / self._width**2, 30))
