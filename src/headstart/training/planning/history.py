"""The log of a planning run."""

from dataclasses import dataclass, field
from typing import Any

from headstart.algorithms.planning.base import EpisodeOutcome, EpisodePurpose, PlanningEpisode
from headstart.core.schema import register_schema


@register_schema("planning.history")
@dataclass
class PlanningHistory:
    """Everything that has happened in a run, including before it was resumed."""

    episodes: list[PlanningEpisode] = field(default_factory=list)
    last_trajectory: list[Any] = field(default_factory=list)  # the states of the latest goal episode
    first_trajectory: list[Any] = field(default_factory=list)  # of the first one, once there is a second
    real_step_count: int = 0
    completed_epoch_count: int | None = None  # None until the initial parameters have been scored
    elapsed_seconds: float = 0.0

    @property
    def goal_episodes(self) -> list[PlanningEpisode]:
        return [episode for episode in self.episodes if episode.purpose is EpisodePurpose.GOAL]

    def get_completed_goal_episodes(self, first_index: int = 0) -> list[PlanningEpisode]:
        """Return the goal episodes from `first_index` on that no budget or exception stopped."""
        episodes = self.goal_episodes[first_index:]
        return [episode for episode in episodes if episode.outcome is not EpisodeOutcome.STOPPED]
