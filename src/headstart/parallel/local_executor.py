"""Worker processes on this machine, each restricted to its own CPUs. They open no network port."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, Self

import loky

from headstart.core.preload import preload_module
from headstart.parallel.cpu_affinity import select_worker_cpus, set_cpu_affinity
from headstart.parallel.executors import WorkerKilledError


class LocalExecutor:
    """Each worker is a pool of one process, because a killed process breaks its whole pool.

    Args:
        max_attempts: How often a call is made if its worker is killed.
        max_calls_per_worker: After this many calls, or a failed one, a worker is replaced. Until then it
            keeps its imports and compilations.
    """

    def __init__(self, worker_count: int, max_attempts: int = 1, max_calls_per_worker: int = 20) -> None:
        self._worker_count, self._max_attempts = worker_count, max_attempts
        self._max_calls_per_worker = max_calls_per_worker
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}  # by worker index
        self._call_counts = Counter[int]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        for worker_index in list(self._pools):
            self._stop_worker(worker_index)

    def share_value(self, value: Any) -> Any:
        return value

    def map_unordered[Key](
        self, function: Callable[..., Any], calls: Mapping[Key, tuple[Any, ...]]
    ) -> Iterator[tuple[Key, Any]]:
        pending_keys, idle_workers = deque(calls), deque(range(self._worker_count))
        running: dict[Future[Any], tuple[Key, int]] = {}
        attempt_counts = Counter[Key]()
        while pending_keys or running:
            # Calls are submitted only to idle workers, so that none starts after a Ctrl-C.
            while pending_keys and idle_workers:
                key, worker_index = pending_keys.popleft(), idle_workers.popleft()
                attempt_counts[key] += 1
                running[self._submit_call(worker_index, function, calls[key])] = key, worker_index
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            key, worker_index = running.pop(future)
            error = future.exception()
            if error or self._call_counts[worker_index] >= self._max_calls_per_worker:
                self._stop_worker(worker_index)
            idle_workers.append(worker_index)
            if not isinstance(error, loky.BrokenProcessPool):
                yield key, error or future.result()
            elif attempt_counts[key] < self._max_attempts:
                pending_keys.append(key)
            else:
                yield key, WorkerKilledError()

    def _submit_call(
        self, worker_index: int, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Future[Any]:
        if worker_index not in self._pools:
            self._pools[worker_index] = loky.ProcessPoolExecutor(
                max_workers=1,
                initializer=_initialize_worker,
                initargs=(select_worker_cpus(worker_index, self._worker_count), function.__module__),
                # Workers share any GPU.
                env={
                    "XLA_PYTHON_CLIENT_PREALLOCATE": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
                },
            )
        self._call_counts[worker_index] += 1
        return self._pools[worker_index].submit(function, *arguments)

    def _stop_worker(self, worker_index: int) -> None:
        del self._call_counts[worker_index]
        self._pools.pop(worker_index).shutdown()


def _initialize_worker(cpu_ids: Sequence[int], module_name: str) -> None:
    set_cpu_affinity(cpu_ids)  # before any library starts its threads
    with Path(os.devnull).open("w") as null_device:  # what the user's code prints is not our result
        os.dup2(null_device.fileno(), 1)
    preload_module(module_name)
