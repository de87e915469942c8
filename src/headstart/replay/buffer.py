"""The replay buffer: a ring of transitions that compiled code writes in place and samples from.

Each transition has an id, which only increases, and is stored in the slot `id % capacity`. It links to the
id of its episode's next step once that exists, so an n-step window can cross neither the end of an episode
nor the write position of the ring.
"""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.observation_keys import BASE_ACTION, DESIRED_GOAL, USER_FEATURES
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Dict, Image
from headstart.core.transition import Transition
from headstart.replay.config import ReplayConfig
from headstart.replay.frame_store import (
    FRAMES_PER_TRANSITION,
    FrameStore,
    compute_frame_bytes,
    get_stack_depth,
)
from headstart.replay.hindsight import HindsightStore, RelabeledTransitions, relabel_batch
from headstart.replay.priorities import PriorityTree
from headstart.replay.records import ReplayRecord, create_blank_record

MAX_DEFAULT_CAPACITY = 1_000_000
MAX_DEFAULT_BYTES = 750e6
GOAL_DEPENDENT_KEYS = (DESIRED_GOAL, BASE_ACTION, USER_FEATURES)


@register_schema("replay.buffer")
class ReplayBuffer(eqx.Module):
    """An immutable pytree: the methods that write return a new buffer."""

    records: ReplayRecord  # [capacity, ...], in which an image is the ids of its frames
    next_ids: Any  # for each slot, the id of the episode's next transition, or -1
    frame_stores: dict[str, FrameStore]  # by observation key
    priorities: PriorityTree | None
    hindsight: HindsightStore | None
    oldest_id: Any
    total_count: Any  # transitions ever added, which is the next id
    action_space: ActionSpace = eqx.field(static=True)
    config: ReplayConfig = eqx.field(static=True)
    logged_count: int = eqx.field(static=True)  # transitions with a lower id come from a log
    # The logged transitions that are failures. They are derived from the log, so checkpoints omit them.
    failure_ids: tuple[int, ...] = eqx.field(static=True, default=())

    @classmethod
    def create_empty(
        cls,
        config: ReplayConfig,
        observation_space: Dict,
        action_space: ActionSpace,
        environment_count: int,
        uses_hindsight: bool,
        logged_count: int = 0,
        failure_ids: tuple[int, ...] = (),
    ) -> Self:
        """Allocate a buffer on the host, where zeros take no memory. The log's size adds to its capacity."""
        subspaces = dict(observation_space.subspaces)
        images = {key: space for key, space in subspaces.items() if isinstance(space, Image)}
        goal_shapes = {key: space.shape for key, space in subspaces.items() if key in GOAL_DEPENDENT_KEYS}
        record = create_blank_record(observation_space, action_space)
        for key, image in images.items():
            record.obs[key] = record.next_obs[key] = np.zeros(get_stack_depth(image), np.int32)

        slot_contents = [record, uses_hindsight and HindsightStore.create_empty(goal_shapes, 1, 1)]
        slot_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(slot_contents))
        slot_bytes += int(FRAMES_PER_TRANSITION * sum(map(compute_frame_bytes, images.values())))
        default_capacity = min(MAX_DEFAULT_CAPACITY, int(MAX_DEFAULT_BYTES / slot_bytes) + 2)
        capacity = (config.capacity or default_capacity) + logged_count

        priorities = hindsight = None
        if config.priority_exponent:
            priorities = PriorityTree.create_empty(capacity, config.priority_exponent)
        if uses_hindsight:
            hindsight = HindsightStore.create_empty(goal_shapes, capacity, config.hindsight_ratio)
        return cls(
            records=jax.tree.map(lambda leaf: np.zeros((capacity, *leaf.shape), leaf.dtype), record),
            next_ids=np.zeros(capacity, np.int32),
            frame_stores={
                key: FrameStore.create_empty(image, capacity, environment_count)
                for key, image in images.items()
            },
            priorities=priorities,
            hindsight=hindsight,
            oldest_id=np.zeros((), np.int32),
            total_count=np.zeros((), np.int32),
            action_space=action_space,
            config=config,
            logged_count=logged_count,
            failure_ids=failure_ids,
        )

    @property
    def capacity(self) -> int:
        return len(self.next_ids)

    def add_records(self, records: ReplayRecord, count: Array | int) -> Self:
        """Append the first `count` of `records`. The others are padding."""
        capacity = self.capacity
        ids, total_count = self.total_count + jnp.arange(len(records.reward)), self.total_count + count
        oldest_id = jnp.maximum(self.oldest_id, total_count - capacity)
        frame_stores = {}
        for key in self.frame_stores:
            frame_stores[key], frame_ids, next_frame_ids = self._store_frames(key, records, count)
            records = records._replace(
                obs=records.obs | {key: frame_ids}, next_obs=records.next_obs | {key: next_frame_ids}
            )

        # A write to the index `capacity` is out of bounds, and is dropped.
        is_valid = (ids >= oldest_id) & (ids < total_count)
        slots = jnp.where(is_valid, ids % capacity, capacity)
        has_previous = is_valid & (records.previous_id >= oldest_id)
        previous_slots = jnp.where(has_previous, records.previous_id % capacity, capacity)
        buffer = replace(
            self,
            next_ids=self.next_ids.at[slots].set(-1, mode="drop").at[previous_slots].set(ids, mode="drop"),
            records=jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.records, records),
            frame_stores=frame_stores,
            priorities=self.priorities and self.priorities.initialize_priorities(ids % capacity, is_valid),
            oldest_id=oldest_id,
            total_count=total_count,
        )
        return buffer._evict_incomplete_transitions() if frame_stores else buffer

    def sample_batch(self, key: Array, shape: tuple[int, ...], is_single_step: Any = False) -> Transition:
        """Sample n-step transitions, but single steps in the rows where `is_single_step` is true."""
        (batch_size,) = shape
        if self.priorities is None:
            # Odd rows exclude the log, so that a long one does not dominate the run's own experience.
            is_odd_row = np.arange(batch_size, dtype=np.int32) % 2
            min_ids = jnp.maximum(self.oldest_id, is_odd_row * self.logged_count)
            bits = jax.random.bits(key, shape)
            id_counts = jnp.maximum(self.total_count - min_ids, 1).astype(jnp.uint32)
            ids, probability = min_ids + (bits % id_counts).astype(jnp.int32), None
        else:
            slots, probability = self.priorities.sample_slots(key, batch_size)
            ids = self.oldest_id + (slots - self.oldest_id) % self.capacity
        return self.get_transitions(ids, key, is_single_step)._replace(sampling_probability=probability)

    def get_transitions(self, ids: Array, key: Array, is_single_step: Any = False) -> Transition:
        """Return the transitions `ids`. With hindsight, `key` selects those to relabel, as single steps."""
        if self.hindsight is None:
            return self.get_n_step_transitions(ids, is_single_step)
        is_relabeled, alternatives = self.hindsight.sample_goals(jax.random.fold_in(key, 1), ids)
        batch = self.get_n_step_transitions(ids, is_relabeled | is_single_step)
        return relabel_batch(batch, is_relabeled, alternatives)

    def get_n_step_transitions(self, ids: Array, is_single_step: Array | bool = False) -> Transition:
        """Return the windows that start at `ids`, each with its discounted reward sum and its discount."""
        records, step_discount = self.records, self.config.discount
        first_slots = last_slots = ids % self.capacity
        last_ids = ids
        reward, discount = self._get_rewards(first_slots), jnp.full(ids.shape, step_discount, jnp.float32)
        for _ in range(1, self.config.n_step):
            next_ids = self.next_ids[last_slots]
            is_extended = (next_ids >= 0) & ~jnp.asarray(is_single_step)
            last_ids = jnp.where(is_extended, next_ids, last_ids)
            last_slots = last_ids % self.capacity
            reward += jnp.where(is_extended, discount * self._get_rewards(last_slots), 0)
            discount *= jnp.where(is_extended, step_discount, 1)
        return Transition(
            obs=self._gather_observations(records.obs, first_slots),
            next_obs=self._gather_observations(records.next_obs, last_slots),
            action=self.action_space.encode_action(records.action[first_slots]),
            reward=reward,
            terminated=records.terminated[last_slots],
            failed=self.get_failed_flags(last_ids),
            discount=discount,
            replay_index=first_slots,
        )

    def get_failed_flags(self, ids: Array) -> Array | None:
        """Return 1 for each transition that is a logged failure, or None if the log has no failures."""
        if not self.failure_ids:
            return None
        flags = np.zeros(self.logged_count + 1, np.float32)  # the last entry covers the run's own steps
        flags[list(self.failure_ids)] = 1
        return jnp.asarray(flags)[jnp.minimum(ids, self.logged_count)]

    def update_priorities(self, batch: Transition, errors: Any) -> Self:
        """Set the priorities of a sampled `batch` from its TD errors. Uniform buffers are unchanged."""
        if self.priorities is None:
            return self
        # This data dependency orders the write after the read. Without it XLA copies the whole tree.
        errors = jnp.where(batch.sampling_probability > 0, errors, 0)
        return replace(self, priorities=self.priorities.record_errors(batch.replay_index, errors))

    def add_relabeled_transitions(self, ids: Array, transitions: RelabeledTransitions) -> Self:
        """Store alternative goals for the transitions `ids`, skipping any that were evicted."""
        assert self.hindsight is not None
        min_id = jnp.maximum(self.oldest_id, ids.max() + 1 - self.capacity)
        valid_ids = jnp.where(ids >= min_id, ids, -1)
        return replace(self, hindsight=self.hindsight.add_transitions(valid_ids, transitions))

    def get_records(self, ids: Any) -> ReplayRecord:
        """Return the records `ids`, with their images. It also works on a buffer of NumPy arrays."""
        slots = ids % self.capacity
        records: ReplayRecord = jax.tree.map(
            lambda values: values[slots], self.records._replace(obs=None, next_obs=None)
        )
        return records._replace(
            obs=self._gather_observations(self.records.obs, slots),
            next_obs=self._gather_observations(self.records.next_obs, slots),
        )

    def resolve_images(self, stored_obs: dict[str, Any]) -> dict[str, Any]:
        """Return stored observations with images in place of frame ids."""
        return {
            key: self.frame_stores[key].get_images(values) if key in self.frame_stores else values
            for key, values in stored_obs.items()
        }

    def _store_frames(
        self, key: str, records: ReplayRecord, count: Array | int
    ) -> tuple[FrameStore, Array, Array]:
        """Add the images `key` of `records`. Return the store, and the frame ids of `obs` and `next_obs`."""
        stored_ids = self.records.next_obs[key][records.previous_id % self.capacity]

        def add_step(index: Array, carry: tuple[FrameStore, Array, Array]) -> tuple[FrameStore, Array, Array]:
            store, all_ids, all_next_ids = carry
            previous_id = records.previous_id[index]
            frames = store.split_image(records.obs[key][index])
            next_frames = store.split_image(records.next_obs[key][index])
            # `obs` repeats `next_obs` of the previous step, which is in this batch or already stored.
            is_in_batch = previous_id >= self.total_count
            known_ids = jnp.where(
                is_in_batch, all_next_ids[previous_id - self.total_count], stored_ids[index]
            )
            store, ids = store.add_frames(frames, jnp.where(previous_id >= self.oldest_id, known_ids, -1))
            # In a frame stack, `next_obs` is `obs` shifted by one frame.
            shifted_ids = jnp.where((next_frames[:-1] == frames[1:]).all(), ids[1:], -1)
            store, next_ids = store.add_frames(next_frames, jnp.append(shifted_ids, -1))
            return store, all_ids.at[index].set(ids), all_next_ids.at[index].set(next_ids)

        return jax.lax.fori_loop(0, count, add_step, (self.frame_stores[key], stored_ids, stored_ids))

    def _evict_incomplete_transitions(self) -> Self:
        """Evict the oldest transitions until all the remaining ones have their frames."""

        def is_oldest_incomplete(carry: tuple[Array, Any]) -> Array:
            oldest_id, _ = carry
            slot = oldest_id % self.capacity
            is_overwritten = [
                store.is_possibly_overwritten(self.records.obs[key][slot])
                for key, store in self.frame_stores.items()
            ]
            return jnp.array(is_overwritten).any() & (oldest_id < self.total_count - 1)

        def evict_oldest(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            oldest_id, priorities = carry
            if priorities is not None:
                priorities = priorities.set_priorities(oldest_id[None] % self.capacity, jnp.zeros(1))
            return oldest_id + 1, priorities

        oldest_id, priorities = jax.lax.while_loop(
            is_oldest_incomplete, evict_oldest, (self.oldest_id, self.priorities)
        )
        return replace(self, oldest_id=oldest_id, priorities=priorities)

    def _get_rewards(self, slots: Array) -> Array:
        reward, limit = self.records.reward[slots], self.config.reward_limit
        return reward.clip(-limit, limit) if limit else reward

    def _gather_observations(self, stored_obs: dict[str, Any], slots: Any) -> dict[str, Any]:
        return self.resolve_images({key: values[slots] for key, values in stored_obs.items()})
