"""`OnlineAgent`: acting and learning through an ask/tell interface. It owns no environment."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Self, final

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.algorithms.online.base import EpisodeRecord, OnlineAlgorithm
from headstart.core.errors import InputError
from headstart.data.log import Log
from headstart.envs.environment_batch import StepResult
from headstart.replay.buffer import ReplayBuffer
from headstart.training.online.counters import OnlineCounters, UnfinishedEpisode
from headstart.training.online.experience import create_replay_buffer, initialize_algorithm_state
from headstart.training.online.fallback_monitor import FallbackMonitor
from headstart.training.online.learner import CompiledLearner
from headstart.training.online.preprocessing import AugmentedObservation, ObservationPreprocessor
from headstart.training.online.replay_writer import EpisodeState, ReplayWriter
from headstart.training.online.scheduler import UpdateScheduler
from headstart.training.online.task import OnlineTask, RandomStream


@final
class OnlineAgent:
    """Selects guarded exploratory actions, stores the resulting steps, and updates the algorithm.

    The caller owns the loop, in the user's units:

        agent.start_episode(observation)
        while not agent.is_between_episodes:
            action = agent.select_action()
            agent.record_step(observation, reward, terminated, truncated)  # the result of that action
            agent.run_pending_updates()

    With several environments, call `select_actions`, and then `record_step` once for each running episode.
    """

    def __init__(self, learner: CompiledLearner, counters: OnlineCounters, log: Log | None = None) -> None:
        """`log` is stored first, unless the buffer has no room reserved for it or already holds it."""
        algorithm, task, buffer = learner.algorithm, learner.task, learner.state.buffer
        is_log_pending = buffer.logged_count > 0 and int(buffer.total_count) == 0
        self.learner, self.counters, self._algorithm, self._task = learner, counters, algorithm, task
        self.scheduler = UpdateScheduler(algorithm, task, counters, has_log=buffer.logged_count > 0)
        self.fallback_monitor = FallbackMonitor(learner, counters)
        self.preprocessor = ObservationPreprocessor(task)
        self._writer = ReplayWriter(learner, counters, self.preprocessor, self.scheduler.round_steps)
        self.episodes: list[EpisodeState | None] = [None] * task.environment_count
        self._selections: dict[int, tuple[Any, Any, bool]] = {}  # unrecorded (policy state, action, ok)
        self._has_episode_ended = False  # since the last `select_actions`

        algorithm_state = learner.copy_algorithm_state()
        self._initial_policy_state = np.zeros(algorithm.build_policy(algorithm_state).state_size, np.float32)
        self._trial_position = algorithm.get_trial_position(algorithm_state)
        self._select_actions = learner.compile_action_selection(*self._build_action_inputs())
        if log is not None and is_log_pending:
            self._writer.record_log(log)
        if task.environment.is_hardware:  # nothing may compile while a machine waits for its action
            self._select_actions(*self._build_action_inputs())
            self.preprocessor.precompile_functions()
            learner.wait_until_idle()

    @classmethod
    def from_task(cls, algorithm: OnlineAlgorithm[Any], task: OnlineTask, log: Log | None = None) -> Self:
        """Return an untrained agent."""
        algorithm.validate_task(task.spec)
        buffer = create_replay_buffer(algorithm, task, log)
        learner = CompiledLearner(
            algorithm, task, initialize_algorithm_state(algorithm, task, buffer), buffer
        )
        return cls(learner, OnlineCounters(), log)

    @property
    def is_between_episodes(self) -> bool:
        return not any(self.episodes)

    def compute_reset_seed(self, episode_index: int) -> int:
        """All evaluation trials get the same seeds, so that their results can be compared in pairs."""
        if self._trial_position:
            return self._task.compute_reset_seed(self._trial_position.episode_index, RandomStream.TRIALS)
        return self._task.compute_reset_seed(episode_index)

    def start_episode(self, observation: Any, *, environment_index: int = 0) -> EpisodeState:
        """Start an episode from its first `observation`. A running one is truncated, and not counted."""
        self.abandon_episode(environment_index)
        episode = self._writer.start_episode(self.counters.started_episode_count, observation)
        self.episodes[environment_index] = episode
        self.counters.started_episode_count += 1
        return episode

    def select_action(self) -> Any:
        """Return the action for the only environment."""
        if self.is_between_episodes:
            raise InputError("select_action() needs a running episode. Call start_episode() first.")
        (action,) = self.select_actions()
        return action

    def select_actions(self) -> NDArray[Any]:
        """Return [environment, *action shape]. Rows of environments with no running episode are arbitrary."""
        policy_states, actions, ok = self._select_actions(*self._build_action_inputs())
        actions = actions.astype(self._writer.blank_record.action.dtype, copy=False)
        self._selections = {
            index: (policy_states[index], actions[index], bool(ok[index]))
            for index, episode in enumerate(self.episodes)
            if episode
        }
        self._has_episode_ended = False
        return actions

    def record_step(
        self,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        *,
        applied_action: ArrayLike | None = None,
        info: Mapping[str, Any] = MappingProxyType({}),
        environment_index: int = 0,
        real_step_count: int | None = None,
    ) -> None:
        """Record the result of the selected action. It ends the episode if that is over, or at --max-steps.

        Args:
            reward: Summed over the steps for which the action was held.
            applied_action: What the actuator received, if that differs from the selected action.
            info: Read for `is_success` or `success`, and passed to the goal functions.
            real_step_count: Environment steps since the previous call. Default: the action repeat.
        """
        counters, action_repeat = self.counters, self._algorithm.action_repeat
        episode = self.episodes[environment_index]
        if episode is None or environment_index not in self._selections:
            raise InputError(
                f"record_step() has no selected action for environment_index={environment_index}. "
                "Call select_action() first."
            )
        policy_state, action, ok = self._selections[environment_index]
        if applied_action is not None:
            policy_state, action = self._substitute_action(policy_state, applied_action)
        counters.real_step_count += action_repeat if real_step_count is None else real_step_count
        self._writer.record_step(
            episode, action, StepResult(observation, reward, terminated, truncated, info)
        )
        del self._selections[environment_index]
        counters.decision_count += 1
        self.fallback_monitor.record_steps(1, not ok)
        episode.policy_state = policy_state
        episode.fallback_step_count += not ok

        max_steps = self._task.environment.max_episode_steps or math.inf
        if terminated or truncated or episode.length * action_repeat >= max_steps:
            self.episodes[environment_index], self._has_episode_ended = None, True
            self._finish_episode(episode, info.get("is_success", info.get("success")))
        if not self._selections:  # every environment has stepped
            self.fallback_monitor.check_fallback_fraction(self._has_episode_ended, self._writer.flush_records)
            self.scheduler.schedule_updates(self._has_episode_ended)

    def run_pending_updates(self, max_count: int | None = None) -> int:
        """Run the updates that are due, up to `max_count`, and return their number.

        Their metrics accumulate on the device until `learner.collect_metrics()` reads them.
        """
        count = self.scheduler.pending_update_count
        if max_count is not None:
            count = min(count, max_count)
        if count:
            self._writer.flush_records(self.counters.update_count, count)
            self.counters.update_count += count
        return count

    def flush_pending_steps(self) -> None:
        """Move the steps that are queued on the host to the replay buffer."""
        self._writer.flush_records()

    def abandon_episode(self, environment_index: int = 0) -> None:
        """End any running episode without counting it as finished. Its steps stay in the buffer."""
        if episode := self.episodes[environment_index]:
            self.episodes[environment_index] = None
            self._selections.pop(environment_index, None)
            self._writer.finish_episode(episode)

    def get_unfinished_episodes(self) -> list[UnfinishedEpisode | None]:
        """Return, for each environment, what `restore_episode` needs."""
        return [
            UnfinishedEpisode(
                episode.index, episode.length, episode.fallback_step_count, episode.policy_state.tolist()
            )
            if episode and episode.length
            else None
            for episode in self.episodes
        ]

    def restore_episode(
        self,
        environment_index: int,
        unfinished: UnfinishedEpisode,
        reset_environment: Callable[[int], Any],
        step_environment: Callable[[Any], StepResult],
    ) -> None:
        """Repeat an episode's stored actions from its seed. It continues if every observation matches."""
        buffer: ReplayBuffer = jax.tree.map(np.asarray, self.learner.state.buffer)
        ids = np.arange(buffer.oldest_id, buffer.total_count)
        ids = ids[buffer.records.episode_index[ids % buffer.capacity] == unfinished.episode_index]
        if len(ids) < unfinished.length:  # its first steps were evicted
            return
        observation = reset_environment(self.compute_reset_seed(unfinished.episode_index))
        episode = self._writer.start_episode(unfinished.episode_index, observation)
        for transition_id in ids.tolist():
            record = buffer.get_records(np.array(transition_id))
            if not _is_same_observation(episode.obs, record.obs):
                return
            self._writer.record_step(episode, record.action, step_environment(record.action), transition_id)
        if episode.length == unfinished.length and _is_same_observation(episode.obs, record.next_obs):
            episode.fallback_step_count = unfinished.fallback_step_count
            episode.policy_state = np.array(unfinished.policy_state, np.float32)
            self.episodes[environment_index] = episode

    def _build_action_inputs(self) -> tuple[Any, AugmentedObservation, NDArray[np.int32]]:
        """Return the arguments of the function from `CompiledLearner.compile_action_selection`."""
        episodes, blank_obs = self.episodes, self._writer.blank_record.obs
        obs = {
            key: np.array([(episode.obs if episode else blank_obs)[key] for episode in episodes])
            for key in blank_obs
        }
        episode_indices = (episode.index if episode else 0 for episode in episodes)
        counters = np.array(
            [self.counters.update_count, self.counters.decision_count, *episode_indices], np.int32
        )
        if not self._algorithm.capabilities.has_recurrent_policy:
            return None, obs, counters
        policy_states = [
            episode.policy_state if episode and episode.length else self._initial_policy_state
            for episode in episodes
        ]
        return np.array(policy_states), obs, counters

    def _substitute_action(self, policy_state: Any, applied_action: ArrayLike) -> tuple[Any, Any]:
        """Return the policy state and the action to store, given that `applied_action` was applied."""
        space, blank = self._task.action_space, self._writer.blank_record.action
        if np.size(applied_action) != blank.size or not space.is_valid_action(applied_action):
            raise InputError(f"applied_action is {applied_action!r:.80}; expected an action of {space}.")
        action = space.clip_action(np.array(applied_action, blank.dtype).reshape(blank.shape))
        if self._algorithm.capabilities.has_recurrent_policy:
            policy = self._algorithm.build_policy(self.learner.state.algorithm_state)
            policy_state = np.asarray(policy.record_applied_action(policy_state, action))
        return policy_state, action

    def _finish_episode(self, episode: EpisodeState, is_success: Any) -> None:
        self._writer.finish_episode(episode)
        record = EpisodeRecord(
            real_step_count=self.counters.real_step_count,
            length=episode.length,
            total_reward=episode.total_reward,
            success=math.nan if is_success is None else float(bool(is_success)),
            fallback_step_count=episode.fallback_step_count,
            base_step_count=episode.base_step_count,
            trial_index=self._trial_position.trial_index if self._trial_position else -1,
        )
        self.counters.finished_episodes.append(record)
        if not self._algorithm.handles_episode_end:
            return
        record, episode_index = self._pool_episodes(record, episode.index)
        if self._trial_position:
            self.counters.finished_episodes[-1] = record
        rng = np.random.default_rng([self._task.seed, RandomStream.HOST, episode_index, 0])
        state = self.learner.copy_algorithm_state()
        next_state = self._algorithm.handle_episode_end(state, record, rng)
        if next_state is not state:
            self.learner.set_algorithm_state(next_state)
        self._trial_position = self._algorithm.get_trial_position(next_state)

    def _pool_episodes(self, record: EpisodeRecord, episode_index: int) -> tuple[EpisodeRecord, int]:
        """Merge the episodes that the processes just finished, so that they all make the same decision."""
        rows = self._task.process_group.gather_scalars(
            record.total_reward, record.success, record.real_step_count, episode_index
        )
        total_reward, success = rows[:, :2].mean(0).tolist()
        real_step_count = int(rows[:, 2].sum())
        pooled = record._replace(total_reward=total_reward, success=success, real_step_count=real_step_count)
        return pooled, int(rows[0, 3])


def _is_same_observation(first: AugmentedObservation, second: AugmentedObservation) -> bool:
    return all(np.array_equal(values, second[key]) for key, values in first.items())
