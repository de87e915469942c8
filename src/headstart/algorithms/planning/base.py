"""The interface between a planning algorithm and its trainer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from headstart.algorithms.base import (
    DISCRETE_ACTIONS,
    AlgorithmCapabilities,
    AlgorithmConfig,
    AlgorithmFamily,
)
from headstart.core.config import declare_option
from headstart.core.schema import register_schema
from headstart.search.graph import GraphCache, Node, SearchTransition
from headstart.search.rtaa import SearchGraph


class EpisodeOutcome(StrEnum):
    REACHED = "reached"
    UNREACHABLE = "unreachable"  # the search graph has no path to the goal
    STEP_LIMIT = "capped"  # `max_steps` ran out
    ENDED = "ended"  # the environment terminated or truncated the episode
    STOPPED = "stopped"  # by a budget or an exception


class EpisodePurpose(StrEnum):
    GOAL = "goal"  # one of the repetitions that the user asked for
    TRAINING = "training"
    TRIAL = "trial"  # part of the line search of ILC
    TEST = "test"


@register_schema("planning.episode")
class PlanningEpisode(NamedTuple):
    """The summary of one episode on the real system."""

    outcome: EpisodeOutcome
    steps: int
    cost: float
    final_heuristic: float  # at the last state
    discrepancy_count: int  # steps on which the model's prediction was wrong
    purpose: EpisodePurpose = EpisodePurpose.GOAL

    @property
    def reached(self) -> bool:
        return self.outcome is EpisodeOutcome.REACHED

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        """Construct from field values whose enums have become strings."""
        episode = cls(*values)
        return episode._replace(
            outcome=EpisodeOutcome(episode.outcome), purpose=EpisodePurpose(episode.purpose)
        )


class ComponentName(StrEnum):
    """The stored keys of an agent's components. Algorithms share them, to warm-start from each other."""

    VALUE_FUNCTION = "value_function"
    VALUE_BUFFER = "value_buffer"
    CMAX_VALUE_FUNCTION = "cmax_value_function"
    CMAX_VALUE_BUFFER = "cmax_value_buffer"
    DISCREPANCY_VALUE_TABLE = "discrepancy_value_table"
    DISCREPANCY_VALUE_NETWORK = "discrepancy_value_network"
    ACTION_VALUE_TABLE = "action_value_table"
    ACTION_VALUE_NETWORK = "action_value_network"
    REAL_BUFFER = "real_buffer"
    DYNAMICS_CORRECTION = "dynamics_correction"
    LEARNED_DYNAMICS = "learned_dynamics"
    TRAINING_PROGRESS = "training_progress"


class StatefulComponent(Protocol):
    """A part of an agent that is stored. Its state consists of schema classes, containers and nodes."""

    def get_state(self) -> Any: ...

    def restore_state(self, state: Any, is_resuming: bool) -> None:
        """Unless `is_resuming`, `state` is from another run, and possibly from another algorithm."""


@register_schema("planning.action_value_table_state")
class ActionValueTableState(NamedTuple):
    table: dict[Any, Any]  # by node, or by (node, action)
    recent_transitions: Sequence[SearchTransition] = ()


class PlanningAgent(ABC):
    """The mutable state of a planning algorithm during a run."""

    search_graph: SearchGraph  # the edges that it plans with
    components: dict[ComponentName, StatefulComponent]

    @abstractmethod
    def select_action(self, node: Node) -> int | None:
        """Return an action index, or None if no path leads from `node` to the goal."""

    @abstractmethod
    def observe_transition(self, transition: SearchTransition) -> None:
        """Learn from a step of the real system."""

    def start_episode(self, previous_episodes: Sequence[PlanningEpisode]) -> None:
        """`previous_episodes` are the completed goal episodes if this is one too, and otherwise empty."""
        self.search_graph.invalidate_cache()

    def record_discrepancy(self, transition: SearchTransition) -> None:  # noqa: B027 (an optional hook)
        """Handle a mispredicted step of this run, before `observe_transition`, or of a stored run."""

    @property
    def update_count(self) -> int:
        return 0

    def get_metrics(self) -> dict[str, float]:
        return {}


class Planner(AlgorithmConfig, ABC):
    """The options of a planning algorithm, and a factory for its agent."""

    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.PLANNING, action_kinds=DISCRETE_ACTIONS)
    is_episodic: ClassVar[bool] = False  # whether it trains over many episodes before its goal episodes

    tolerance: float | None = declare_option(
        None,
        "Prediction error that counts as a discrepancy. "
        "Default: a quarter of a typical step; any error for discrete states.",
        above=0,
    )

    @abstractmethod
    def create_agent(self, graph_cache: GraphCache, rng: np.random.Generator) -> PlanningAgent: ...

    def prefer_value_network(self) -> Self:
        """Return this planner with `values="auto"` resolved to a network, so that it can load one."""
        return self.replace_options(values="network") if self.get_options().get("values") == "auto" else self


def drop_nan_metrics(**metrics: float) -> dict[str, float]:
    """Omit the metrics that have not been computed yet."""
    return {name: value for name, value in metrics.items() if not math.isnan(value)}
