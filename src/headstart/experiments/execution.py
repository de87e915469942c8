"""Executing one run: the trainer for its mode, and the publisher for its result.

Trainers are imported on use, because each mode needs libraries that the others don't.
"""

from typing import TYPE_CHECKING, Any

import jax

from headstart.training.config import RunConfig, RunMode
from headstart.training.runner import run_training

if TYPE_CHECKING:
    from headstart.training.planning.result import Journey
    from headstart.training.results import PolicyResult, Run


def execute_run(config: RunConfig) -> dict[str, Any]:
    """Execute a run of any mode, and return its summary."""
    return (execute_planning_run if config.mode is RunMode.PLANNING else execute_policy_run)(config).summary


def execute_policy_run(config: RunConfig) -> Run:
    """Only the updates may use a GPU. The rest is many small programs, which are faster on the CPU."""
    with jax.default_device(None if config.process_group.is_distributed else "cpu"):
        return _train_policy(config)


def _train_policy(config: RunConfig) -> Run:
    from headstart.experiments.artifacts import publish_offline_result, publish_policy_result
    from headstart.training.offline.factory import create_offline_trainer

    if config.mode is RunMode.ONLINE:
        from headstart.training.online.trainer import open_online_trainer

        with open_online_trainer(config, publish_offline_result) as trainer:
            return _create_run(run_training(trainer, publish_policy_result), config)
    return _create_run(run_training(create_offline_trainer(config), publish_offline_result), config)


def execute_planning_run(config: RunConfig) -> Journey:
    from headstart.experiments.planning_artifacts import publish_planning_result
    from headstart.training.planning.trainer import open_planning_trainer

    with open_planning_trainer(config) as trainer:
        return run_training(trainer, publish_planning_result)


def _create_run(result: PolicyResult, config: RunConfig) -> Run:
    from headstart.training.results import Run

    path = config.directory.path if config.directory else None
    return Run(result.policy, result.to_summary(), result.metrics, path, result.episodes)
