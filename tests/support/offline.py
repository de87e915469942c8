"""Two-step logs and constant-output networks, for computing the offline algorithms' losses by hand."""

from operator import attrgetter

import equinox as eqx
import jax
import numpy as np

import headstart as hs
from headstart.core.updates import UpdateStep
from support.toys import set_constant_output

KEY = jax.random.key(0)
UNSCALED_OPTIONS = {"hidden": (8,), "reward_scale": 1, "discount": 0.5}
SIGNS = np.array([-1.0, 1.0])
# Two steps with the rewards 1 and 3. The second step terminates the episode.
CONTINUOUS_LOG = hs.Log.from_arrays(
    SIGNS, SIGNS / 2, [1, 3], -SIGNS, [0, 1], action_space=hs.Box(-1, 1, ["u"])
)
DISCRETE_LOG = hs.Log.from_arrays(SIGNS, [0, 1], [1, 3], -SIGNS, [0, 1])

# The paths of MLPs within the algorithms' states.
ACTOR = "actor.network.network"
CRITICS = "critics.network.network"
TARGET_ACTOR = "target_actor.network"
TARGET_CRITICS = "target_critics.network"


def create_state(algorithm, log, outputs_by_path=None):
    """Return the initial state, in which the MLP at each attribute path has a constant output."""
    state = algorithm.initialize_state(log.build_task_spec(), np.random.default_rng(0))
    for path, outputs in (outputs_by_path or {}).items():
        get_network = attrgetter(path)
        state = eqx.tree_at(get_network, state, set_constant_output(get_network(state), outputs))
    return state


def run_update(algorithm, state, batch, update_count=0):
    return jax.jit(algorithm.update_state)(state, batch, UpdateStep(update_count, 0), KEY)


def run_first_update(algorithm, log, outputs_by_path=None):
    return run_update(algorithm, create_state(algorithm, log, outputs_by_path), log.build_transitions())
