"""Off-policy networks with constant outputs, and a batch of two transitions."""

import equinox as eqx
import jax
import numpy as np

import headstart as hs
from headstart.algorithms.base import CONTINUOUS_ACTIONS
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.core.task_spec import TaskSpec
from headstart.core.updates import UpdateStep
from headstart.networks.observations import NormalizedObservation
from support.toys import set_constant_output

KEY, OBS = jax.random.key(0), NormalizedObservation(np.float32([[1], [-1]]), {})


def create_networks(algorithm_class, **options):
    algorithm = algorithm_class(**{"hidden": (4,)} | options)
    actions = (
        hs.Box(-1, 1) if algorithm_class.capabilities.action_kinds == CONTINUOUS_ACTIONS else hs.Choice(2)
    )
    return algorithm, algorithm.initialize_state(
        TaskSpec.from_spaces(hs.Dict({"obs": hs.Box(-1, 1)}), actions), np.random.default_rng(0)
    ).networks


def create_batch(action, weight=1.0):
    """The first transition has reward 1 and discount 0.5. The second has reward 2 and terminates."""
    return NormalizedBatch(OBS, action, np.float32([1, 2]), np.float32([0.5, 0]), OBS, np.float32(weight))


DISCRETE_BATCH = create_batch(np.int32([0, 1]))


CONTINUOUS_BATCH = create_batch(np.zeros((2, 1), np.float32))


def run_update(algorithm, networks, batch, update_count=0):
    return jax.jit(algorithm.update_networks)(networks, batch, UpdateStep(update_count, 0.0), KEY)


def set_q_values(ensemble, *heads):
    streams = [
        set_constant_output(member.streams[0], values)
        for member, values in zip(ensemble.members, heads, strict=True)
    ]
    return eqx.tree_at(lambda node: [member.streams[0] for member in node.members], ensemble, streams)


def set_module_output(module, outputs):
    return eqx.tree_at(lambda node: node.network, module, set_constant_output(module.network, outputs))


def has_changed(before, after):
    return any((a != b).any() for a, b in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True))


def create_constant_networks(algorithm_class, online, target, **options):
    """The actor outputs 0.5, its target 0, and the critics the constants `online` and `target`."""
    algorithm, networks = create_networks(algorithm_class, **options)
    actor = networks.actor.replace_network(set_module_output(networks.actor.network, np.arctanh(0.5)))
    if algorithm_class is hs.DDPG:
        critic = networks.critic.replace_network(set_module_output(networks.critic.network, online))
        return algorithm, networks._replace(
            actor=actor, critic=critic, target_critic=set_module_output(critic.network, target)
        )
    critics = networks.critics.replace_network(set_module_output(networks.critics.network, online))
    return algorithm, networks._replace(
        actor=actor, critics=critics, target_critics=set_module_output(critics.network, target)
    )
