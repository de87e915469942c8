"""Rainbow's return distribution and noisy layers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from headstart.algorithms.online.rainbow import compute_kl_losses, project_distribution
from support.off_policy import DISCRETE_BATCH, create_networks, has_changed, set_q_values


def test_target_is_shifted_distribution_and_loss_is_kl():
    algorithm, networks = create_networks(
        hs.Rainbow, atoms=3, value_limit=2, spacing="even", dueling=False, noise=0
    )
    ensemble = set_q_values(networks.target, np.log([[0.25, 0.25, 0.5], [0.8, 0.1, 0.1]]))
    target, _ = algorithm.compute_target(ensemble, ensemble, DISCRETE_BATCH)
    np.testing.assert_allclose(target, [[0, 0.375, 0.625], [0, 0, 1]], atol=1e-6)  # -2, 0, 2 become 0, 1, 2
    losses, _ = compute_kl_losses(np.log(np.float32([[[0.25, 0.25, 0.5]] * 2])), target)
    np.testing.assert_allclose(losses[0], [0.375 * np.log(1.5) + 0.625 * np.log(1.25), np.log(2)], 1e-5)


@given(st.lists(st.floats(-30, 30), min_size=2, max_size=2), st.floats(0, 1))
def test_projection_preserves_mass_and_mean(returns, probability):
    support, probabilities = np.float32([-20, -3, -0.1, 0, 1, 20]), np.float32([probability, 1 - probability])
    projection = project_distribution(np.float32(returns), probabilities, support)
    assert projection.sum() == pytest.approx(1, abs=1e-5)
    assert projection @ support == pytest.approx(np.clip(returns, -20, 20) @ probabilities, abs=1e-4)


def test_noisy_layers_are_factorized_and_absent_from_policy():
    algorithm, networks = create_networks(hs.Rainbow, noise=0.5)
    first, second = (networks.target.sample_noisy_weights(jax.random.key(seed)) for seed in (0, 1))
    change = (
        first.members[0].streams[0].layers[-1].weight
        - networks.target.members[0].streams[0].layers[-1].weight
    )
    assert np.linalg.matrix_rank(change, 1e-5) == 1  # The noise is factorized.
    assert has_changed(first, second)
    assert not has_changed(algorithm.get_actor(networks).members, networks.target.members)
