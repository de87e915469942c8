"""Dreamer's returns and losses."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.world_models.base import RolloutInitialStates
from headstart.algorithms.world_models.dreamer import compute_imagined_returns, compute_value_loss
from headstart.core.updates import UpdateStep
from headstart.dynamics.latent.model import HeadPrediction
from support.toys import set_constant_output
from support.world_models import (
    KEY,
    TINY_OPTIONS,
    create_sequence_batch,
    create_world_model,
    sample_normal,
    set_head_outputs,
)


def test_lambda_returns_include_absorbing_reward():
    prediction = HeadPrediction(jnp.array([1.0, 2.0]), jnp.array([1.0, 0.5]), -1.0)
    last = 2 + 0.5 * 0.5 * 20 + 0.5 * -1
    returns = compute_imagined_returns(prediction, jnp.array([10.0, 20.0]), discount=0.5, td_lambda=0.75)
    np.testing.assert_allclose(returns, [1 + 0.5 * (0.25 * 10 + 0.75 * last), last])


@pytest.mark.parametrize("value_head", [True, False])
def test_actor_loss_is_weighted_by_reach_probability(value_head):
    algorithm = hs.Dreamer(**TINY_OPTIONS, horizon=2, discount=0.5, entropy=0, value_head=value_head)
    state, world_model = create_world_model(algorithm)
    world_model, networks = (
        replace(set_head_outputs(world_model, 2, 0, 0), has_terminated=1.0),
        state.networks._replace(return_std=2.0),
    )
    if value_head:
        networks = networks._replace(
            target_value_network=set_constant_output(networks.target_value_network, [0.4])
        )
    initial_states = RolloutInitialStates(
        sample_normal(2, 8), np.zeros((2, 1), np.float32), np.array([True, False]), None
    )
    loss, (targets, _) = jax.jit(algorithm.compute_actor_loss)(
        networks.actor.network, networks, world_model, initial_states, KEY
    )
    first, second, continuation_discount = (
        (2 + 0.25 * (0.05 * 4 + 0.95 * 3), 3, 0.25) if value_head else (2, 2, 0.5)
    )
    assert loss == pytest.approx(-(first + continuation_discount * second) / 2 / 4)
    np.testing.assert_array_equal(targets.latents[0], initial_states.latent)
    if value_head:
        errors = (0.4 - first / 10) ** 2 + continuation_discount * (0.4 - second / 10) ** 2
        assert compute_value_loss(networks.target_value_network, targets)[0] == pytest.approx(
            errors / 4, 1e-4
        )


def test_initial_states_exclude_terminations_and_burn_in():
    batch = create_sequence_batch()._replace(terminated=np.float32([[1, 0], [0, 1], [0, 0], [0, 0]]))
    usable = [
        hs.Dreamer(burn_in=n).collect_initial_states(np.zeros((4, 2, 8)), batch).is_usable.reshape(4, 2)
        for n in (0, 1)
    ]
    assert [mask.T.astype(int).tolist() for mask in usable] == [
        [[1, 1, 1, 1], [1, 0, 1, 1]],
        [[0, 1, 1, 1], [0, 0, 0, 1]],
    ]


def test_model_update_is_independent_of_actor_and_rate_warms_up():
    algorithm = hs.Dreamer(**TINY_OPTIONS, horizon=2, schedule="constant", rate_warmup=4, learning_rate=1.0)
    start, learn, batch = (
        create_world_model(algorithm)[0],
        jax.jit(algorithm.update_state),
        create_sequence_batch(),
    )
    other = replace(start, networks=jax.tree.map(lambda x: 2 * x, start.networks))
    after, other_after = (learn(state, batch, UpdateStep(0, 0), KEY)[0] for state in (start, other))
    assert eqx.tree_equal(after.model, other_after.model)
    change = abs(
        after.networks.actor.network.network.layers[0].weight
        - start.networks.actor.network.network.layers[0].weight
    )
    assert change.max() == pytest.approx(1 / 4, 0.01)
