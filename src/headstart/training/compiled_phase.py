"""Compiling the updates of one training phase into blocks, and detecting divergence in them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.errors import DivergedError
from headstart.core.transition import Transition
from headstart.core.updates import VALUE_EXCESS, Metrics, TrainingPhase, UpdateStep
from headstart.parallel.process_group import (
    ProcessGroup,
    fold_in_rank,
    get_traced_process_count,
    select_local_shard,
)
from headstart.replay.samplers import Sampler
from headstart.training.compilation_cache import enable_compilation_cache
from headstart.training.device_selection import Workload

MAX_BLOCK_UPDATES = 100

type BlockMetrics = dict[str, NDArray[np.float32]]  # [update], or [seed, update] for several seeds


class CompiledPhase:
    """Runs any number of a phase's updates, up to `MAX_BLOCK_UPDATES`, from one compilation.

    It is compiled for the default device. For a tuple of seeds, the state has a leading seed axis.
    """

    def __init__(
        self,
        phase: TrainingPhase[Any],
        phase_index: int,
        seed: int | tuple[int, ...],
        state: Any,
        sampler: Sampler,
        process_group: ProcessGroup,
    ) -> None:
        enable_compilation_cache()
        self._phase_name = phase.name
        self._key_data = np.stack(np.broadcast_arrays(seed, phase_index), axis=-1).astype(np.uint32)
        run_block: Callable[..., Any] = partial(_run_block, phase)
        if isinstance(seed, tuple):
            run_block = jax.vmap(run_block, in_axes=(0, None, 0, None, None, None))
        examples = state, sampler, self._key_data, np.int32(0), np.int32(0), np.float32(0)
        self._run_block = process_group.compile_function(run_block, *examples)

    def run_updates(
        self, state: Any, sampler: Sampler, first_update: int, update_count: int, min_progress: float
    ) -> tuple[Any, BlockMetrics]:
        """Return the state after `update_count` updates, and their metrics, or raise `DivergedError`."""
        counters = np.int32(first_update), np.int32(update_count), np.float32(min_progress)
        state, *outputs = self._run_block(state, sampler, self._key_data, *counters)
        padded_metrics, is_state_finite = jax.device_get(outputs)  # the transfers overlap
        metrics = {name: values[..., :update_count] for name, values in padded_metrics.items()}
        _validate_value_range(metrics, first_update)
        nonfinite = np.argwhere(~np.isfinite(np.stack(list(metrics.values()), axis=-1)))
        if len(nonfinite):
            self._raise_nonfinite(list(metrics)[nonfinite[0, -1]], first_update + nonfinite[0, -2] + 1)
        if not is_state_finite.all():
            self._raise_nonfinite("a weight", first_update + update_count)
        return state, metrics

    def _raise_nonfinite(self, quantity: str, update_number: int) -> None:
        raise DivergedError(
            f"Training diverged: {quantity} is not finite at update {update_number} of the "
            f"{self._phase_name} phase. The usual cause is a learning rate that is too high."
        )


def wrap_key_data(key_data: Array) -> Array:
    """Return the Threefry key for two uint32 values."""
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def apply_update(
    phase: TrainingPhase[Any],
    state: Any,
    sampler: Sampler,
    key: Array,
    update_index: Array,
    min_progress: Any = 0,
    has_local_replay: bool = False,
) -> tuple[Any, Metrics, Transition]:
    """Sample a batch and apply one update. Return the new state, the metrics and the batch.

    Distributed processes each take a shard of one large batch, unless `has_local_replay` says that
    each has its own data and `key`.
    """
    sample_key, update_key = jax.random.split(jax.random.fold_in(key, update_index))
    step = UpdateStep(update_index, jnp.clip(update_index / phase.update_count, min_progress, 1))
    if has_local_replay:
        batch = sampler.sample_batch(sample_key, phase.batch_shape)
    else:
        *leading_shape, batch_size = phase.batch_shape
        global_shape = (*leading_shape, batch_size * get_traced_process_count())
        batch = select_local_shard(sampler.sample_batch(sample_key, global_shape), len(leading_shape))
    return *phase.update_state(state, batch, step, fold_in_rank(update_key)), batch


def iterate_workloads(
    phases: Sequence[TrainingPhase[Any]], update_counts: Sequence[int], state: Any, sampler: Sampler
) -> Iterator[Workload]:
    """Trace each phase on demand."""

    def update_state(phase: TrainingPhase[Any], state: Any, sampler: Sampler, key_data: Array) -> Any:
        return apply_update(phase, state, sampler, wrap_key_data(key_data), jnp.int32(0))[0]

    for phase, update_count in zip(phases, update_counts, strict=True):
        yield Workload.from_update(
            update_count, partial(update_state, phase), state, sampler, np.zeros(2, np.uint32)
        )


def _run_block(
    phase: TrainingPhase[Any],
    state: Any,
    sampler: Sampler,
    key_data: Array,
    first_update: Array,
    update_count: Array,
    min_progress: Array,
) -> tuple[Any, Metrics, Array]:
    @jax.jit  # so that it is traced once, for both its output shapes and the loop
    def update_state(state: Any, update_index: Array) -> tuple[Any, Metrics]:
        return apply_update(phase, state, sampler, wrap_key_data(key_data), update_index, min_progress)[:2]

    def run_iteration(offset: Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, metrics = update_state(carry[0], first_update + offset)
        return state, {name: values.at[offset].set(metrics[name]) for name, values in carry[1].items()}

    metric_names = update_state.eval_shape(state, first_update)[1]
    metrics = {name: jnp.zeros(MAX_BLOCK_UPDATES, jnp.float32) for name in metric_names}
    state, metrics = jax.lax.fori_loop(np.int32(0), update_count, run_iteration, (state, metrics))
    return state, metrics, jnp.isfinite(jnp.hstack([leaf.ravel() for leaf in jax.tree.leaves(state)])).all()


def _validate_value_range(metrics: BlockMetrics, first_update: int) -> None:
    indices = np.argwhere(metrics.get(VALUE_EXCESS, np.zeros(0)) > 1)
    if len(indices):
        raise DivergedError(
            f"The value estimates diverged at update {first_update + indices[0, -1] + 1}: they average "
            f"{metrics['value'][*indices[0]]:.4g}, far beyond any return that the logged rewards allow. The "
            "likely cause is bootstrapping from actions that the log never tried. Constrain the policy "
            "closer to the log, or lower --discount, --target-rate or the learning rates."
        )
