"""A log with its splits and the user's requirements: all that is shared by the algorithms trained on it."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.pid.problem import ControlProblem, has_setpoints
from headstart.core.history import HistoryLengths
from headstart.core.spaces import ActionKind, is_numeric
from headstart.core.task_spec import TaskSpec
from headstart.data.lags import RequiredHistoryLengths, select_history_lengths
from headstart.data.log import Log
from headstart.data.prepare import add_constraint_penalty, prepare_log
from headstart.data.splits import DataSplit, create_blocks, split_log
from headstart.evaluation.decision import SkipReason
from headstart.evaluation.evaluator import get_skip_reason
from headstart.policies.safety_config import SafetyConfig
from headstart.training.checkpoint import RunIdentity
from headstart.training.config import RunConfig
from headstart.training.options import LearningConfig

EVALUATION_DISABLED = SkipReason("Evaluation was switched off by --no-judge.", verdict_applies=False)


@dataclass(frozen=True)
class OfflineTask:
    source_log: Log  # as it was read
    learning: LearningConfig = field(default_factory=LearningConfig)
    safety: SafetyConfig = field(default_factory=SafetyConfig)
    pid: PIDConfig = field(default_factory=PIDConfig)

    @classmethod
    def from_config(cls, config: RunConfig) -> Self:
        assert config.log is not None
        log = config.log if config.env is None else adopt_environment_actions(config.env, config.log)
        safety = config.safety.resolve_names(log.observation_space, log.action_space)
        return cls(log, config.learning, safety, PIDConfig.from_options(config.algorithm.get_options()))

    @cached_property
    def log(self) -> Log:
        """The log that is learned from."""
        return prepare_log(self.source_log)

    @cached_property
    def spec(self) -> TaskSpec:
        return self.log.build_task_spec()

    @cached_property
    def control_problem(self) -> ControlProblem | None:
        """None unless the objective has setpoints, and observations and actions are continuous."""
        if not has_setpoints(self.log):
            return None
        return ControlProblem(self.source_log, self.pid, self.safety.max_change, self.learning.seed)

    @property
    def regulation_problem(self) -> ControlProblem | None:
        """The control problem, if every policy must pass the closed-loop evaluation on it."""
        problem = self.control_problem
        return problem if problem and problem.is_regulation else None

    @property
    def inferred_range_names(self) -> list[str]:
        """The exogenous observations whose valid range comes from the log."""
        return [name for name in self.log.exogenous if name not in self.safety.valid]

    @cached_property
    def skip_reason(self) -> SkipReason | None:
        """Why no data is held out and no estimate is made, if so."""
        if not self.learning.enable_offline_evaluation:
            return EVALUATION_DISABLED
        return get_skip_reason(self.log, self._split)

    @cached_property
    def required_history(self) -> RequiredHistoryLengths:
        """The history lengths that the plant needs, estimated without the test split."""
        if not is_numeric(self.log.observation_space):
            return RequiredHistoryLengths()
        if self._split is None:
            return select_history_lengths(self.log, create_blocks(self.log))
        return select_history_lengths(self.log, self._split.merge_validation_into_training().training_blocks)

    def replace_seed(self, seed: int) -> Self:
        """Return a copy with another seed. It shares the cached properties that don't depend on that."""
        task = copy.copy(self)
        vars(task)["learning"] = self.learning.replace_options(seed=seed)
        vars(task).pop("control_problem", None)
        return task

    def get_split(self, has_validation: bool) -> DataSplit | None:
        """Return None if nothing is held out. Without `has_validation`, those blocks are trained on."""
        if self.skip_reason or self._split is None:
            return None
        return self._split if has_validation else self._split.merge_validation_into_training()

    def get_history_lengths(self, defaults_to_auto: bool = False) -> HistoryLengths:
        """Resolve `--history`."""
        requested = self.learning.history or ("auto" if defaults_to_auto else 0,)
        if "auto" in requested:
            return self.required_history.policy
        return HistoryLengths(int(requested[0]), int(requested[-1]))

    def build_identity(self, config: RunConfig) -> RunIdentity:
        algorithm, process_group = config.algorithm, config.process_group
        settings: dict[str, Any] = {"method": algorithm.name}
        settings |= self.learning.get_options() | algorithm.get_options() | self.safety.get_options()
        if process_group.is_distributed:
            settings["processes"] = process_group.size
        return RunIdentity(settings, {"data hash": self._content_hash}, v1_fingerprint=self._content_hash)

    @cached_property
    def _content_hash(self) -> str:
        return add_constraint_penalty(self.log).content_hash()

    @cached_property
    def _split(self) -> DataSplit | None:
        return split_log(self.log)


def get_source_options(config: RunConfig) -> dict[str, Any]:
    """Return the options of config.toml that name the method, the log and the environment."""
    assert config.log is not None
    options = {"method": config.algorithm.name, **config.log.read_options}
    if config.env is None:
        return options
    from headstart.envs.adapter import get_environment_options

    return options | get_environment_options(config.env)


def adopt_environment_actions(env: Any, log: Log) -> Log:
    """Return `log` with the environment's choices, or with its bounds wherever the log's were inferred."""
    from headstart.envs import adapter  # Gymnasium is slow to import

    with adapter.open_environment(env) as environment:
        adapter.validate_spaces_match(environment, log.observation_space, log.action_space, "the log")
        declared = adapter.get_action_space(environment).replace_names(log.action_space.names)
    if declared.kind is ActionKind.DISCRETE:
        return replace(log, action_space=declared)
    bounds = declared.describe_actions()["bounds"]
    return log.apply_action_bounds({name: tuple(bounds[name]) for name in log.actions_with_inferred_bounds})
