"""The result of a planning run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headstart import __version__
from headstart.algorithms.planning.base import EpisodeOutcome, PlanningEpisode
from headstart.search.graph import GraphCache, SearchTransition
from headstart.storage.run_directory import TableRow
from headstart.storage.run_kind import RunKind
from headstart.training.planning.episode_runner import EpisodeRunner
from headstart.training.planning.planner_file import encode_planner_file
from headstart.training.planning.planner_state import serialize_agent

if TYPE_CHECKING:
    from headstart.envs.planning.base import PlanningEnvironment

OUTCOME_TEMPLATES = {
    EpisodeOutcome.REACHED: "reached the goal in {steps:,} steps, at a cost of {cost:.6g}.",
    EpisodeOutcome.UNREACHABLE: (
        "stopped after {steps:,} steps: by the model and what was seen, no way leads to the goal."
    ),
    EpisodeOutcome.STEP_LIMIT: "had not reached the goal when it was cut off after {steps:,} steps.",
    EpisodeOutcome.ENDED: (
        "had not reached the goal when the environment ended the episode, after {steps:,} steps."
    ),
    EpisodeOutcome.STOPPED: "was stopped after {steps:,} steps, short of the goal.",
}


@dataclass(frozen=True)
class Journey:
    """What `hs.reach_goal` and `hs.reach_goal_in` return."""

    attempts: Sequence[PlanningEpisode]  # the goal episodes, one per repetition
    repetitions: int  # the requested number
    path: Path | None  # the run directory
    notes: Sequence[str]
    runner: EpisodeRunner = field(repr=False)

    @property
    def reached(self) -> bool:
        """Whether every requested repetition reached the goal."""
        return sum(episode.reached for episode in self.attempts) >= self.repetitions

    @property
    def steps(self) -> int:
        """The total steps of `attempts`."""
        return sum(episode.steps for episode in self.attempts)

    @property
    def cost(self) -> float:
        """The total cost of `attempts`."""
        return sum(episode.cost for episode in self.attempts)

    @property
    def outcome(self) -> EpisodeOutcome:
        """The outcome of the last attempt."""
        return self.attempts[-1].outcome if self.attempts else EpisodeOutcome.STOPPED

    @property
    def route(self) -> list[Any]:
        """The states of the last attempt."""
        return self.runner.history.last_trajectory

    @property
    def first_route(self) -> list[Any]:
        """The states of the run's first attempt, or [] if it is also the last."""
        return self.runner.history.first_trajectory

    @property
    def mistakes(self) -> list[tuple[Any, Any]]:
        """The (state, action) pairs that the model mispredicted, including those loaded from other runs."""
        actions = self.graph_cache.actions
        return [(step.node.state, actions[step.action]) for step in self.discrepancy_transitions]

    @property
    def discrepancy_transitions(self) -> list[SearchTransition]:
        """The latest transition of each pair in `mistakes`."""
        return list(self.runner.discrepancies.values())

    @property
    def metrics(self) -> list[TableRow]:
        """The rows of metrics.csv: one per attempt and one per epoch."""
        return self.runner.metrics

    @property
    def real_steps(self) -> int:
        """The steps of the real system over the whole run, including training."""
        return self.runner.history.real_step_count

    @property
    def model_steps(self) -> int:
        return self.graph_cache.model_step_count

    @property
    def settings(self) -> dict[str, Any]:
        """The planner's options, by public key."""
        return self.runner.planner.get_options()

    @property
    def graph_cache(self) -> GraphCache:
        return self.runner.graph_cache

    @property
    def environment(self) -> PlanningEnvironment | None:
        """The built-in task, if the run was on one."""
        return self.runner.problem.environment

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.to_summary()

    def to_summary(self) -> dict[str, Any]:
        """Return the content of summary.json. Its `attempts` include those before the run was resumed."""
        runner = self.runner
        return {
            "kind": RunKind.PLANNING.value,
            "method": runner.planner.name,
            "reached": self.reached,
            "outcome": self.outcome.value,
            "finding": self._describe_outcome(),
            "steps": self.steps,
            "cost": self.cost,
            "real_steps": self.real_steps,
            "model_steps": self.model_steps,
            "updates": runner.agent.update_count,
            "seconds": round(runner.history.elapsed_seconds, 3),
            "wrong_places": len(runner.discrepancies),
            "attempts": [
                {
                    "outcome": episode.outcome.value,
                    "steps": episode.steps,
                    "cost": episode.cost,
                    "mistakes": episode.discrepancy_count,
                }
                for episode in runner.history.goal_episodes
            ],
            "seed": runner.seed,
            "notes": list(self.notes),
            "version": __version__,
        }

    def encode_policy(self) -> bytes:
        """Return the content of policy.safetensors: what another run can warm-start from."""
        settings = {"method": self.runner.planner.name} | self.settings
        return encode_planner_file(serialize_agent(self.runner), settings)

    def _describe_outcome(self) -> str:
        if not self.attempts:
            return "It was stopped before it made an attempt at the goal."
        first, last = self.attempts[0], self.attempts[-1]
        last_description = OUTCOME_TEMPLATES[last.outcome].format(steps=last.steps, cost=last.cost)
        if len(self.attempts) == 1:
            return f"It {last_description}"
        success_count = sum(episode.reached for episode in self.attempts)
        return (
            f"{success_count} of {len(self.attempts)} attempts reached the goal. "
            f"The first took {first.steps:,} steps, at a cost of {first.cost:.6g}. "
            f"The last {last_description}"
        )
