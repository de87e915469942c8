"""The progress of an online run, and its stored form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from headstart.algorithms.online.base import EpisodeRecord
from headstart.storage.run_directory import TableRow

RECENT_EPISODE_COUNT = 10

# Stored keys, which are part of the file format, and the attributes that they hold.
_COUNTER_ATTRIBUTES = {
    "real_step_count": "real_step_count",
    "decision_count": "decision_count",
    "started_episode_count": "started_episode_count",
    "update_count": "update_count",
    "scheduled_update_count": "scheduled_update_count",
    "last_scheduled_decision_count": "last_scheduled_decision_count",
    "seconds": "seconds",
    "replayed_step_count": "replayed_step_count",
    "terminates_at_goal": "terminates_at_goal",
}
_FINISHED_EPISODE_ATTRIBUTES = {
    "real_step_count": "real_step_count",
    "length": "length",
    "total_reward": "total_reward",
    "success": "success",
    "fallback_step_count": "fallback_step_count",
    "base_step_count": "base_step_count",
    "trial_index": "trial_index",
}
_UNFINISHED_EPISODE_ATTRIBUTES = {
    "episode_index": "episode_index",
    "length": "length",
    "fallback_step_count": "fallback_step_count",
    "policy_state": "policy_state",
}


class UnfinishedEpisode(NamedTuple):
    """What resuming needs of an episode in progress, besides its transitions in the replay buffer."""

    episode_index: int
    length: int
    fallback_step_count: int
    policy_state: list[float]


@dataclass
class OnlineCounters:
    real_step_count: int = 0  # steps of the environment
    decision_count: int = 0  # actions selected, each held for `action_repeat` steps
    started_episode_count: int = 0
    update_count: int = 0
    scheduled_update_count: int = 0  # updates that are due after the steps so far, including finished ones
    last_scheduled_decision_count: int = 0  # `decision_count` when an episode last scheduled updates
    seconds: float = 0.0
    replayed_step_count: int = 0  # steps repeated on resuming, to restore the environment's state
    terminates_at_goal: bool = False  # whether an episode has been seen to end by reaching its goal
    unfinished_episodes: list[UnfinishedEpisode | None] = field(default_factory=list)  # by environment
    finished_episodes: list[EpisodeRecord] = field(default_factory=list)

    @property
    def recent_return(self) -> float | None:
        returns = [episode.total_reward for episode in self.finished_episodes[-RECENT_EPISODE_COUNT:]]
        return sum(returns) / len(returns) if returns else None

    def to_progress(self) -> dict[str, Any]:
        """Return the counters as JSON, under their stored keys."""
        return {
            **_encode_attributes(self, _COUNTER_ATTRIBUTES),
            "unfinished_episodes": [
                episode and _encode_attributes(episode, _UNFINISHED_EPISODE_ATTRIBUTES)
                for episode in self.unfinished_episodes
            ],
            "finished_episodes": [
                _encode_attributes(episode, _FINISHED_EPISODE_ATTRIBUTES)
                for episode in self.finished_episodes
            ],
        }

    @classmethod
    def from_progress(cls, progress: Mapping[str, Any]) -> Self:
        """The inverse of `to_progress`. An absent key takes its default."""
        return cls(
            **_decode_attributes(progress, _COUNTER_ATTRIBUTES),
            unfinished_episodes=[
                stored and UnfinishedEpisode(**_decode_attributes(stored, _UNFINISHED_EPISODE_ATTRIBUTES))
                for stored in progress.get("unfinished_episodes", ())
            ],
            finished_episodes=[
                EpisodeRecord(**_decode_attributes(stored, _FINISHED_EPISODE_ATTRIBUTES))
                for stored in progress.get("finished_episodes", ())
            ],
        )

    def build_episode_table(self) -> list[TableRow]:
        """Return the rows of episodes.csv. `success` is omitted where the environment does not report it."""
        rows = (
            {
                "real_steps": episode.real_step_count,
                "length": episode.length,
                "return": episode.total_reward,
                "success": episode.success,
                "fallback_steps": episode.fallback_step_count,
                "base_steps": episode.base_step_count,
                "trial": episode.trial_index,
            }
            for episode in self.finished_episodes
        )
        return [{column: value for column, value in row.items() if not math.isnan(value)} for row in rows]


def _encode_attributes(instance: object, attributes: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, name) for key, name in attributes.items()}


def _decode_attributes(stored: Mapping[str, Any], attributes: Mapping[str, str]) -> dict[str, Any]:
    return {name: stored[key] for key, name in attributes.items() if key in stored}
