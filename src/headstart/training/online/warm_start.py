"""The policy or world model that an online run starts from: an earlier run's, or one learned from a log."""

from pathlib import Path
from typing import Any

import numpy as np

from headstart.algorithms.auto import Auto
from headstart.algorithms.registry import get_algorithm_class
from headstart.core.errors import InputError
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.envs.adapter import AnyEnv, validate_spaces_match
from headstart.export.deployed_policy import DeployedPolicy
from headstart.networks.normalizers import ObservationNormalizer
from headstart.policies.wrappers import find_policy
from headstart.storage.policy_file import encode_policy
from headstart.storage.run_directory import CHECKPOINT_FILE, RunDirectory
from headstart.training.checkpoint import StoredCheckpoint
from headstart.training.config import RunConfig, RunMode
from headstart.training.offline.factory import create_offline_trainer
from headstart.training.offline.result import OfflineResult
from headstart.training.options import TrainingBudget
from headstart.training.policy_loading import load_policy
from headstart.training.runner import Publisher, run_training

# A copy of the initial policy, so that a run resumes even if the run that it started from is gone.
INITIAL_POLICY_FILE = "checkpoint/start.safetensors"
PRETRAINING_DIRECTORY = "start"
PRETRAINING_TIME_FRACTION = 0.4  # of --minutes


def load_initial_policy(config: RunConfig, env: AnyEnv) -> DeployedPolicy | None:
    """Return the policy of --init, if that is given."""
    initial_run = config.environment.initial_run
    if initial_run is None:
        return None
    policy = _load_stored_copy(config) or load_policy(initial_run, config.environment.allow_undelivered_run)
    if "supplied" in policy.metadata:
        raise InputError(
            f"{initial_run} calls your own Python functions, so it can't be part of another policy. "
            "To continue it, repeat its command with more --steps."
        )
    validate_spaces_match(env, policy.observation_space, policy.action_space, "the policy of --init")
    return policy


def prepare_base_policy(
    config: RunConfig, initial_policy: DeployedPolicy | None, publish_result: Publisher[OfflineResult] | None
) -> tuple[DeployedPolicy, list[str]]:
    """Return the policy that the algorithm corrects, and notes. Without --init it is learned from the log."""
    policy = _load_stored_copy(config)
    if policy is None:
        policy = initial_policy or _train_initial_policy(config, publish_result)
        _store_copy(config, policy)
    source = config.environment.initial_run or "the log"
    notes = [f"It started from the {policy.metadata['method']} policy of {source}."]
    if config.log is not None and config.log.reward is None:
        notes.append("The log has no reward, so its steps are not replayed.")
    return policy, notes


def inherit_world_model(config: RunConfig, initial_policy: DeployedPolicy, algorithm_state: Any) -> Any:
    """Return the whole training state of the --init run. `algorithm_state` is a newly initialized one."""
    latent_policy = find_policy(initial_policy.guarded_policy.policy, LatentStatePolicy)
    assert latent_policy is not None
    _validate_action_encoding(latent_policy.world_model.normalizer, algorithm_state.normalizer)
    path = Path(str(config.environment.initial_run), CHECKPOINT_FILE)
    if not path.is_file():
        raise InputError(f"--init: {path} is missing. A world model continues from a whole run directory.")
    algorithm_state = StoredCheckpoint(path).restore_state(algorithm_state)
    _store_copy(config, initial_policy)
    return algorithm_state


def _validate_action_encoding(stored: ObservationNormalizer, current: ObservationNormalizer) -> None:
    """A model's actions are relative to their bounds, and its policy's to the rate limit."""
    stored_bounds = stored.action_space.get_domain_arrays()
    current_bounds = current.action_space.get_domain_arrays()
    if (
        not np.allclose(stored_bounds, current_bounds)
        or stored.max_action_change != current.max_action_change
    ):
        raise InputError(
            "The model of --init was learned under other --bounds or --max-change. Leave --init out, "
            "and give its experience or its log as --data."
        )


def _train_initial_policy(
    config: RunConfig, publish_result: Publisher[OfflineResult] | None
) -> DeployedPolicy:
    """Run --start-with on the log. With evaluation on, it must beat the log, or the log's clone is used."""
    log = config.log
    assert log is not None
    if config.process_group.is_distributed:
        raise InputError("With several processes, learn from the log first, and give that run as --init.")
    name = "bc" if log.reward is None else config.environment.pretraining_method or "iql"
    is_compared = config.learning.enable_offline_evaluation and name not in ("auto", "bc")
    algorithm = Auto(candidates=(name,)) if is_compared else get_algorithm_class(name)()
    minutes, directory = config.budget.minutes, config.directory
    offline_config = RunConfig(
        mode=RunMode.SELECTION if isinstance(algorithm, Auto) else RunMode.OFFLINE,
        algorithm=algorithm,
        log=log,
        learning=config.learning.replace_options(history=()),
        budget=TrainingBudget(minutes=minutes and PRETRAINING_TIME_FRACTION * minutes),
        safety=config.safety,
        device=config.device,
        output=config.output.replace_options(tensorboard=False),
        directory=directory and RunDirectory(directory.path / PRETRAINING_DIRECTORY),
        on_progress=config.on_progress,
    )
    result = run_training(create_offline_trainer(offline_config), publish_result)
    if result.build_clone_policy and not result.delivery.is_loadable:
        return result.build_clone_policy()
    return result.policy


def _load_stored_copy(config: RunConfig) -> DeployedPolicy | None:
    """Its delivery decision was checked when the run started."""
    if config.directory and (path := config.directory.path / INITIAL_POLICY_FILE).exists():
        return load_policy(path, force=True)
    return None


def _store_copy(config: RunConfig, policy: DeployedPolicy) -> None:
    if config.directory:
        config.directory.write_file(
            INITIAL_POLICY_FILE, encode_policy(policy.guarded_policy, policy.metadata)
        )
