import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln

import headstart as hs
from headstart.data.dirichlet import compute_stick_weights


@given(st.lists(st.floats(0, 1), max_size=50))
def test_stick_weights_are_non_negative_and_sum_to_one(sticks):
    weights = compute_stick_weights(sticks)
    assert len(weights) == len(sticks) + 1
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


def test_prior_samples_have_the_analytical_means():
    prior, rng = hs.StickBreaking(concentration=3, shape=2, rate=4, truncation=5), np.random.default_rng(0)
    samples = [prior.sample(rng, 2) for _ in range(4000)]
    sticks, weights, rates, assignments = map(np.array, zip(*samples, strict=True))
    np.testing.assert_allclose(weights[:, 1], sticks[:, 1] * (1 - sticks[:, 0]))
    means = weights[:, 0].mean(), (assignments == 0).mean(), rates.mean()
    assert means == pytest.approx((0.25, 0.25, 0.5), abs=0.015)


def test_elbo_of_one_component_equals_the_log_evidence():
    mixture = hs.StickBreaking(1, 2, 0.5, truncation=1).fit([1, 3])
    log_evidence = 2 * np.log(0.5) - gammaln(2) + gammaln(6) - 6 * np.log(2.5) - np.log(6)
    assert (mixture.elbo_history[-1], mixture.rates[0]) == pytest.approx((log_evidence, 6 / 2.5))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rates", "weights"), [([7], [1]), ([1, 12], [0.3, 0.7]), ([0.5, 15, 60], [0.2, 0.5, 0.3])]
)
def test_fit_recovers_a_known_mixture(rates, weights, seed):
    sampled_rates = np.random.default_rng(seed + 9).choice(rates, 2000, p=weights)
    counts = np.random.default_rng(seed).poisson(sampled_rates)
    mixture = hs.StickBreaking(1, 1, 0.1, truncation=8).fit(counts)
    components = sorted(
        (rate, weight) for rate, weight in zip(mixture.rates, mixture.weights, strict=True) if weight > 0.02
    )
    np.testing.assert_allclose(np.transpose(components), [rates, weights], rtol=0.12, atol=0.03)
    assert (np.diff(mixture.elbo_history) > -1e-8).all()
    np.testing.assert_allclose(mixture.responsibilities.sum(1), 1)
