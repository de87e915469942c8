import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import headstart as hs

KEY = jax.random.key(0)


def test_moments_entropy_and_density_match_scipy():
    actual = hs.Beta(jnp.array([2.0, 5]), jnp.array([3.0, 1.5]), 10, 30)
    expected = stats.beta([2, 5], [3, 1.5], 10, 20)
    np.testing.assert_allclose(
        [actual.mean, actual.std, actual.log_std],
        [expected.mean(), expected.std(), np.log(expected.std())],
        1e-5,
    )
    assert actual.entropy == pytest.approx(expected.entropy().sum(), 1e-5)
    assert actual.log_density(jnp.array([12.0, 29])) == pytest.approx(expected.logpdf([12, 29]).sum(), 1e-5)
    assert np.isfinite(actual.log_density(jnp.array([10.0, 30])))


def test_from_outputs_keeps_concentrations_above_the_minimum():
    outputs = jnp.array([0.0, -50])
    assert hs.Beta.from_outputs(outputs, -1, 1).alpha == pytest.approx(1 + np.log(2))
    assert hs.Beta.from_outputs(outputs, -1, 1).beta == 1
    assert hs.Beta.from_outputs(outputs, -1, 1, min_concentration=0.1).beta == pytest.approx(0.1)


def test_sample_honors_gradient_and_determinism_flags():
    def compute_sample_mean(alpha, **flags):
        return hs.Beta(jnp.full(4000, alpha), 2.0).sample(KEY, **flags)[0].mean()

    # The derivative of α / (α + β).
    assert jax.jit(jax.grad(compute_sample_mean))(2.0) == pytest.approx(2 / 16, abs=0.01)
    assert jax.jit(jax.grad(lambda alpha: compute_sample_mean(alpha, reparameterize=False)))(2.0) == 0
    assert hs.Beta(3.0, 1.0, 0, 8).sample(None, deterministic=True, return_log_prob=False) == (6, None)


def test_same_on_batch_repeats_one_row_of_any_rank():
    samples = np.array(hs.sample_beta(KEY, (4, 3, 2), [1.0, 30], 2, same_on_batch=True))
    assert (samples.shape, samples.dtype, len(np.unique(samples))) == ((4, 3, 2), np.float32, 6)
    assert (samples == samples[0]).all()
    assert len(np.unique(hs.sample_beta(KEY, (4, 3, 2), 2, 2))) == 24


@pytest.mark.parametrize(
    ("construct", "pattern"),
    [
        (lambda: hs.Beta(2, 2, 0, np.inf), "high=inf"),
        (lambda: hs.Beta(2, 2, 1, 1), "low=1 and high=1"),
        (lambda: hs.sample_beta(KEY, (2,), 0, 1), "a > 0"),
        (
            lambda: hs.sample_beta(KEY, (4, 3), np.ones((4, 1)), 1, same_on_batch=True),
            r"\(4, 1\).*same_on_batch",
        ),
    ],
)
def test_invalid_parameters_raise_input_error(construct, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        construct()
