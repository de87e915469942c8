"""Writing the host's steps to the replay buffer in batches, and relabeling finished episodes."""

import copy
import operator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from headstart.core.errors import InputError
from headstart.core.observation_keys import ACHIEVED_GOAL, BASE_ACTION, DESIRED_GOAL
from headstart.core.spaces import MAX_MAGNITUDE
from headstart.data.log import Log
from headstart.envs.environment_batch import StepResult
from headstart.envs.goal_relabeling import GoalTransition, sample_future_steps
from headstart.replay.hindsight import GOALS_PER_STEP, RelabeledTransitions
from headstart.replay.records import ReplayRecord, create_blank_record
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.learner import CompiledLearner, DeviceState
from headstart.training.online.preprocessing import AugmentedObservation, ObservationPreprocessor
from headstart.training.online.task import RandomStream

MIN_WRITE_BATCH_SIZE = 4
RELABEL_BATCH_SIZE = 64
MAX_RECOMPUTED_GOALS = 8  # per episode, where each goal means rerunning a controller


@dataclass
class EpisodeState:
    """An episode in progress."""

    index: int
    obs: AugmentedObservation
    augmenter_state: Any
    policy_state: Any = field(default_factory=lambda: np.zeros(0))
    last_transition_id: int = -1
    length: int = 0
    total_reward: float = 0.0
    fallback_step_count: int = 0
    base_step_count: int = 0
    # For hindsight: each step's (transition id, action, goals), and the raw observations if inputs depend
    # on the goal.
    goal_steps: list[tuple[int, Any, GoalTransition]] = field(default_factory=list)
    raw_observations: list[Any] = field(default_factory=list)


class ReplayWriter:
    """Queues up to `batch_size` steps on the host. The call that runs the next updates stores them first."""

    def __init__(
        self,
        learner: CompiledLearner,
        counters: OnlineCounters,
        preprocessor: ObservationPreprocessor,
        batch_size: int,
    ) -> None:
        task, buffer = learner.task, learner.state.buffer
        self._task, self._counters, self._preprocessor = task, counters, preprocessor
        self.blank_record = create_blank_record(task.augmenter.augmented_space, task.action_space)
        self._batch_size = max(batch_size, MIN_WRITE_BATCH_SIZE)
        self._pending_records: list[ReplayRecord] = []
        self._next_id = int(buffer.total_count)
        self._relabeler = task.goal_relabeler if buffer.hindsight else None
        self._recomputes_inputs = bool(self._relabeler and preprocessor.goal_dependent_keys)

        def store_and_update(
            state: DeviceState, records: ReplayRecord, counts: Array
        ) -> tuple[DeviceState, None]:
            record_count, first_update, update_count = counts
            state = state._replace(buffer=state.buffer.add_records(records, record_count))
            return learner.apply_updates(state, first_update, update_count), None

        self._store_and_update = learner.compile_program(
            store_and_update,
            self._stack_pending_records(),
            np.zeros(3, np.int32),
            process_group=task.process_group,
        )
        # A process stores steps at moments of its own, such as before a checkpoint. Running the collective
        # program then, even for zero updates, deadlocks the next update.
        self._store_locally = None
        if task.process_group.is_distributed:
            self._store_locally = learner.compile_program(
                _add_records, self._stack_pending_records(), np.zeros((), np.int32)
            )
        if buffer.hindsight:
            examples = jax.tree.map(
                lambda leaf: np.zeros((RELABEL_BATCH_SIZE, *leaf.shape[1:]), leaf.dtype),
                (buffer.hindsight.transition_ids, buffer.hindsight.transitions),
            )
            self._store_relabeled = learner.compile_program(_add_relabeled_transitions, *examples)

    def start_episode(self, episode_index: int, obs: Any) -> EpisodeState:
        augmented, augmenter_state = self._preprocessor.process_reset(obs, self._format_location())
        raw_observations = [copy.deepcopy(obs)] if self._recomputes_inputs else []
        return EpisodeState(episode_index, augmented, augmenter_state, raw_observations=raw_observations)

    def record_step(
        self, episode: EpisodeState, action: Any, result: StepResult, transition_id: int | None = None
    ) -> None:
        """Advance `episode`, and queue the step unless the buffer already has it as `transition_id`."""
        location = self._format_location()
        if not abs(result.reward) < MAX_MAGNITUDE:
            raise InputError(
                f"env.step() returned reward={result.reward} {location}; "
                f"expected abs(reward) < {MAX_MAGNITUDE:g}."
            )
        next_obs, episode.augmenter_state = self._preprocessor.process_step(
            episode.augmenter_state, action, result.obs, location
        )
        if transition_id is None:
            transition_id = self._queue_record(
                ReplayRecord(
                    obs=episode.obs,
                    action=action,
                    reward=result.reward,
                    next_obs=next_obs,
                    terminated=result.terminated,
                    episode_index=episode.index,
                    previous_id=episode.last_transition_id,
                )
            )
        if self._relabeler:
            goals = next_obs[ACHIEVED_GOAL], next_obs[DESIRED_GOAL]
            goal_transition = GoalTransition(*goals, result.terminated, dict(result.info))
            episode.goal_steps.append((transition_id, action, goal_transition))
        if self._recomputes_inputs:
            episode.raw_observations.append(copy.deepcopy(result.obs))
        if BASE_ACTION in next_obs:
            episode.base_step_count += self._preprocessor.is_base_action(action, episode.obs)
        episode.obs, episode.last_transition_id = next_obs, transition_id
        episode.length += 1
        episode.total_reward += result.reward

    def finish_episode(self, episode: EpisodeState) -> None:
        """With hindsight, sample and store alternative goals for the episode's steps."""
        relabeler, counters = self._relabeler, self._counters
        if not relabeler or not episode.goal_steps:
            return
        ids, actions, steps = zip(*episode.goal_steps, strict=True)
        counters.terminates_at_goal |= relabeler.is_terminated_at_goal(steps[-1])
        rng = np.random.default_rng([self._task.seed, RandomStream.HOST, ids[-1]])
        max_goal_count = MAX_RECOMPUTED_GOALS if self._recomputes_inputs else None
        future_steps = sample_future_steps(len(ids), GOALS_PER_STEP, rng, max_goal_count)
        goals, rewards, terminated = relabeler.relabel_episode(
            steps, future_steps, counters.terminates_at_goal
        )
        obs, next_obs = {DESIRED_GOAL: goals}, {DESIRED_GOAL: goals}
        if self._recomputes_inputs:
            inputs = self._preprocessor.recompute_for_goals(episode.raw_observations, actions, future_steps)
            for key, values in inputs.items():
                obs[key], next_obs[key] = values
        relabeled = np.array(ids, np.int32), RelabeledTransitions(obs, next_obs, rewards, terminated)
        for start in range(0, len(ids), RELABEL_BATCH_SIZE):
            # The last batch is padded by repeating the last step.
            rows = np.minimum(np.arange(start, start + RELABEL_BATCH_SIZE), len(ids) - 1)
            self._store_relabeled(*jax.tree.map(operator.itemgetter(rows), relabeled))

    def flush_records(self, first_update: int = 0, update_count: int = 0) -> None:
        """Store the queued steps, and then run `update_count` updates, from the index `first_update`."""
        if not (self._pending_records or update_count):
            return
        records, record_count = self._stack_pending_records(), len(self._pending_records)
        if self._store_locally and not update_count:
            self._store_locally(records, np.array(record_count, np.int32))
        else:
            self._store_and_update(records, np.array([record_count, first_update, update_count], np.int32))
        self._pending_records = []

    def record_log(self, log: Log) -> None:
        """Store each segment of `log` as an episode with a negative index."""
        assert log.reward is not None
        actions = self._task.action_space.clip_action(log.action.astype(self.blank_record.action.dtype))
        segment_ends, episode = log.find_segment_ends(), None
        for row, action in enumerate(actions):
            obs, next_obs = _select_row(log.obs, row), _select_row(log.next_obs, row)
            episode = episode or self.start_episode(-1 - row, obs)
            result = StepResult(next_obs, float(log.reward[row]), bool(log.terminated[row]), False, {})
            self.record_step(episode, action, result)
            if segment_ends[row]:
                with suppress(KeyError):  # a log has no `info`, so a reward that reads it can't be relabeled
                    self.finish_episode(episode)
                episode = None
        self.flush_records()

    def _queue_record(self, record: ReplayRecord) -> int:
        """Return the id that `record` will have in the buffer."""
        if len(self._pending_records) == self._batch_size:
            self.flush_records()
        self._pending_records.append(record)
        self._next_id += 1
        return self._next_id - 1

    def _stack_pending_records(self) -> ReplayRecord:
        def stack_field(blank: Any, *values: Any) -> Any:
            stacked = np.zeros((self._batch_size, *blank.shape), blank.dtype)
            if values:
                stacked[: len(values)] = values
            return stacked

        return jax.tree.map(stack_field, self.blank_record, *self._pending_records)

    def _format_location(self) -> str:
        return f"at real step {self._counters.real_step_count}"


def _select_row(obs: Any, row: int) -> Any:
    return {key: values[row] for key, values in obs.items()} if isinstance(obs, dict) else obs[row]


def _add_records(state: DeviceState, records: ReplayRecord, record_count: Array) -> tuple[DeviceState, None]:
    return state._replace(buffer=state.buffer.add_records(records, record_count)), None


def _add_relabeled_transitions(
    state: DeviceState, ids: Array, transitions: RelabeledTransitions
) -> tuple[DeviceState, None]:
    return state._replace(buffer=state.buffer.add_relabeled_transitions(ids, transitions)), None
