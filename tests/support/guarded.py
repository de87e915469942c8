"""A two-step log and a stateful policy, for tests of the guards, the runtime and the export."""

import jax.numpy as jnp
import numpy as np

import headstart as hs
from headstart.policies.base import Policy
from headstart.policies.guards import create_guarded_policy
from headstart.policies.safety_config import SafetyConfig

LOG = hs.Log.from_arrays([[0, 5000], [30, 5000]], [[10, -1], [30, 1]], None, [[0, 5000], [30, 5000]])
VALID_OBS, INVALID_OBS = [15, 5000], [np.nan, 5000]


class CountingPolicy(Policy):
    """Returns 30, and a tenth of its step count."""

    state_size = 1

    def compute_action(self, state, obs, key):
        return state + 1, jnp.concatenate([jnp.array([30.0]), jnp.minimum((state + 1) / 10, 1)])


def deploy_counting_policy(sentinel_values=(), **safety):
    task = LOG.build_task_spec()
    return hs.DeployedPolicy(
        create_guarded_policy(CountingPolicy(), SafetyConfig(**safety), task, sentinel_values)
    )
