"""When updates are due, relative to the steps.

Updates are scheduled at fixed step counts or at the ends of episodes, and every random draw depends only
on the seed and a counter. So the result of a run does not depend on where it is interrupted and resumed.
"""

import math
from typing import Any

import numpy as np

from headstart.algorithms.online.base import OnlineAlgorithm
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.task import OnlineTask


class UpdateScheduler:
    """Maintains `counters.scheduled_update_count`. A replay buffer that `has_log` allows pretraining."""

    def __init__(
        self, algorithm: OnlineAlgorithm[Any], task: OnlineTask, counters: OnlineCounters, has_log: bool
    ) -> None:
        self._config, self._counters = algorithm.update_schedule, counters
        self._process_group = task.process_group
        self.updates_between_episodes = (
            task.environment.is_hardware
            or self._config.update_between_episodes
            or (task.process_group.is_distributed and algorithm.handles_episode_end)
        )
        self._pretraining_update_count = algorithm.pretraining_update_count if has_log else 0
        self._warmup_steps = 0 if self._pretraining_update_count else self._config.warmup_steps
        counters.scheduled_update_count = max(counters.scheduled_update_count, self._pretraining_update_count)
        self.round_steps = (
            math.ceil(self._config.round_steps / task.environment_count) * task.environment_count
        )

    @property
    def pending_update_count(self) -> int:
        return max(self._counters.scheduled_update_count - self._counters.update_count, 0)

    def schedule_updates(self, has_episode_ended: bool) -> None:
        """Account for the latest step of the whole batch of environments."""
        counters, config = self._counters, self._config
        if not self.updates_between_episodes:
            completed_steps = counters.decision_count // self.round_steps * self.round_steps
            update_count = int(config.updates_per_step * max(completed_steps - self._warmup_steps, 0))
            counters.scheduled_update_count = self._pretraining_update_count + update_count
            return
        if not has_episode_ended:
            return
        if counters.decision_count >= self._warmup_steps:
            new_steps = counters.decision_count - counters.last_scheduled_decision_count
            min_count, max_count = config.episode_updates or (0, None)
            update_count = round(config.updates_per_step * new_steps)
            counters.scheduled_update_count += int(np.clip(update_count, min_count, max_count))
            counters.last_scheduled_decision_count = counters.decision_count
        if self._process_group.is_distributed:
            counts = self._process_group.gather_scalars(counters.scheduled_update_count)
            counters.scheduled_update_count = int(counts.mean())
