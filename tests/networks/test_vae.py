import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.core.task_spec import ColumnStatistics
from headstart.networks.vae import VAE
from support.toys import set_constant_output


def create_vae(is_conditional, activation):
    action_statistics = ColumnStatistics.from_rows(np.float32([[-1], [1]]))
    return VAE(1, action_statistics, 2, is_conditional, (8,), activation, np.random.default_rng(0))


@pytest.mark.parametrize(("is_conditional", "reconstruction_loss"), [(True, 0.25), (False, (4 + 0.25) / 2)])
def test_loss_matches_hand_computed_value(is_conditional, reconstruction_loss):
    vae = create_vae(is_conditional, "relu")
    encoder = set_constant_output(vae.encoder, [1, 3, 0, -9])
    decoder = set_constant_output(vae.decoder, [0] if is_conditional else [0, 0])
    vae = eqx.tree_at(lambda vae: (vae.encoder, vae.decoder), vae, (encoder, decoder))
    loss, metrics = vae.compute_loss(jnp.array([[2.0]]), jnp.array([[0.5]]), 0.1, jax.random.key(0))
    kl = (1 / 2 + (9 + np.exp(-8) - 1 + 8) / 2) / 2  # The mean over both latents, with log σ clipped at -4.
    assert (metrics["reconstruction_loss"], metrics["kl"]) == pytest.approx((reconstruction_loss, kl))
    assert loss == pytest.approx(reconstruction_loss + 0.1 * kl)


def test_prior_samples_vary_unless_latents_are_clipped_to_zero():
    vae, states, key = create_vae(True, "silu"), jnp.ones((20, 1)), jax.random.key(0)
    assert np.ptp(vae.sample_prior(states, key)) > 0.01
    expected = vae.decode_latent(states, jnp.zeros((20, 2)))
    np.testing.assert_allclose(vae.sample_prior(states, key, max_latent=0), expected)
