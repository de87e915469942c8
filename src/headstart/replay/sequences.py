"""Samplers of sequences, [time, batch], that never continue across the end of an episode.

Each element holds `next_obs`, and the action, reward and termination that led to it. Where `is_first` is
set the sequence has restarted elsewhere, and only `next_obs` and `replay_index` are meaningful.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.transition import Transition
from headstart.replay.buffer import ReplayBuffer

type NeighborLookup = Callable[[Array], Array]  # from steps to adjacent steps of their episodes, or -1


def sample_sequence_indices(
    restart_indices: Array, get_previous: NeighborLookup, get_next: NeighborLookup, key: Array
) -> tuple[Array, Array]:
    """Return the step index and the `is_first` flag of each element, both [time, batch].

    `restart_indices` [time, batch] has the step at which to restart if an episode ends there. A sequence
    starts a random distance before its first one, or the early steps of episodes would be undersampled.
    """
    length, batch_size = restart_indices.shape
    distance = jax.random.randint(key, (batch_size,), 0, length)

    def step_backward(step_count: Array, indices: Array) -> Array:
        previous = get_previous(indices)
        return jnp.where((previous >= 0) & (step_count < distance), previous, indices)

    def step_forward(current: tuple[Array, Array], restart_index: Array) -> tuple[Any, Any]:
        indices, is_first = current
        next_indices = jnp.where(is_first, indices, get_next(indices))
        return (jnp.where(next_indices < 0, restart_index, next_indices), next_indices < 0), current

    start = jax.lax.fori_loop(0, length, step_backward, restart_indices[0])
    initial = start, jnp.ones(batch_size, bool)
    return jax.lax.scan(step_forward, initial, jnp.roll(restart_indices, -1, 0))[1]


class ReplaySequenceSampler(NamedTuple):
    """Samples from a replay buffer, `recent_fraction` of the batch from its last `recent_count` steps."""

    buffer: ReplayBuffer
    recent_fraction: float = 0.0
    recent_count: int = 1

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        buffer, (length, batch_size) = self.buffer, shape
        batch_indices = np.arange(batch_size, dtype=np.int32)
        # Once the run has experience of its own, odd sequences exclude the log, which would dominate it.
        has_own_experience = buffer.total_count > buffer.logged_count + 2 * length
        min_ids = batch_indices % 2 * buffer.logged_count * has_own_experience
        is_recent = batch_indices < self.recent_fraction * batch_size
        min_ids = jnp.where(is_recent, buffer.total_count - self.recent_count, min_ids).clip(buffer.oldest_id)
        restart_key, offset_key = jax.random.split(key)

        def get_previous_ids(ids: Array) -> Array:
            previous_ids = buffer.records.previous_id[ids % buffer.capacity]
            return jnp.where(previous_ids >= buffer.oldest_id, previous_ids, -1)

        ids, is_first = sample_sequence_indices(
            jax.random.randint(restart_key, shape, min_ids, buffer.total_count),
            get_previous_ids,
            lambda ids: buffer.next_ids[ids % buffer.capacity],
            offset_key,
        )
        records = jax.tree.map(lambda values: values[ids % buffer.capacity], buffer.records)
        return Transition(
            obs=None,
            next_obs=buffer.resolve_images(_select_observations(is_first, records.obs, records.next_obs)),
            action=buffer.action_space.encode_action(records.action),
            reward=records.reward,
            terminated=records.terminated,
            failed=buffer.get_failed_flags(ids),
            replay_index=ids,
            is_first=is_first,
        )


class LogSequenceSampler(NamedTuple):
    """Samples from the given `rows` of a log. A sequence also restarts where those rows end."""

    transitions: Transition
    rows: Any
    has_next: Any  # for each row of the log, whether a sequence may continue to the next

    @classmethod
    def from_transitions(
        cls, transitions: Transition, segment_ends: NDArray[np.bool_], rows: NDArray[Any]
    ) -> Self:
        """`segment_ends` marks the rows of the log that the next row does not follow."""
        is_included = np.isin(np.arange(len(segment_ends) + 1), rows)
        return cls(transitions, rows.astype(np.int32), ~segment_ends & is_included[:-1] & is_included[1:])

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        restart_key, offset_key = jax.random.split(key)
        rows, is_first = sample_sequence_indices(
            self.rows[jax.random.randint(restart_key, shape, 0, len(self.rows))],
            lambda rows: jnp.where(self.has_next[rows - 1], rows - 1, -1),
            lambda rows: jnp.where(self.has_next[rows], rows + 1, -1),
            offset_key,
        )
        batch: Transition = jax.tree.map(lambda values: values[rows], self.transitions)
        next_obs = _select_observations(is_first, batch.obs, batch.next_obs)
        return batch._replace(obs=None, next_obs=next_obs, replay_index=rows, is_first=is_first)


def _select_observations(is_first: Array, obs: Any, next_obs: Any) -> Any:
    """Return `obs` where `is_first` is set, and `next_obs` elsewhere."""

    def select_values(values: Array, next_values: Array) -> Array:
        mask = is_first.reshape(is_first.shape + (1,) * (next_values.ndim - is_first.ndim))
        return jnp.where(mask, values, next_values)

    return jax.tree.map(select_values, obs, next_obs)
