"""Streaming a log that exceeds the accelerator's memory from the host, one block of updates at a time."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from headstart.parallel.devices import get_default_device
from headstart.replay.samplers import Sampler, SubsetSampler, UniformSampler

MAX_DEVICE_MEMORY_FRACTION = 0.4  # that a log may occupy


def get_device_memory_bytes() -> float:
    """Return the memory limit of the default device, which is infinite for a CPU."""
    return (get_default_device().memory_stats() or {}).get("bytes_limit", math.inf)


def create_sampler_source(sampler: Sampler, max_row_count: int, seed: int) -> Callable[[int, int], Sampler]:
    """Return a function from (phase index, block index) to that block's sampler on the default device.

    If the log is too large for the device, each block gets up to `max_row_count` random rows of its own.
    """
    device = get_default_device()
    log_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(sampler))
    available_bytes = MAX_DEVICE_MEMORY_FRACTION * get_device_memory_bytes()
    if log_bytes <= available_bytes or not isinstance(sampler, UniformSampler | SubsetSampler):
        device_sampler = jax.device_put(sampler, device)
        return lambda phase_index, block_index: device_sampler

    transitions = sampler.transitions
    transition_count = len(jax.tree.leaves(transitions)[0])
    rows: Any = sampler.rows if isinstance(sampler, SubsetSampler) else np.arange(transition_count)
    # Half of the available memory, since two blocks can be on the device at once.
    affordable_count = int(available_bytes / log_bytes * transition_count / 2) // math.prod(rows.shape[:-1])
    row_count = max(min(max_row_count, affordable_count), 1)

    @lru_cache(maxsize=1)
    def load_block(phase_index: int, block_index: int) -> Sampler:
        block_rows = np.random.default_rng([seed, phase_index, block_index]).choice(rows, row_count, axis=-1)
        block = jax.tree.map(lambda values: values[block_rows.ravel()], transitions)
        indices = np.arange(block_rows.size, dtype=np.int32).reshape(block_rows.shape)
        return jax.device_put(SubsetSampler(block, indices), device)

    return load_block
