"""Acting with a world model's planner, which has no ONNX graph and runs in JAX."""

from dataclasses import replace

from headstart.core.errors import InputError
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.export.deployed_policy import DeployedPolicy
from headstart.export.jax_controller import JaxController
from headstart.policies.wrappers import find_policy, replace_policy


def enable_planner(policy: DeployedPolicy) -> DeployedPolicy:
    """Return a planet run's policy with the planner in place of its distilled actor, in the same guards."""
    guarded_policy = policy.guarded_policy
    latent_policy = find_policy(guarded_policy.policy, LatentStatePolicy)
    if latent_policy is None or latent_policy.planner is None:
        raise InputError(
            f"Only a planet run has a planner; this run's method is {policy.metadata['method']}."
        )
    planning_policy = replace_policy(guarded_policy.policy, latent_policy, latent_policy.enable_planning())
    return policy.with_planner(JaxController(replace(guarded_policy, policy=planning_policy)))
