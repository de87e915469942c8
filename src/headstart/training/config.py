"""`RunConfig`, and its construction from the flat options of the command, a TOML file, a sweep or Python."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headstart.algorithms.auto import Auto
from headstart.algorithms.base import AlgorithmConfig, AlgorithmFamily
from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.registry import get_algorithm_class
from headstart.core.config import Config, format_flag
from headstart.core.config_file import parse_env_options
from headstart.core.errors import InputError
from headstart.core.option_values import Range
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.data.read import read_log
from headstart.parallel.executor_config import ExecutorConfig
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.policies.safety_config import SafetyConfig
from headstart.storage.migrations.v1 import drop_retired_options
from headstart.storage.run_directory import RunDirectory
from headstart.training.device_selection import validate_device_choice
from headstart.training.events import ProgressCallback, ignore_progress
from headstart.training.options import (
    DeviceConfig,
    EnvironmentConfig,
    LearningConfig,
    OutputConfig,
    TrainingBudget,
)
from headstart.training.planning.config import PlanningConfig

if TYPE_CHECKING:
    from headstart.export.deployed_policy import DeployedPolicy

type PolicyCallback = Callable[[DeployedPolicy], Mapping[str, float] | None]

COMMON_KEYS = ("method", "env", "out", "preset", "config")
PLANNER_KEYS = ("model", "env_option", "init")
LEARNER_KEYS = ("data", "controller", "features")
PLANNER_GROUPS = (PlanningConfig, TrainingBudget)
LEARNER_GROUPS = (LearningConfig, TrainingBudget, OutputConfig, DeviceConfig, SafetyConfig, EnvironmentConfig)


class RunMode(Enum):
    """Which trainer runs."""

    OFFLINE = auto()
    SELECTION = auto()  # `auto` on a log
    ONLINE = auto()
    PLANNING = auto()


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that was requested of one run."""

    mode: RunMode
    algorithm: AlgorithmConfig
    log: Log | None = None
    env: Any = None  # a Gymnasium id or instance. Offline, it only declares the action space
    action_bounds: Mapping[str, Range] = field(default_factory=dict)
    controller: Any = None  # the user's functions, or their `module:name`
    features: Any = None

    learning: LearningConfig = field(default_factory=LearningConfig)
    budget: TrainingBudget = field(default_factory=TrainingBudget)
    safety: SafetyConfig = field(default_factory=SafetyConfig)
    environment: EnvironmentConfig = field(default_factory=EnvironmentConfig)
    output: OutputConfig = field(default_factory=OutputConfig)
    device: DeviceConfig = field(default_factory=DeviceConfig)
    execution: ExecutorConfig = field(default_factory=ExecutorConfig)
    directory: RunDirectory | None = None

    # Planning only.
    planning: PlanningConfig = field(default_factory=PlanningConfig)
    model: Any = None
    env_options: Mapping[str, Any] = field(default_factory=dict)
    planner_init: Any = None  # an earlier run's directory or result

    # Not options: how the caller takes part.
    callback: PolicyCallback | None = None
    on_progress: ProgressCallback = ignore_progress
    process_group: ProcessGroup = SINGLE_PROCESS
    start_time: float = field(default_factory=time.monotonic)  # from which --minutes counts

    def get_repeatable_options(self) -> dict[str, Any]:
        """Return the options for config.toml that may change when a run resumes."""
        switches = {key: True for key, value in self.output.get_options().items() if value is True}
        return switches | self.budget.get_active_options()


def parse_run_config(options: Mapping[str, Any], **hooks: Any) -> RunConfig:
    """Convert and cross-check flat options, read the log, and select the mode.

    Args:
        options: By public key; None means unset. `method` is a name or an instance, and `data` is a
            `Log` or paths to read with the log options. Keys of other commands are ignored.
        hooks: The `callback`, `on_progress` and `process_group` of `RunConfig`.
    """
    options = {key: value for key, value in options.items() if value is not None}
    algorithm = create_algorithm(options)
    common = dict(
        algorithm=algorithm,
        env=options.get("env"),
        budget=TrainingBudget.from_options(options),
        output=OutputConfig.from_options(options),
        directory=RunDirectory(Path(options["out"])) if "out" in options else None,
        **hooks,
    )
    if is_planner(type(algorithm)):
        return RunConfig(
            mode=RunMode.PLANNING,
            planning=PlanningConfig.from_options(options),
            model=options.get("model"),
            env_options=parse_env_options(options),
            planner_init=options.get("init"),
            **common,
        )
    if _is_run_path(options.get("controller")):
        if "init" in options:
            raise InputError("--init and --controller each name the initial policy. Give one.")
        options["init"] = options.pop("controller")
        if isinstance(algorithm, Auto) and not algorithm.candidates:  # with any, the online trainer refuses
            common["algorithm"] = get_algorithm_class("residual")(**algorithm.get_network_options())
    bounds, log = LogOptions(bounds=options.get("bounds")).bounds, read_data_option(options)
    config = RunConfig(
        mode=RunMode.OFFLINE,
        log=None if log is None else log.apply_action_bounds(bounds),
        action_bounds=bounds,
        controller=options.get("controller"),
        features=options.get("features"),
        learning=LearningConfig.from_options(options),
        safety=SafetyConfig.from_options(options),
        environment=EnvironmentConfig.from_options(options),
        device=DeviceConfig.from_options(options),
        execution=ExecutorConfig.from_options(options),
        **common,
    )
    config = replace(config, mode=_select_mode(config))
    _validate_run_config(config)
    return config


def create_algorithm(options: Mapping[str, Any]) -> AlgorithmConfig:
    """Return `options["method"]`, constructed from `options` and any `preset` if it is a name."""
    if isinstance(method := options["method"], AlgorithmConfig):
        return method
    algorithm_class = get_algorithm_class(str(method))
    own_options = algorithm_class.select_options(options)
    if "preset" in options:
        return algorithm_class.preset(options["preset"], **own_options)
    return algorithm_class(**own_options)


def read_data_option(options: Mapping[str, Any]) -> Log | None:
    """Return the log that `options["data"]` is or names, if any."""
    data, log_options = options.get("data"), LogOptions.select_options(options)
    if data is not None:
        return data if isinstance(data, Log) else read_log(data, **log_options)
    if "env" in options and (unused := [key for key in log_options if key != "bounds"]):
        raise InputError(f"{format_flag(unused[0])} is a log option, so it requires --data.")
    return None


def is_planner(algorithm_class: type[AlgorithmConfig]) -> bool:
    return algorithm_class.capabilities.family is AlgorithmFamily.PLANNING


def validate_option_keys(options: Mapping[str, Any], source: object, *extra_groups: type[Config]) -> None:
    """Refuse keys that `train METHOD` does not take. `source` names the file or function, for the error."""
    algorithm_class = get_algorithm_class(str(options["method"]))
    keys: tuple[str, ...] = PLANNER_KEYS if is_planner(algorithm_class) else LEARNER_KEYS
    groups = PLANNER_GROUPS if is_planner(algorithm_class) else (*LEARNER_GROUPS, LogOptions)
    known = [*COMMON_KEYS, *keys]
    known += [
        key for group in (*groups, algorithm_class, *extra_groups) for key in group.get_declared_options()
    ]
    for key in drop_retired_options(options):  # config.toml of an earlier release still repeats its run
        if key not in known:
            hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(key, known, 1))
            raise InputError(f"{source}: {key!r} is not an option of `train {algorithm_class.name}`.{hint}")


def _is_run_path(controller: Any) -> bool:
    return isinstance(controller, str | os.PathLike) and Path(controller).exists()


def _list_online_keys(config: RunConfig) -> list[str]:
    """Return the given options that only a run in an environment takes."""
    functions = {"controller": config.controller, "features": config.features}
    return [*config.environment.get_active_options(), *(key for key, x in functions.items() if x is not None)]


def _select_mode(config: RunConfig) -> RunMode:
    if isinstance(config.algorithm, Auto):
        # With a log, auto steps the environment only if an option asks for that.
        is_asked_to_step = config.log is None or config.budget.steps or _list_online_keys(config)
        return RunMode.ONLINE if config.env is not None and is_asked_to_step else RunMode.SELECTION
    capabilities = config.algorithm.capabilities
    if not capabilities.learns_online:
        return RunMode.OFFLINE
    has_only_log = config.env is None and config.log is not None
    return RunMode.OFFLINE if capabilities.learns_offline and has_only_log else RunMode.ONLINE


def _validate_run_config(config: RunConfig) -> None:
    name = config.algorithm.name
    validate_device_choice(config.device.choice)
    for key, value in (
        ("tensorboard", config.output.use_tensorboard),
        ("video", config.environment.video_interval),
    ):
        if value and config.directory is None:
            raise InputError(f"{format_flag(key)} writes into the run directory. Name one with --out.")
    if config.execution.get_active_options() and config.mode is not RunMode.SELECTION:
        raise InputError(
            "--workers and --cluster distribute the candidates of auto on a log. For seeds, add --seeds."
        )
    if config.mode is RunMode.ONLINE:
        if config.env is None:
            raise InputError(f"{name} learns in an environment. Give one with --env.")
        if isinstance(config.algorithm, Auto) and config.algorithm.pid != PIDConfig():
            raise InputError("Options of PID design, such as --max-sensitivity, need a log and no --steps.")
        return
    if config.log is None:
        raise InputError(f"{name} learns from a log. Give one with --data.")
    if config.algorithm.get_options().get("action_repeat", 1) > 1:
        raise InputError("--action-repeat needs --env: in a log, each step has its own action.")
    if online_keys := _list_online_keys(config):
        raise InputError(
            f"{format_flag(online_keys[0])} is for an environment: give an online method, and --env."
        )
    if config.mode is RunMode.SELECTION and config.process_group.is_distributed:
        raise InputError(
            "On a log, auto trains several learners: distribute them with --workers or --cluster."
        )
