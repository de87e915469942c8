"""The interface of a collector, and the one that steps Gymnasium environments on the host."""

from typing import Any, Protocol, final

from headstart.envs.environment_batch import (
    ActionRepeat,
    EnvironmentBatch,
    SequentialEnvironmentBatch,
    StepResult,
)
from headstart.training.online.agent import OnlineAgent
from headstart.training.online.counters import UnfinishedEpisode
from headstart.training.online.fallback_monitor import FallbackMonitor
from headstart.training.online.scheduler import UpdateScheduler
from headstart.training.online.video import EpisodeVideoRecorder


class Collector(Protocol):
    """Steps environments, runs updates and maintains the counters. It may defer work until it is flushed."""

    scheduler: UpdateScheduler
    fallback_monitor: FallbackMonitor

    @property
    def is_between_episodes(self) -> bool: ...

    def collect_step(self) -> None:
        """Take one decision in each environment, and schedule the updates that follow from it."""

    def run_updates(self, count: int) -> None:
        """Run `count` of the pending updates."""

    def flush_pending_work(self) -> None:
        """Bring the learner's state and the counters up to date, as a checkpoint needs."""

    def close_episodes(self) -> None:
        """End the episodes that could not continue after a resume."""


@final
class GymnasiumCollector:
    """The loop that connects an `OnlineAgent` to a batch of environments."""

    def __init__(
        self, agent: OnlineAgent, environments: EnvironmentBatch, video: EpisodeVideoRecorder | None
    ) -> None:
        self.scheduler, self.fallback_monitor = agent.scheduler, agent.fallback_monitor
        self._agent, self._counters = agent, agent.counters
        self._environments, self._video = environments, video
        self._repeat = ActionRepeat(
            agent.learner.algorithm.action_repeat, agent.preprocessor.is_valid_observation
        )
        self._is_hardware = agent.learner.task.environment.is_hardware
        self._can_restore_episodes = environments.is_reproducible and not self._is_hardware
        self._episodes_to_restore = agent.counters.unfinished_episodes

    @property
    def is_between_episodes(self) -> bool:
        return self._agent.is_between_episodes

    def collect_step(self) -> None:
        agent, environments = self._agent, self._environments
        for index, unfinished in enumerate(self._episodes_to_restore):
            if unfinished:
                self._restore_episode(index, unfinished)
        self._episodes_to_restore = []
        if not all(agent.episodes):
            self._start_episodes()
        actions: Any = agent.select_actions()
        step_count_offset = self._counters.real_step_count - environments.step_count
        has_result = False
        try:
            for index, result in environments.step_environments(actions, self._repeat):
                has_result = True
                uncounted_steps = environments.step_count + step_count_offset - self._counters.real_step_count
                self._record_result(index, result, uncounted_steps)
        except BaseException:
            # A step that raised an exception may still have moved a real machine.
            failed_step_count = int(self._is_hardware and not has_result)
            self._counters.real_step_count = environments.step_count + step_count_offset + failed_step_count
            raise

    def run_updates(self, count: int) -> None:
        self._agent.run_pending_updates(count)

    def flush_pending_work(self) -> None:
        self._agent.flush_pending_steps()
        if self._can_restore_episodes and not self._episodes_to_restore:
            self._counters.unfinished_episodes = self._agent.get_unfinished_episodes()

    def close_episodes(self) -> None:
        for index in range(self._environments.count):
            if self._video:
                self._video.finish_episode(index)
            if not self._can_restore_episodes:
                self._agent.abandon_episode(index)

    def _start_episodes(self) -> None:
        agent = self._agent
        if self._is_hardware:  # no computation may overlap the episode
            self.flush_pending_work()
            agent.learner.wait_until_idle()
        idle_indices = [index for index, episode in enumerate(agent.episodes) if episode is None]
        seeds = {
            index: agent.compute_reset_seed(episode_index)
            for episode_index, index in enumerate(idle_indices, self._counters.started_episode_count)
        }
        for index, obs in self._environments.start_episodes(seeds):
            episode = agent.start_episode(obs, environment_index=index)
            if self._video:
                self._video.start_episode(index, episode.index)
                self._video.add_frame(index, episode.obs)

    def _record_result(self, index: int, result: StepResult, real_step_count: int) -> None:
        episode = self._agent.episodes[index]
        assert episode is not None
        self._agent.record_step(
            result.obs,
            result.reward,
            result.terminated,
            result.truncated,
            info=result.info,
            environment_index=index,
            real_step_count=real_step_count,
        )
        if self._video:
            self._video.add_frame(index, episode.obs)
            if self._agent.episodes[index] is None:
                self._video.finish_episode(index)

    def _restore_episode(self, index: int, unfinished: UnfinishedEpisode) -> None:
        environments = self._environments
        assert isinstance(environments, SequentialEnvironmentBatch)
        initial_step_count = environments.step_count
        try:
            self._agent.restore_episode(
                index,
                unfinished,
                reset_environment=lambda seed: dict(environments.start_episodes({index: seed}))[index],
                step_environment=lambda action: environments.repeat_action(index, action, self._repeat),
            )
        finally:
            self._counters.replayed_step_count += environments.step_count - initial_step_count
