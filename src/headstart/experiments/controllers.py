"""Turning what a user names as a policy into a `Controller`: a run, "zero", "random" or a callable."""

import copy
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headstart.core.controller import CallableController, Controller
from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.core.spaces import Choice, get_observation_names, get_subspaces
from headstart.data.log import Log
from headstart.runtime.controllers import ConstantController
from headstart.runtime.external_inputs import ExternalInputs

if TYPE_CHECKING:  # these import Gymnasium and JAX, which not every controller needs
    from headstart.envs.adapter import Env
    from headstart.export.deployed_policy import DeployedPolicy

type PolicyLike = Callable[[Any], Any] | str | os.PathLike[str]

PERIOD_TOLERANCE = 0.05


def load_run_policy(
    run: str | os.PathLike[str],
    controller: Any = None,
    features: Any = None,
    use_planner: bool = False,
    force: bool = False,
) -> DeployedPolicy:
    """Implement `hs.load`."""
    from headstart.export.planner import enable_planner
    from headstart.training.policy_loading import load_policy

    policy, external_inputs = load_policy(run, force), ExternalInputs.from_options(controller, features)
    external_inputs.validate_matches(policy.metadata, run)
    return (enable_planner(policy) if use_planner else policy).with_external_inputs(external_inputs)


def create_environment_controller(policy: PolicyLike, env: Env, seed: int) -> Controller:
    from headstart.envs import adapter

    action_space = adapter.get_action_space(env)
    if policy == "zero":
        return CallableController(lambda obs: action_space.get_neutral_action())
    if policy == "random":
        action_space.validate_bounded()
        sampled_space = copy.deepcopy(env.action_space)
        sampled_space.seed(seed + 2**32)  # distinct from the episode seeds, whose draws it would repeat
        return CallableController(lambda obs: sampled_space.sample())
    from headstart.export.deployed_policy import DeployedPolicy

    policy = policy if callable(policy) else load_run_policy(policy)
    if isinstance(policy, DeployedPolicy):
        adapter.validate_spaces_match(env, policy.observation_space, policy.action_space, "the policy")
    return CallableController(policy)


def create_log_controller(policy: PolicyLike, log: Log) -> Controller:
    """Return a controller for the offline evaluator. The caller's policy keeps its own state."""
    from headstart.export.deployed_policy import DeployedPolicy

    if policy == "zero":
        return ConstantController(log.action_space.get_neutral_action())
    policy = policy if callable(policy) else load_run_policy(policy)
    if not isinstance(policy, DeployedPolicy):
        return CallableController(policy)
    if policy.uses_planner:
        raise InputError("--planner is too slow to evaluate from a log. Score it with --env.")
    _validate_policy_matches_log(policy, log)
    return policy.create_controller()


def is_pid_design(policy: PolicyLike) -> bool:
    """Whether `policy` is, or names, PID loops that `pi` designed."""
    from headstart.export.deployed_policy import DeployedPolicy

    policy = policy if callable(policy) or policy == "zero" else load_run_policy(policy)
    return isinstance(policy, DeployedPolicy) and "tuning" in policy.metadata


def _validate_policy_matches_log(policy: DeployedPolicy, log: Log) -> None:
    def get_layout(owner: DeployedPolicy | Log) -> tuple[Any, ...]:
        shapes = {key: subspace.shape for key, subspace in get_subspaces(owner.observation_space).items()}
        return shapes, owner.action_space.shape, owner.action_space.kind

    def get_names(owner: DeployedPolicy | Log) -> list[str]:
        return [*get_observation_names(owner.observation_space), *owner.action_space.names]

    policy_names, log_names = get_names(policy), get_names(log)
    is_reordered = policy_names != log_names and any(
        name in log_names and log_names.index(name) != index for index, name in enumerate(policy_names)
    )
    if get_layout(policy) != get_layout(log) or is_reordered:
        raise InputError(
            f"The policy works on {format_names(policy_names)}, but the log has {format_names(log_names)}. "
            "Give --obs and --action as in training."
        )
    match policy.action_space, log.action_space:
        case Choice(ids=policy_ids), Choice(ids=log_ids) if unlogged := sorted({*policy_ids} - {*log_ids}):
            raise InputError(
                f"The policy may choose {unlogged}, which the log never takes. Give a log that does."
            )
    period = policy.metadata.get("period")
    if period and log.period and not math.isclose(period, log.period, rel_tol=PERIOD_TOLERANCE):
        raise InputError(
            f"The policy acts every {period:g} s, the log every {log.period:g} s. Give --period {period:g}."
        )
