"""Collecting from an environment that is written in JAX, whose steps run in one program with the updates."""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from jax import Array

from headstart.algorithms.online.base import EpisodeRecord, ExplorationCounters, OnlineAlgorithm
from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.core.spaces import get_subspaces, split_observation
from headstart.envs.environment_batch import EnvironmentBatch, SequentialEnvironmentBatch
from headstart.replay.records import ReplayRecord, create_blank_record
from headstart.training.compiled_phase import wrap_key_data
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.fallback_monitor import MIN_FALLBACKS_MID_EPISODE, FallbackMonitor
from headstart.training.online.learner import CompiledLearner, DeviceState
from headstart.training.online.scheduler import UpdateScheduler
from headstart.training.online.task import OnlineTask, RandomStream

MAX_QUEUED_OPERATIONS = 256  # in one call of the compiled program
# The columns that a step reports for each environment. The length is 0 unless the episode ended.
LENGTH, TOTAL_REWARD, FALLBACK_STEP_COUNT, IS_FALLBACK = REPORT_COLUMNS = range(4)


class FunctionalEnvironmentSpec(NamedTuple):
    env: Any  # Gymnasium's FuncEnv
    max_episode_steps: int


class QueuedOperation(NamedTuple):
    """A run of updates, or one step of every environment if `update_count` is 0."""

    decision_count: int
    first_update: int
    update_count: int


@register_schema("online.batched_episode_state")
class BatchedEpisodeState(NamedTuple):
    """The episodes in progress. All but the last two fields have a leading environment axis."""

    environment_state: Any
    obs: dict[str, Any]
    episode_index: Any
    last_transition_id: Any
    length: Any  # 0 where the next episode has not started
    total_reward: Any
    fallback_step_count: Any
    started_count: Any  # episodes, over all environments
    has_nonfinite_value: Any  # whether the environment returned one during this call


def find_functional_environment(
    environments: EnvironmentBatch, algorithm: OnlineAlgorithm[Any], task: OnlineTask
) -> FunctionalEnvironmentSpec | None:
    """Return the environment's pure form, if it has one and nothing needs the host between steps."""
    task_needs_host = (
        task.environment.is_hardware
        or task.goal_relabeler
        or task.process_group.is_distributed
        or not (task.external_inputs.is_empty and task.augmenter.is_identity)
    )
    algorithm_needs_host = (
        algorithm.handles_episode_end
        or algorithm.update_schedule.update_between_episodes
        or algorithm.capabilities.has_recurrent_policy
        or algorithm.action_repeat > 1
    )
    if task_needs_host or algorithm_needs_host or not isinstance(environments, SequentialEnvironmentBatch):
        return None
    env, max_steps = environments.env, task.environment.max_episode_steps or 2**31 - 1
    while isinstance(env, OrderEnforcing | PassiveEnvChecker | TimeLimit):
        if isinstance(env, TimeLimit):
            max_steps = min(max_steps, env._max_episode_steps)
        env = env.env
    if env is not env.unwrapped or not hasattr(env, "func_env"):
        return None
    return FunctionalEnvironmentSpec(env.func_env, max_steps)


def create_episode_state(spec: FunctionalEnvironmentSpec, task: OnlineTask) -> BatchedEpisodeState:
    """Return the state before the first episode, on the host."""

    def create_zeros(example: Any) -> Any:
        return jax.tree.map(lambda leaf: np.zeros((task.environment_count, *leaf.shape), leaf.dtype), example)

    return BatchedEpisodeState(
        environment_state=create_zeros(jax.eval_shape(spec.env.initial, jax.random.key(0))),
        obs=create_zeros(create_blank_record(task.augmenter.augmented_space, task.action_space).obs),
        episode_index=create_zeros(np.int32(0)),
        last_transition_id=create_zeros(np.int32(0)),
        length=create_zeros(np.int32(0)),
        total_reward=create_zeros(np.float32(0)),
        fallback_step_count=create_zeros(np.int32(0)),
        started_count=np.zeros((), np.int32),
        has_nonfinite_value=np.zeros((), bool),
    )


@final
class CompiledCollector:
    """Queues steps and updates, and runs the queue in one call when it is full or flushed."""

    is_between_episodes = False

    def __init__(
        self, learner: CompiledLearner, spec: FunctionalEnvironmentSpec, counters: OnlineCounters
    ) -> None:
        self._learner, self._spec, self._counters, self._task = learner, spec, counters, learner.task
        self.scheduler = UpdateScheduler(learner.algorithm, learner.task, counters, has_log=False)
        self.fallback_monitor = FallbackMonitor(learner, counters)
        self._step_count = 0  # of each environment, by this collector
        self._queue: list[QueuedOperation] = []
        self._run_queue = learner.compile_program(
            self._execute_operations, np.zeros((MAX_QUEUED_OPERATIONS, 3), np.int32), np.int32(0)
        )

    def collect_step(self) -> None:
        counters = self._counters
        self._queue_operation(update_count=0)
        counters.decision_count += self._task.environment_count
        counters.real_step_count = counters.decision_count
        self._step_count += 1
        # The monitor only sees steps that have run, so those of the first episode are not deferred for long.
        is_early = self._step_count <= 2 * MIN_FALLBACKS_MID_EPISODE and not counters.finished_episodes
        if is_early or self._step_count == self._spec.max_episode_steps:
            self.flush_pending_work()
        self.scheduler.schedule_updates(has_episode_ended=False)  # the schedule here ignores episodes

    def run_updates(self, count: int) -> None:
        self._queue_operation(count)
        self._counters.update_count += count

    def flush_pending_work(self) -> None:
        queue, self._queue = self._queue, []
        if not queue:
            return
        environment_count = self._task.environment_count
        operations = np.zeros((MAX_QUEUED_OPERATIONS, 3), np.int32)
        operations[: len(queue)] = queue
        reports, has_nonfinite_value = jax.device_get(self._run_queue(operations, np.int32(len(queue))))
        for operation_index, environment_index in np.argwhere(reports[..., LENGTH]).tolist():
            report = reports[operation_index, environment_index].tolist()
            record = EpisodeRecord(
                real_step_count=queue[operation_index].decision_count + environment_count,
                length=int(report[LENGTH]),
                total_reward=report[TOTAL_REWARD],
                success=np.nan,
                fallback_step_count=int(report[FALLBACK_STEP_COUNT]),
            )
            self._counters.finished_episodes.append(record)
        if has_nonfinite_value:
            raise InputError(
                f"By real step {self._counters.real_step_count}, the environment returned an observation "
                "or a reward that is NaN or infinite; expected finite values."
            )
        step_count = environment_count * sum(operation.update_count == 0 for operation in queue)
        self.fallback_monitor.record_steps(step_count, int(reports[..., IS_FALLBACK].sum()))
        self.fallback_monitor.check_fallback_fraction(has_episode_ended=bool(reports[..., LENGTH].any()))

    def close_episodes(self) -> None:
        """Every episode can continue, since the environment's state is in the checkpoint."""

    def _queue_operation(self, update_count: int) -> None:
        if len(self._queue) == MAX_QUEUED_OPERATIONS:
            self.flush_pending_work()
        counters = self._counters
        self._queue.append(QueuedOperation(counters.decision_count, counters.update_count, update_count))

    def _execute_operations(
        self, state: DeviceState, operations: Array, operation_count: Array
    ) -> tuple[DeviceState, tuple[Array, Array]]:
        """Return the new state, the reports [operation, environment, column] and `has_nonfinite_value`."""

        def execute_operation(index: Array, carry: tuple[DeviceState, Array]) -> tuple[DeviceState, Array]:
            decision_count, first_update, update_count = operations[index]

            def take_step(_: Array, carry: tuple[DeviceState, Array]) -> tuple[DeviceState, Array]:
                state, report = self._step_environments(carry[0], decision_count, first_update)
                return state, carry[1].at[index].set(report)

            # A loop of zero or one iterations, since `cond` would copy the replay buffer.
            state, reports = jax.lax.fori_loop(0, (update_count == 0).astype(int), take_step, carry)
            return self._learner.apply_updates(state, first_update, update_count), reports

        episodes = state.compiled_episodes._replace(has_nonfinite_value=jnp.zeros((), bool))
        reports = jnp.zeros((MAX_QUEUED_OPERATIONS, self._task.environment_count, len(REPORT_COLUMNS)))
        state, reports = jax.lax.fori_loop(
            0, operation_count, execute_operation, (state._replace(compiled_episodes=episodes), reports)
        )
        return state, (reports, state.compiled_episodes.has_nonfinite_value)

    def _step_environments(
        self, state: DeviceState, decision_count: Array, update_count: Array
    ) -> tuple[DeviceState, Array]:
        """Step every environment once. Return the new state and the report [environment, column]."""
        env, count = self._spec.env, self._task.environment_count
        key = jax.random.fold_in(wrap_key_data(state.key_data[RandomStream.RESETS]), decision_count)
        reset_keys, step_keys = jax.random.split(key, (2, count))
        episodes = self._start_episodes(state.compiled_episodes, reset_keys)
        counters = ExplorationCounters(decision_count, episodes.episode_index, update_count)
        _, actions, ok = self._learner.select_actions(state, None, episodes.obs, counters)

        def step_environment(environment_state: Any, action: Array, key: Array) -> tuple[Any, ...]:
            action = action.reshape(env.action_space.shape)
            next_state = env.transition(environment_state, action, key)
            reward = jnp.asarray(env.reward(environment_state, action, next_state, key), jnp.float32)
            terminated = jnp.asarray(env.terminal(next_state, key), jnp.float32)
            return (
                next_state,
                self._observe_state(next_state, key),
                reward.reshape(()),
                terminated.reshape(()),
            )

        next_states, next_obs, reward, terminated = jax.vmap(step_environment)(
            episodes.environment_state, actions, step_keys
        )
        records = ReplayRecord(
            episodes.obs, actions, reward, next_obs, terminated, episodes.episode_index,
            episodes.last_transition_id,
        )  # fmt: skip
        is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(records)]).all()
        is_valid = is_finite & ~episodes.has_nonfinite_value
        length = episodes.length + 1
        has_ended = (terminated > 0) | (length >= self._spec.max_episode_steps)
        episodes = episodes._replace(
            environment_state=next_states,
            obs=next_obs,
            last_transition_id=state.buffer.total_count + jnp.arange(count),
            length=jnp.where(is_valid & ~has_ended, length, 0),
            total_reward=episodes.total_reward + reward,
            fallback_step_count=episodes.fallback_step_count + ~ok,
            has_nonfinite_value=~is_valid,
        )
        buffer = state.buffer.add_records(records, jnp.where(is_valid, count, 0))
        final_length = jnp.where(is_valid & has_ended, length, 0)
        report = jnp.stack([final_length, episodes.total_reward, episodes.fallback_step_count, ~ok], -1)
        return state._replace(buffer=buffer, compiled_episodes=episodes), report

    def _start_episodes(self, episodes: BatchedEpisodeState, keys: Array) -> BatchedEpisodeState:
        """Reset each environment that has no running episode."""
        is_idle, initial_states = episodes.length == 0, jax.vmap(self._spec.env.initial)(keys)

        def select_if_idle(new: Any, old: Any) -> Any:
            return jax.tree.map(
                lambda new, old: jnp.where(is_idle.reshape(-1, *[1] * (old.ndim - 1)), new, old), new, old
            )

        return episodes._replace(
            environment_state=select_if_idle(initial_states, episodes.environment_state),
            obs=select_if_idle(jax.vmap(self._observe_state)(initial_states, keys), episodes.obs),
            episode_index=select_if_idle(
                episodes.started_count + is_idle.cumsum() - 1, episodes.episode_index
            ),
            last_transition_id=select_if_idle(-1, episodes.last_transition_id),
            total_reward=select_if_idle(0.0, episodes.total_reward),
            fallback_step_count=select_if_idle(0, episodes.fallback_step_count),
            started_count=episodes.started_count + is_idle.sum(),
        )

    def _observe_state(self, environment_state: Any, key: Array) -> dict[str, Array]:
        space = self._task.observation_space
        parts = split_observation(space, self._spec.env.observation(environment_state, key))
        return {
            name: jnp.asarray(parts[name], jax.dtypes.canonicalize_dtype(part.dtype)).reshape(part.shape)
            for name, part in get_subspaces(space).items()
        }
