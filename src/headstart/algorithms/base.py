"""The interface between an algorithm and the training loops."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from headstart.core.config import Config
from headstart.core.errors import InputError
from headstart.core.spaces import ActionKind
from headstart.core.task_spec import TaskSpec
from headstart.core.updates import TrainingPhase
from headstart.data.log import Log
from headstart.policies.base import Policy

CONTINUOUS_ACTIONS = (ActionKind.CONTINUOUS,)
DISCRETE_ACTIONS = (ActionKind.DISCRETE,)
ALL_ACTIONS = (ActionKind.CONTINUOUS, ActionKind.DISCRETE)


class AlgorithmFamily(StrEnum):
    """The group under which `headstart methods` lists an algorithm."""

    OFFLINE = "offline"
    ONLINE = "online"
    WORLD_MODEL = "world"
    RESIDUAL = "residual"
    PLANNING = "planning"


@dataclass(frozen=True, kw_only=True)
class AlgorithmCapabilities:
    """What an algorithm supports and needs. Trainers branch on this, never on the algorithm's class."""

    family: AlgorithmFamily
    action_kinds: tuple[ActionKind, ...]
    needs_reward: bool = True
    learns_from_sequences: bool = False  # its batches are [time, batch] windows
    supports_held_actions: bool = False  # it can learn from steps shorter than its control period
    observes_timestep: bool = False  # online: its observations include the step index of the episode
    has_recurrent_policy: bool = False  # online: the collector must keep its policy's state

    @property
    def learns_offline(self) -> bool:
        return self.family in (AlgorithmFamily.OFFLINE, AlgorithmFamily.WORLD_MODEL)

    @property
    def learns_online(self) -> bool:
        return self.family not in (AlgorithmFamily.OFFLINE, AlgorithmFamily.PLANNING)


class AlgorithmConfig(Config):
    """The options of anything that the registry lists: an `Algorithm`, a planner or `auto`."""

    name: ClassVar[str]
    summary: ClassVar[str]
    capabilities: ClassVar[AlgorithmCapabilities]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def preset(cls, name: str, **options: Any) -> Self:
        """Construct from a named set of options, such as "paper", overridden by `options`."""
        if name not in cls.presets:
            hint = f"Choose from {', '.join(cls.presets)}." if cls.presets else "It has no presets."
            raise InputError(f"--preset: {cls.name} has no preset {name!r}. {hint}")
        return cls(**{**cls.presets[name], **options})


class Algorithm[State](AlgorithmConfig, ABC):
    """Immutable options, and pure functions over a state, which is a pytree of arrays."""

    @abstractmethod
    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> State:
        """Return the state before training. Weights are drawn with NumPy, which needs no compilation."""

    def fit_initial_models(self, state: State, log: Log, rows: NDArray[np.intp] | None, seed: int) -> State:
        """Add to an initial `state` what is fitted to `log` without updates: to its `rows`, or to all."""
        return state

    @abstractmethod
    def get_phases(self) -> Sequence[TrainingPhase[State]]: ...

    @abstractmethod
    def build_policy(self, state: State) -> Policy: ...

    def validate_task(self, task: TaskSpec) -> None:
        """Raise `InputError` for a task that this algorithm can't learn."""
        capabilities = self.capabilities
        if task.action_space.kind not in capabilities.action_kinds:
            raise InputError(
                f"{self.name} needs {' or '.join(capabilities.action_kinds)} actions, and these are "
                f"{task.action_space.kind}. `headstart methods` lists the methods that fit."
            )
        if not capabilities.needs_reward:
            return
        if task.statistics.reward is None:
            raise InputError(f"{self.name} needs a reward, and the log has none. Give --hold or --reward.")
        if task.steps_per_period > 1 and not capabilities.supports_held_actions:
            raise InputError(
                f"The logged actions change within each --period ({task.steps_per_period} rows), and "
                f"{self.name} needs one action per period. Omit --period, or use the model-based moose."
            )
