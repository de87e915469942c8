"""Filtering with the recurrent state-space model."""

import jax
import numpy as np

import headstart as hs
from support.world_models import IS_FIRST, TINY_OPTIONS, create_world_model, sample_normal


def test_stepwise_filter_matches_sequence_filter_and_resets_at_episode_start():
    rssm = create_world_model(hs.Dreamer(**TINY_OPTIONS))[1].model.rssm
    actions, embeddings, noise = sample_normal(4, 2, 1), sample_normal(4, 2, 8), sample_normal(4, 2, 3)
    filter_batch = jax.jit(
        lambda actions, embeddings: rssm.filter_sequences(actions, embeddings, IS_FIRST, noise)
    )
    (latents, posterior), latent, observe = (
        filter_batch(actions, embeddings),
        np.zeros(8),
        jax.jit(type(rssm).compute_posterior_step),
    )
    for t in range(4):
        latent = observe(rssm, latent, actions[t, 0] * (t > 0), embeddings[t, 0], noise[t, 0])
        np.testing.assert_allclose(latent, latents[t, 0], atol=1e-5)
    assert posterior.std.min() > 0.1

    actions[:3] += 1
    embeddings[:2] += 1
    changed = filter_batch(actions, embeddings)[0]
    np.testing.assert_array_equal(changed[2:, 1], latents[2:, 1])
    assert abs(changed[3, 0] - latents[3, 0]).max() > 1e-3
