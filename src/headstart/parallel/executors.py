"""The interface through which seeds, sweep trials and the candidates of `auto` run in parallel."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from headstart.core.errors import HeadstartError
from headstart.parallel.cpu_affinity import get_available_cpus
from headstart.parallel.executor_config import ExecutorConfig


class WorkerKilledError(HeadstartError):
    def __init__(
        self, message: str = "Its worker process was killed. It may have run out of memory."
    ) -> None:
        super().__init__(message)


class Executor(Protocol):
    def share_value(self, value: Any) -> Any:
        """Return a handle to pass in place of a large argument that many calls take."""

    def map_unordered[Key](
        self, function: Callable[..., Any], calls: Mapping[Key, tuple[Any, ...]]
    ) -> Iterator[tuple[Key, Any]]:
        """Yield each key with the result of `function(*arguments)` or its exception, as calls complete.

        `function` must be importable by name. A call that fails, or kills its worker, affects no other.
        """


def open_executor(config: ExecutorConfig, task_count: int) -> AbstractContextManager[Executor]:
    """Connect to the cluster, or start at most `task_count` local workers. A killed call is retried."""
    if config.cluster_address:
        from headstart.parallel.dask_executor import open_dask_executor

        return open_dask_executor(config.cluster_address)
    from headstart.parallel.local_executor import LocalExecutor

    return LocalExecutor(min(config.worker_count or len(get_available_cpus()), task_count), max_attempts=3)
