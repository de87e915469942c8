"""Samplers: pytrees from which a compiled training loop draws its batches."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.observation_keys import TIMESTEP
from headstart.core.transition import Transition
from headstart.replay.buffer import ReplayBuffer


class Sampler(Protocol):
    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        """Return transitions whose leading axes are `shape`."""


class UniformSampler(NamedTuple):
    """Samples uniformly, with replacement."""

    transitions: Transition

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        rows = jax.random.randint(key, shape, 0, len(self.transitions.reward))
        return jax.tree.map(lambda values: values[rows], self.transitions)


class SubsetSampler(NamedTuple):
    """Samples uniformly among `rows`: [row count], or [member, row count] for a subset per member."""

    transitions: Any
    rows: Any

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        indices = jax.random.randint(key, shape, 0, self.rows.shape[-1])
        rows = self.rows[indices] if self.rows.ndim == 1 else jnp.take_along_axis(self.rows, indices, -1)
        return jax.tree.map(lambda values: values[rows], self.transitions)


class MixedHorizonSampler(NamedTuple):
    """Samples `n_step_count` n-step transitions, then single steps, for fitting dynamics models."""

    buffer: ReplayBuffer
    n_step_count: int

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        return self.buffer.sample_batch(key, shape, is_single_step=np.arange(*shape) >= self.n_step_count)


class TimestepSampler(NamedTuple):
    """Samples step `timestep` of the episodes in the last `recent_count` transitions of one environment.

    An episode that ended earlier yields a different step, which the algorithm must mask out.
    """

    buffer: ReplayBuffer
    timestep: Any
    recent_count: Any

    def sample_batch(self, key: Array, shape: tuple[int, ...]) -> Transition:
        buffer = self.buffer
        min_id = jnp.maximum(buffer.oldest_id, buffer.total_count - self.recent_count)
        drawn_ids = jax.random.randint(key, shape, min_id, buffer.total_count)
        drawn_timesteps = buffer.records.obs[TIMESTEP][drawn_ids % buffer.capacity, 0].astype(jnp.int32)
        ids = drawn_ids + self.timestep - drawn_timesteps
        return buffer.get_transitions(ids.clip(buffer.oldest_id, buffer.total_count - 1), key)
