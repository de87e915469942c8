import numpy as np
import pytest

from headstart.dynamics.linear_filter import MAX_LAPACK_SAMPLE_COUNT, apply_filter


@pytest.mark.parametrize("shape", [(0,), (1,), (2,), (40,), (2, 3, 40)])
@pytest.mark.parametrize("denominator", [[1.0], [1.0, -0.9], [1.0, -1.2, 0.5, 0.0]])
def test_filter_satisfies_its_difference_equation(shape, denominator):
    signals, numerator = np.random.default_rng(0).normal(size=shape), [0.0, 2.0, -1.0]
    outputs = apply_filter(numerator, denominator, signals)
    assert outputs.shape == shape
    left, right = (
        sum(value * np.eye(shape[-1], k=lag) for lag, value in enumerate(coefficients))
        for coefficients in (denominator, numerator)
    )
    np.testing.assert_allclose(outputs @ left, signals @ right, atol=1e-12)


def test_long_and_short_signals_are_filtered_alike():
    signal = np.random.default_rng(0).normal(size=MAX_LAPACK_SAMPLE_COUNT + 1)
    expected = apply_filter([0.0, 2.0], [1.0, -1.2, 0.5], signal)[:-1]
    np.testing.assert_allclose(apply_filter([0.0, 2.0], [1.0, -1.2, 0.5], signal[:-1]), expected, atol=1e-12)
