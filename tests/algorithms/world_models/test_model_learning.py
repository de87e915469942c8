"""The term_count of the world model's loss, against analytic values."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.world_models.model_learning import compute_head_losses
from headstart.dynamics.latent.rssm import DiagonalGaussian
from support.world_models import (
    IS_FIRST,
    KEY,
    TINY_OPTIONS,
    create_sequence_batch,
    create_world_model,
    sample_normal,
    set_head_outputs,
)


def test_kl_is_summed_before_floor_and_balance_changes_only_gradient():
    def compute_loss(means, **options):
        posterior, prior = (DiagonalGaussian(mean, np.ones((2, 2))) for mean in means)
        return hs.Dreamer(**options).model_loss.compute_kl_loss(posterior, prior)

    means = np.float32([[[2, 2], [1, 0]], np.zeros((2, 2))])  # the KLs are 2 + 2, and 0.5
    for balance in (0.5, 0.8):
        value, (posterior, prior) = jax.value_and_grad(compute_loss)(means, free_nats=3, kl_balance=balance)
        assert value == pytest.approx((4 + 3) / 2)
        np.testing.assert_allclose(posterior, [[2 * (1 - balance)] * 2, [0, 0]], 1e-5)
        np.testing.assert_allclose(prior, [[-2 * balance] * 2, [0, 0]], 1e-5)
    assert compute_loss(means, free_nats=3, global_prior=2) == pytest.approx(3.5 + 2 * (4 + 0.5) / 2)
    assert DiagonalGaussian(np.zeros(1), 2.0).compute_kl_divergence(DiagonalGaussian(1, 1)) == pytest.approx(
        2 - np.log(2)
    )


@pytest.mark.parametrize("symlog", [False, True])
def test_head_losses_skip_first_steps(symlog):
    algorithm = hs.Dreamer(**TINY_OPTIONS, symlog=symlog)
    world_model = set_head_outputs(create_world_model(algorithm)[1], 1, np.log(3), 0)
    reward = np.where(IS_FIRST, 99, np.expm1(3) if symlog else 3)
    batch = create_sequence_batch()._replace(
        reward=reward, terminated=np.float32([[1, 1], [0, 1], [0, 1], [0, 0]])
    )
    losses = compute_head_losses(world_model, np.zeros((4, 2, 8)), batch)
    assert losses["reward_loss"] == pytest.approx(4)
    assert losses["end_loss"] == pytest.approx(-(4 * np.log(0.75) + np.log(0.25)) / 5)
    assert world_model.predict_heads(np.zeros(8)).reward == pytest.approx(np.expm1(1) if symlog else 1)


def test_observation_loss_sums_over_vector_and_image_axes():
    space = hs.Dict({"obs": hs.Box([-1, -1], 1), "frame": hs.Image((13, 10, 3))})
    obs = {"obs": np.full((4, 2, 2), 3.0), "frame": np.full((4, 2, 13, 10, 3), 255, np.uint8)}
    for weight, pixel_weight, bits, max_pixel in (0, 390, 8, 255), (10, 10, 5, 252):
        algorithm = hs.Dreamer(**TINY_OPTIONS, image_weight=weight, image_bits=bits)
        world_model = create_world_model(algorithm, space)[1]
        zero_model = jax.tree.map(np.zeros_like, world_model.model)
        loss = jax.jit(algorithm.model_loss.compute_observation_loss)(
            replace(world_model, model=zero_model), np.zeros((4, 2, 8)), obs, None, KEY
        )
        assert loss == pytest.approx(2 * 9 + pixel_weight * ((max_pixel - 127) / 255) ** 2, 1e-4)


def test_overshooting_stays_in_episode_and_trains_only_prior():
    algorithm = hs.Dreamer(**TINY_OPTIONS, overshooting_distance=2, free_nats=1000)
    world_model, batch = (
        set_head_outputs(create_world_model(algorithm)[1], 1, 0, 0),
        create_sequence_batch()._replace(reward=np.full((4, 2), 3.0)),
    )
    posterior, latents = DiagonalGaussian(sample_normal(4, 2, 3), np.ones((4, 2, 3))), sample_normal(4, 2, 8)
    scale, term_count = 4 / 2 / (2 * 3 * 2), (3 + 2) + 2  # the second row has two pairs of steps
    kl, reward = jax.jit(algorithm.model_loss.compute_overshooting_losses)(
        world_model, latents, posterior, batch, KEY
    )
    assert (kl, reward) == pytest.approx((scale * term_count * 1000, scale * term_count * 4))

    def compute_loss(rssm, latents, posterior):
        modified = eqx.tree_at(lambda node: node.model.rssm, world_model, rssm)
        return algorithm.replace_options(free_nats=0).model_loss.compute_overshooting_losses(
            modified, latents, posterior, batch, KEY
        )[0]

    rssm, *others = jax.jit(jax.grad(compute_loss, (0, 1, 2)))(world_model.model.rssm, latents, posterior)
    assert rssm.prior_network.layers[-1].weight.any()
    assert not any(leaf.any() for leaf in jax.tree.leaves([others, rssm.posterior_layer]))
