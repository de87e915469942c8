"""The losses of `switch`."""

from dataclasses import replace

import numpy as np
import pytest

import headstart as hs
from support.residual import create_batch, create_state
from support.toys import set_constant_output


@pytest.mark.parametrize(
    ("options", "is_relabeled", "option_loss"),
    [
        ({}, None, ((2 - 3) ** 2 + (6 - 3) ** 2) / 2),
        # The controller's step aims at 1 + 6 / 2 from 2, and the actor's at 2 from 6.
        ({"option_values": "unrelabelled"}, None, (4 + 16) / 2),
        ({"option_values": "unrelabelled"}, np.array([False, True]), 4 / 2),
    ],
)
def test_critic_and_option_losses_match_analytic_values(options, is_relabeled, option_loss):
    algorithm, state = create_state(hs.Switch, **options)
    critic = state.networks.critic.network
    critic = replace(
        critic,
        action_head=set_constant_output(critic.action_head, 3),
        value_head=set_constant_output(critic.value_head, 4),
        advantage_head=set_constant_output(critic.advantage_head, [1, 5]),
    )
    networks = state.networks._replace(critic=state.networks.critic.replace_network(critic))
    networks = networks._replace(target=algorithm.get_actor(networks))
    _, metrics = algorithm.compute_critic_loss(
        critic, networks, create_batch(state)._replace(is_relabeled=is_relabeled)
    )
    assert metrics["critic_loss"] == ((3 - 2.5) ** 2 + (3 - 2) ** 2) / 2
    assert metrics["option_loss"] == option_loss
    assert algorithm.get_actor(networks)(create_batch(state).obs).tolist() == [
        [0],
        [0],
    ]  # the actor's, and no correction
