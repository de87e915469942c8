"""A tiny world model, and a batch of two sequences of four steps."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np

import headstart as hs
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from support.toys import set_constant_output

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


OBSERVATION_SPACE, ACTION_SPACE = hs.Dict({"obs": hs.Box([-1, -1], 1)}), hs.Box([-1], 1)


TINY_OPTIONS = dict(
    belief_size=5, state_size=3, model_width=8, embedding=(8,), hidden=(8,), standardise=False
)


IS_FIRST = np.array([[1, 1], [0, 0], [0, 1], [0, 0]], bool)


def create_world_model(algorithm, space=OBSERVATION_SPACE):
    state = algorithm.initialize_state(TaskSpec.from_spaces(space, ACTION_SPACE), np.random.default_rng(0))
    return state, replace(algorithm.build_world_model(state), reward_bounds=np.float32([-9, 9]))


def sample_normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def create_sequence_batch():
    terminated, indices = np.zeros((4, 2), np.float32), np.arange(8, dtype=np.int32).reshape(4, 2)
    return Transition(
        None,
        sample_normal(4, 2, 1),
        sample_normal(4, 2),
        {"obs": sample_normal(4, 2, 2)},
        terminated,
        replay_index=indices,
        is_first=IS_FIRST,
    )


def set_head_outputs(world_model, *outputs):
    return eqx.tree_at(
        lambda node: node.model.heads, world_model, set_constant_output(world_model.model.heads, outputs)
    )
