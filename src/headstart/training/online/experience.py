"""Creating the replay buffer of a run, and converting its content to a log."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from headstart.algorithms.online.base import OnlineAlgorithm
from headstart.data.log import Log
from headstart.policies.augmentation import ObservationAugmenter
from headstart.replay.buffer import ReplayBuffer
from headstart.training.online.task import OnlineTask


def create_replay_buffer(algorithm: OnlineAlgorithm[Any], task: OnlineTask, log: Log | None) -> ReplayBuffer:
    """Return an empty buffer on the host, with room for `log` if that has rewards."""
    logged_count, failure_ids = 0, ()
    if log is not None and log.reward is not None:
        logged_count, failure_ids = len(log), tuple(np.flatnonzero(log.failed).tolist())
    return ReplayBuffer.create_empty(
        algorithm.replay,
        task.augmenter.augmented_space,
        task.action_space,
        task.environment_count,
        uses_hindsight=bool(task.goal_relabeler and algorithm.replay.hindsight_ratio),
        logged_count=logged_count,
        failure_ids=failure_ids,
    )


def initialize_algorithm_state(
    algorithm: OnlineAlgorithm[Any], task: OnlineTask, buffer: ReplayBuffer
) -> Any:
    spec = task.spec
    spec = replace(spec, statistics=replace(spec.statistics, has_failures=bool(buffer.failure_ids)))
    return algorithm.initialize_state(spec, np.random.default_rng(task.seed))


def build_experience_log(
    buffer: ReplayBuffer, augmenter: ObservationAugmenter, max_count: int | None = None
) -> Log:
    """Return the run's own steps, or the last `max_count`, by episode. With none, return one blank step."""
    buffer = jax.tree.map(np.asarray, buffer)
    total_count = int(buffer.total_count)
    first_id = max(buffer.oldest_id, buffer.logged_count, total_count - (max_count or total_count))
    ids: Any = np.arange(first_id, total_count)
    ids = ids[np.argsort(buffer.records.episode_index[ids % buffer.capacity], kind="stable")]
    records = buffer.get_records(ids if len(ids) else np.zeros(1, int))
    terminated = records.terminated > 0
    is_last_step = np.concatenate([np.diff(records.episode_index) != 0, [True]])

    def extract_observations(augmented: dict[str, Any]) -> Any:
        return jax.tree.map(
            lambda values: values.astype(np.int64) if values.dtype == np.int32 else values,
            augmenter.extract_observations(augmented),
        )

    return Log(
        obs=extract_observations(records.obs),
        action=records.action.astype(augmenter.action_space.dtype),
        reward=records.reward,
        next_obs=extract_observations(records.next_obs),
        terminated=terminated,
        truncated=is_last_step & ~terminated,
        failed=np.zeros_like(terminated),
        observation_space=augmenter.observation_space,
        action_space=augmenter.action_space,
    )
