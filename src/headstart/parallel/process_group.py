"""Collective operations among the processes that train one learner.

Inside a function compiled by `ProcessGroup.compile_function`, the `all_reduce_*` functions reduce over the
processes. For a single process every operation here is the identity, at no cost.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from headstart.core.errors import HeadstartError

AXIS_NAME = "processes"
MAX_GATHERED_SCALARS = 15  # per process, in one `gather_scalars`
_traced_process_count = ContextVar("traced_process_count", default=1)


class ProcessLostError(HeadstartError):
    def __init__(self) -> None:
        super().__init__(
            "Another process of this run was lost. The same command resumes from its checkpoint."
        )


class ProcessGroupStopped(Exception):
    """Raised by a collective when another process has left `ProcessGroup.stop_together`."""


def get_traced_process_count() -> int:
    """Return the size of the group whose function is being traced, or 1."""
    return _traced_process_count.get()


def all_reduce_mean[T](tree: T) -> T:
    """Average a pytree over the processes, with all its leaves in one message."""
    if get_traced_process_count() == 1:
        return tree
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jax.lax.pmean(flat, AXIS_NAME))


def all_reduce_max(array: Any) -> Any:
    return array if get_traced_process_count() == 1 else jax.lax.pmax(array, AXIS_NAME)


def all_reduce_min(array: Any) -> Any:
    return array if get_traced_process_count() == 1 else jax.lax.pmin(array, AXIS_NAME)


def fold_in_rank(key: Any) -> Any:
    """Return a PRNG key that differs between processes."""
    return key if get_traced_process_count() == 1 else jax.random.fold_in(key, jax.lax.axis_index(AXIS_NAME))


def select_local_shard[T](tree: T, axis: int) -> T:
    """Return this process's equal slice of each leaf along `axis`."""

    def slice_leaf(leaf: Any) -> Any:
        shard_size = leaf.shape[axis] // get_traced_process_count()
        return jax.lax.dynamic_slice_in_dim(
            leaf, jax.lax.axis_index(AXIS_NAME) * shard_size, shard_size, axis
        )

    return tree if get_traced_process_count() == 1 else jax.tree.map(slice_leaf, tree)


class ProcessGroup:
    """Host-side collectives. Each begins with `gather_scalars`, where a process can signal that it stops."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size
        self._is_stopped = self._is_lost = False
        self._gather_functions: dict[int, Callable[..., Any]] = {}  # by message length

    @property
    def is_distributed(self) -> bool:
        return self.size > 1

    @property
    def is_primary(self) -> bool:
        """Whether this process, rank 0, writes the run's results."""
        return self.rank == 0

    def divide_count(self, total: int) -> int:
        """Return this process's part of `total`. The parts differ by at most 1, and sum to `total`."""
        return (total + self.size - 1 - self.rank) // self.size

    def gather_scalars(self, *scalars: float) -> NDArray[np.float64]:
        """Return every process's scalars as [size, len(scalars)]. With none, this is a barrier."""
        if not self.is_distributed:
            return np.array([scalars], np.float64)
        rows = self._exchange_status(False, scalars)
        if rows[:, 0].any():
            self._is_stopped = True
            raise ProcessGroupStopped
        return rows[:, 1 : 1 + len(scalars)]

    def gather_bytes(self, content: bytes) -> list[bytes]:
        if not self.is_distributed:
            return [content]
        lengths = self.gather_scalars(len(content))[:, 0].astype(int)
        # Padding to a power of two limits the number of compilations.
        padded = np.frombuffer(content.ljust(1 << int(lengths.max()).bit_length()), np.uint8)
        rows = self._all_gather(padded)
        return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]

    def gather_objects[T](self, value: T) -> list[T]:
        """Return every process's JSON-serializable `value`, in rank order."""
        if not self.is_distributed:
            return [value]
        return list(map(json.loads, self.gather_bytes(json.dumps(value).encode())))

    def gather_rows(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Concatenate every process's `rows` along the first axis."""
        content = b"".join(self.gather_bytes(rows.tobytes()))
        return np.frombuffer(content, rows.dtype).reshape(-1, *rows.shape[1:])

    def broadcast_arrays[T](self, tree: T) -> T:
        """Return the primary process's pytree. Every process passes one with the same shapes."""
        if not self.is_distributed:
            return tree
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
        content = self.gather_bytes(b"".join(leaf.tobytes() for leaf in leaves if self.is_primary))[0]
        offsets = np.cumsum([0, *(leaf.nbytes for leaf in leaves)])
        arrays = (
            np.frombuffer(content, leaf.dtype, leaf.size, offset).reshape(leaf.shape).copy()
            for leaf, offset in zip(leaves, offsets, strict=False)
        )
        return jax.tree.unflatten(structure, arrays)

    @contextmanager
    def stop_together(self) -> Iterator[None]:
        """When one process leaves this block, for any reason, the others do at their next collective."""
        try:
            yield
        except ProcessGroupStopped:
            pass
        finally:
            was_notified, self._is_stopped = self._is_stopped, False
            if self.is_distributed and not (was_notified or self._is_lost):
                self._exchange_status(True, ())

    def compile_function(
        self, function: Callable[..., Any], *example_arguments: Any, **jit_options: Any
    ) -> Callable[..., Any]:
        """Compile `function` ahead of time. Each process passes its own arguments and gets its own result."""
        if not self.is_distributed:
            return jax.jit(function, **jit_options).lower(*example_arguments).compile()

        def trace_function(*arguments: Any) -> Any:
            with _traced_process_count.set(self.size):
                return function(*arguments)

        # Arrays that are declared replicated reach each process's copy of the program unchanged.
        replicated = NamedSharding(self._mesh, PartitionSpec())
        mapped = jax.shard_map(
            trace_function,
            mesh=self._mesh,
            in_specs=replicated.spec,
            out_specs=replicated.spec,
            check_vma=False,
        )
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated), example_arguments
        )
        compiled = jax.jit(mapped, **jit_options).lower(*shapes).compile()

        def create_global_array(array: Any) -> Any:
            return jax.make_array_from_single_device_arrays(array.shape, replicated, [jnp.asarray(array)])

        def call_compiled(*arguments: Any) -> Any:
            global_arguments = jax.tree.map(create_global_array, arguments)
            try:
                results = jax.block_until_ready(compiled(*global_arguments))
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                # XLA has no exception type for a failed collective, and only names the transport.
                if "gloo" in str(error).lower() or "nccl" in str(error).lower():
                    self._is_lost = True
                    raise ProcessLostError from error
                raise
            return jax.tree.map(lambda x: x.addressable_data(0), results)

        return call_compiled

    def _exchange_status(self, is_stopping: bool, scalars: tuple[float, ...]) -> NDArray[np.float64]:
        row = np.array([is_stopping, *scalars, *[0] * (MAX_GATHERED_SCALARS - len(scalars))], np.float64)
        return self._all_gather(row.view(np.uint8)).view(np.float64)

    def _all_gather(self, row: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if len(row) not in self._gather_functions:
            self._gather_functions[len(row)] = self.compile_function(
                lambda row: jax.lax.all_gather(row, AXIS_NAME), row
            )
        return np.array(self._gather_functions[len(row)](row))

    @cached_property
    def _mesh(self) -> Mesh:
        first_devices = {device.process_index: device for device in reversed(jax.devices())}
        return Mesh(np.array([first_devices[rank] for rank in range(self.size)]), (AXIS_NAME,))


SINGLE_PROCESS = ProcessGroup()
