import numpy as np
import pytest

from headstart.evaluation.estimate import ReturnEstimate


def test_interval_matches_hand_computation():
    returns, logged_returns = np.array([[3.0, 7], [5, 9]]), np.array([1.0, 3])
    # The blocks improve by 3 and 5, as do the members. Student's t with one degree of freedom is 6.314.
    margin = np.linalg.norm([6.314 * 1, 6.314 * np.sqrt(2), 2])
    estimate = ReturnEstimate.from_returns(returns, logged_returns, np.arange(2), bias=2)
    assert estimate == pytest.approx((2, 6, 6 - margin, 6 + margin), rel=1e-3)
