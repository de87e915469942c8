"""Loading the policy of a run, subject to its delivery decision."""

import importlib
import os
import pkgutil
from pathlib import Path
from typing import Any

from headstart import policies
from headstart.algorithms.registry import METHODS
from headstart.core.config_file import read_config_file
from headstart.core.errors import InputError
from headstart.core.spaces import is_numeric
from headstart.evaluation.decision import Verdict
from headstart.evaluation.delivery import Delivery, EvaluationStatus
from headstart.export.deployed_policy import DeployedPolicy
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.policy_file import read_policy
from headstart.storage.run_directory import (
    CONFIG_FILE,
    SUMMARY_FILE,
    RunDirectory,
    find_policy_file,
    is_planner_run,
)

FORCE_HINT = "give --force, or in Python use hs.load(run, force=True)"


def load_policy(run: str | os.PathLike[str], force: bool = False) -> DeployedPolicy:
    """Load a run directory or a policy file. Results of the user's functions are inputs of this policy.

    An `auto` run that delivered no controller is refused unless `force` is true.
    """
    path = find_policy_file(run)
    if is_planner_run(path):
        raise InputError(f"{run} is a planner's run, which has no policy: give it to reach_goal as init=.")
    register_policy_schemas()
    guarded_policy, metadata = read_policy(path)
    with wrap_file_errors(path, Exception):  # its parts may not fit together
        policy = DeployedPolicy(guarded_policy, metadata)
    if not force:
        read_delivery(path, policy).validate_loadable(run, FORCE_HINT)
    return policy


def register_policy_schemas() -> None:
    """Import every module that defines a class which a policy file may contain."""
    METHODS.register_policy_schemas()
    for module in pkgutil.iter_modules(policies.__path__):
        importlib.import_module(f"{policies.__name__}.{module.name}")


def read_delivery(path: Path, policy: DeployedPolicy) -> Delivery:
    """Return the delivery decision for `policy`, which was read from `path`."""
    metadata = policy.metadata
    if "delivery" in metadata:
        with wrap_file_errors(path, Exception):
            return Delivery.from_dict(metadata["delivery"])
    return (
        _infer_delivery(path, policy) if "verdict" in metadata else Delivery(EvaluationStatus.NOT_EVALUATED)
    )


def _infer_delivery(path: Path, policy: DeployedPolicy) -> Delivery:
    """Format 1 stored only the verdict. The run's other files give the method and the reward."""
    record: dict[str, Any] = {}
    if path.with_name(SUMMARY_FILE).is_file():
        record = RunDirectory(path.parent).read_summary()
    elif path.with_name(CONFIG_FILE).is_file():
        record = read_config_file(path.with_name(CONFIG_FILE))
    with wrap_file_errors(path, Exception):
        data = record.get("data")
        has_reward = not isinstance(data, dict) or data["mean_return"] is not None
        is_enabled = policy.metadata["settings"].get("judge", True)
        applies = is_enabled and has_reward and is_numeric(policy.observation_space)
        verdict = Verdict.from_dict(policy.metadata["verdict"] | {"applies": applies})
        return Delivery.from_verdict(verdict, record.get("method") == "auto", force_onnx=False)
