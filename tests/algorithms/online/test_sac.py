"""SAC's losses."""

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.core.updates import TD_ERRORS
from support.off_policy import CONTINUOUS_BATCH, create_networks, run_update, set_module_output


def test_losses_match_analytic_values_and_temperature_rises():
    algorithm, networks = create_networks(hs.SAC, temperature=0.5, critic_learning_rate=1e-9)
    actor = networks.actor.replace_network(set_module_output(networks.actor.network, [0, -5]))
    critics = networks.critics.replace_network(set_module_output(networks.critics.network, [3, 5]))
    networks = networks._replace(
        actor=actor, critics=critics, target_critics=set_module_output(critics.network, [8, 6])
    )
    after, metrics = run_update(
        algorithm, networks, jax.tree.map(lambda x: np.repeat(x, 4000, 0) if x.ndim else x, CONTINUOUS_BATCH)
    )
    entropy = -5 + np.log(2 * np.pi * np.e) / 2  # Of a Gaussian so narrow that tanh is linear.
    first_target = 1 + (6 + 0.5 * entropy) / 2
    assert metrics[TD_ERRORS][-1] == pytest.approx(2)
    squares = [(value - target) ** 2 for value in (3, 5) for target in (first_target, 2)]
    assert metrics["critic_loss"] == pytest.approx(
        sum(squares) / 2 + 0.5**4 / 2, abs=0.03
    )  # and the target's variance
    assert metrics["actor_loss"] == pytest.approx(-3 - 0.5 * entropy, abs=0.02)
    assert (
        after.log_temperature.network > networks.log_temperature.network
    )  # as the entropy is below its target
