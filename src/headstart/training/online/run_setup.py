"""Resolving the options of an online run against its environment, its log and its initial policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headstart.algorithms.auto import Auto
from headstart.algorithms.base import AlgorithmConfig, AlgorithmFamily
from headstart.algorithms.online.base import OnlineAlgorithm
from headstart.algorithms.world_models.base import DEFAULT_ACTION_REPEAT
from headstart.core.errors import InputError
from headstart.core.option_values import Range
from headstart.core.spaces import (
    ActionSpace,
    Box,
    Choice,
    Dict,
    Image,
    Space,
    get_subspaces,
    replace_subspaces,
)
from headstart.data.log import Log
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.envs import adapter
from headstart.envs.environment_batch import EnvironmentBatch
from headstart.envs.goal_relabeling import GoalRelabeler
from headstart.export.deployed_policy import DeployedPolicy
from headstart.policies.safety_config import SafetyConfig
from headstart.policies.wrappers import find_policy
from headstart.runtime.external_inputs import ExternalInputs
from headstart.storage.migrations.v1.online_training import compute_v1_fingerprint
from headstart.training.checkpoint import RunIdentity
from headstart.training.config import RunConfig
from headstart.training.online.default_algorithm import select_online_algorithm
from headstart.training.online.task import OnlineTask
from headstart.training.online.warm_start import load_initial_policy


@dataclass(frozen=True)
class OnlineSetup:
    algorithm: OnlineAlgorithm[Any]  # with `auto` resolved
    task: OnlineTask  # any base policy is still a placeholder
    identity: RunIdentity
    initial_policy: DeployedPolicy | None  # of --init


def resolve_setup(
    config: RunConfig, environments: EnvironmentBatch, external_inputs: ExternalInputs
) -> OnlineSetup:
    """Raise `InputError` for any combination that can't work, before the environment is reset."""
    env, log, requested = environments.env, config.log, config.algorithm
    initial_policy = load_initial_policy(config, env)
    observation_space = _resolve_observation_space(env, log, initial_policy)
    action_space = _resolve_action_space(env, log, initial_policy, config.action_bounds)
    safety = _merge_safety(config.safety.resolve_names(observation_space, action_space), initial_policy)
    sentinel_values = initial_policy.metadata["missing"] if initial_policy else ()
    is_world_model = requested.capabilities.family is AlgorithmFamily.WORLD_MODEL
    if is_world_model:
        requested = _resolve_world_model(config, environments, external_inputs, initial_policy)

    gymnasium_space, _ = adapter.get_declared_spaces(env)
    external_inputs = external_inputs.resolve_sizes(observation_space, action_space, gymnasium_space)
    observation_space = external_inputs.extend_space(observation_space)
    step_limits = config.environment.max_episode_steps, env.spec and env.spec.max_episode_steps
    task = OnlineTask.from_spaces(
        observation_space,
        action_space,
        safety=safety,
        sentinel_values=log.sentinel_values if log else sentinel_values,
        history=config.learning.history,
        has_base_policy=bool(log or initial_policy)
        and not (external_inputs.has_controller or is_world_model),
        includes_timestep=requested.capabilities.observes_timestep,
        seed=config.learning.seed,
        environment=config.environment,
        environment_count=environments.count,
        max_episode_steps=min(filter(None, step_limits), default=None),
        external_inputs=external_inputs,
        goal_relabeler=GoalRelabeler.from_environments(environments, observation_space),
        process_group=config.process_group,
    )
    algorithm = select_online_algorithm(requested, task) if isinstance(requested, Auto) else requested
    assert isinstance(algorithm, OnlineAlgorithm)
    algorithm.validate_task(task.spec)
    _validate_combination(algorithm, task, environments, log)
    identity = _build_identity(config, requested, safety, task, environments)
    return OnlineSetup(algorithm, task, identity, initial_policy)


def _resolve_observation_space(
    env: adapter.AnyEnv, log: Log | None, initial_policy: DeployedPolicy | None
) -> Space:
    """Return the environment's space, with the names of the log or the initial policy."""
    space, source = adapter.get_bounded_observation_space(env), log or initial_policy
    if source is None:
        return space
    subspaces, named_subspaces = get_subspaces(space), get_subspaces(source.observation_space)
    if log and (missing_keys := subspaces.keys() - named_subspaces.keys()):
        raise InputError(f"The environment's observations hold {sorted(missing_keys)}, and the log's don't.")
    for key, named in named_subspaces.items():
        if isinstance(named, Box) and isinstance(subspace := subspaces[key], Box):
            subspaces[key] = subspace.replace_names(named.names)
    return replace_subspaces(space, subspaces)


def _resolve_action_space(
    env: adapter.AnyEnv, log: Log | None, initial_policy: DeployedPolicy | None, bounds: Mapping[str, Range]
) -> ActionSpace:
    """Return the environment's space, with the user's names, within their bounds or the initial policy's."""
    space = adapter.get_action_space(env)
    if source := log or initial_policy:
        space = space.replace_names(source.action_space.names)
    if not isinstance(space, Box):
        return space.replace_bounds(bounds)  # which refuses any
    if log:  # its bounds are the environment's wherever none were stated
        declared = space.describe_actions()["bounds"]
        logged = log.action_space.describe_actions()["bounds"]
        bounds = {name: tuple(pair) for name, pair in logged.items() if pair != declared[name]}
    stated = (initial_policy.action_space if initial_policy else space).replace_bounds(bounds)
    assert isinstance(stated, Box)
    space = Box(np.maximum(stated.low, space.low), np.minimum(stated.high, space.high), space.names)
    space.validate_bounded()
    return space


def _merge_safety(safety: SafetyConfig, initial_policy: DeployedPolicy | None) -> SafetyConfig:
    """Return the guards that the initial policy was given, overridden by `safety`."""
    inherited = initial_policy.metadata["settings"] if initial_policy else {}
    return SafetyConfig(
        **{key: inherited.get(key, {}) | value for key, value in safety.get_options().items()}
    )


def _resolve_world_model(
    config: RunConfig,
    environments: EnvironmentBatch,
    external_inputs: ExternalInputs,
    initial_policy: DeployedPolicy | None,
) -> AlgorithmConfig:
    """Return the algorithm with its action repeat set. It starts from a model, and has no base policy."""
    algorithm, log = config.algorithm, config.log
    assert isinstance(algorithm, OnlineAlgorithm)
    lacks_model = initial_policy and not find_policy(initial_policy.guarded_policy.policy, LatentStatePolicy)
    if external_inputs.has_controller or config.environment.pretraining_method or lacks_model:
        raise InputError(
            f"{algorithm.name} starts from a log, or from the run of a world model. To start from another "
            "controller, record it with `headstart collect`, and give that log as --data."
        )
    if log and log.reward is None:
        raise InputError(f"{algorithm.name} learns from a log's rewards too. Give --hold or --reward.")
    if initial_policy:
        default_repeat = initial_policy.metadata.get("action_repeat", 1)
        if algorithm.action_repeat not in (0, default_repeat):
            raise InputError(
                f"--action-repeat must be {default_repeat}, which the model of --init was learned with; "
                f"got {algorithm.action_repeat}."
            )
    elif log:
        default_repeat = log.action_repeat
    else:
        divides_max_steps = (config.environment.max_episode_steps or 0) % DEFAULT_ACTION_REPEAT == 0
        can_repeat = environments.controls_resets and external_inputs.is_empty and divides_max_steps
        default_repeat = DEFAULT_ACTION_REPEAT if can_repeat else 1
    return algorithm.replace_options(action_repeat=algorithm.action_repeat or default_repeat)


def _validate_combination(
    algorithm: OnlineAlgorithm[Any], task: OnlineTask, environments: EnvironmentBatch, log: Log | None
) -> None:
    repeat, max_steps = algorithm.action_repeat, task.environment.max_episode_steps
    if not environments.controls_resets and (repeat > 1 or max_steps):
        raise InputError("--action-repeat and --max-steps can't act inside a vector environment. Use --envs.")
    if (max_steps or 0) % repeat:
        raise InputError(f"--max-steps must be a multiple of --action-repeat {repeat}; got {max_steps}.")
    if algorithm.handles_episode_end and task.environment_count > 1:
        raise InputError(
            f"With these options {algorithm.name} runs evaluation trials, which need a single environment; "
            f"got {task.environment_count}."
        )
    if log and log.limits:
        raise InputError("--limit can't be combined with both --data and --env. Use --init.")
    if log and log.action_repeat != repeat:
        raise InputError(
            f"--action-repeat must be {log.action_repeat}, the environment steps per row of this log; "
            f"got {repeat}."
        )
    if not task.external_inputs.is_empty and (repeat > 1 or task.environment_count > 1):
        raise InputError(
            "A Python controller follows one environment step by step: leave out --envs and --action-repeat."
        )


def _build_identity(
    config: RunConfig,
    requested: AlgorithmConfig,
    safety: SafetyConfig,
    task: OnlineTask,
    environments: EnvironmentBatch,
) -> RunIdentity:
    process_group = config.process_group
    settings = {
        "method": requested.name,
        **config.learning.get_options(),
        **config.environment.get_fixed_options(),
        **task.external_inputs.get_names(),
        **requested.get_options(),
        **safety.get_options(),
        "processes": process_group.size if process_group.is_distributed else None,
    }
    data_hash = config.log.content_hash() if config.log else None
    fingerprint = {
        "environment": environments.name,
        "environment count": environments.count,
        "observation space": _describe_space(task.observation_space),
        "action space": _describe_space(task.action_space),
        "data hash": data_hash,
    }
    v1_fingerprint = compute_v1_fingerprint(
        environments.name, environments.count, task.observation_space, task.action_space, data_hash
    )
    return RunIdentity(settings, fingerprint, v1_fingerprint)


def _describe_space(space: Space) -> dict[str, Any]:
    """Return the JSON that identifies `space` in a checkpoint. Its keys are part of the file format."""
    match space:
        case Box():
            return {"shape": space.shape, "low": space.low, "high": space.high, "names": space.names}
        case Choice():
            return {"choices": space.ids, "names": space.names}
        case Image():
            return {"shape": space.shape, "height_axis": space.height_axis, "dtype": space.dtype}
        case Dict():
            return {"subspaces": {key: _describe_space(subspace) for key, subspace in space.subspaces}}
