import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.networks.distributions import TanhGaussian


@given(st.floats(-1, 1), st.floats(-2, 0))
def test_tanh_gaussian_density_integrates_to_one_and_is_finite_at_the_bounds(mean, log_std):
    distribution = TanhGaussian(jnp.array([mean]), jnp.array([log_std]))
    grid = np.linspace(-1, 1, 4001, dtype=np.float32)
    log_density = distribution.log_density(grid[:, None])
    assert np.isfinite(log_density).all()
    assert np.trapezoid(np.exp(log_density), grid) == pytest.approx(1, abs=0.01)
    action, sample_log_density = distribution.sample(jax.random.key(0))
    assert sample_log_density == pytest.approx(float(distribution.log_density(action)), abs=1e-3)
