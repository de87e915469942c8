"""Kernel ridge regression."""

import math

import numpy as np

from headstart.search.kernel_regression import KernelRegression


def test_prediction_matches_hand_computed_values():
    regression = KernelRegression(np.array([[0.0]]), np.array([3.0]), width=2, ridge=0.5)
    np.testing.assert_allclose(regression(np.array([[0.0], [2], [99]])), [2, 2 / math.e, 0], atol=1e-9)
