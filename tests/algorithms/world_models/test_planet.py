"""PlaNet's exploration and distillation."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.world_models.base import RolloutInitialStates
from headstart.algorithms.world_models.planet import CACHE_SIZE, PlannerActionCache
from headstart.core.updates import UpdateStep
from support.toys import set_constant_output
from support.world_models import KEY, TINY_OPTIONS, create_world_model, sample_normal


def test_noise_std_decays_from_one_to_floor():
    episodes = np.array([0, 5, 500])
    np.testing.assert_allclose(
        hs.PlaNet(noise=0.1, noise_decay=0.01).action_noise.compute_std(episodes), [1, 0.95, 0.1], 1e-6
    )
    np.testing.assert_allclose(hs.PlaNet(noise=0.3, noise_decay=0).action_noise.compute_std(episodes), 0.3)


def test_imitation_uses_recent_labels_and_actor_blends_toward_student():
    algorithm = hs.PlaNet(**TINY_OPTIONS, labels=1, horizon=2, iterations=1, imitation_updates=10, blend=0.25)
    state, world_model = create_world_model(algorithm)
    student = state.networks.student.replace_network(
        replace(state.networks.actor, network=set_constant_output(state.networks.actor.network, [0]))
    )
    entries = PlannerActionCache(
        np.array([1, 2, 3 + CACHE_SIZE]), np.array([95, 20, 95]), np.float32([[0.5], [1], [1]])
    )
    labels = jax.device_put(state.networks.action_cache).insert_entries(entries)
    initial_states = RolloutInitialStates(
        sample_normal(3, 8), np.zeros((3, 1), np.float32), np.ones(3, bool), np.array([1, 2, 3])
    )
    networks = state.networks._replace(student=student, action_cache=labels)
    after, metrics = jax.jit(algorithm.update_networks)(
        networks, world_model, initial_states, UpdateStep(100, 0), KEY
    )
    assert after.action_cache.get_entries(initial_states.step_id).update_number.tolist() == [95, 20, 101]
    assert metrics["imitation_loss"] == pytest.approx(
        (0.25 + after.action_cache.normalized_action[3, 0] ** 2) / 2
    )
    assert eqx.tree_equal(after.actor, jax.device_put(networks.actor))

    blended = algorithm.blend_actor(after, UpdateStep(9, 0))
    old, copy, new = (
        actor.network.layers[-1].weight for actor in (after.actor, after.student.network, blended.actor)
    )
    np.testing.assert_allclose(new, 0.75 * old + 0.25 * copy, atol=1e-7)
    assert eqx.tree_equal(blended.student.network, blended.actor)
    assert not any(leaf.any() for leaf in jax.tree.leaves(blended.student.optimizer_state))
