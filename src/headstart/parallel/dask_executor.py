"""The workers of the user's Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from headstart.core.errors import InputError
from headstart.core.extras import describe_missing_extra
from headstart.parallel.executors import WorkerKilledError

CONNECT_TIMEOUT_SECONDS = 10
# A trial holds the GIL for a long time, and a large log is sent on purpose.
DASK_SETTINGS = {
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


class DaskExecutor:
    def __init__(self, client: Any) -> None:
        self._client = client

    def share_value(self, value: Any) -> Any:
        """The scheduler keeps `value`, so that it survives the loss of a worker."""
        return self._client.submit(_unwrap_argument, OpaqueArgument(value), pure=False)

    def map_unordered[Key](
        self, function: Callable[..., Any], calls: Mapping[Key, tuple[Any, ...]]
    ) -> Iterator[tuple[Key, Any]]:
        from distributed import Future, KilledWorker, as_completed

        pending_keys, running = deque(calls), dict[Future[Any], Key]()
        completed_futures = as_completed(loop=self._client.loop)
        while pending_keys or running:
            # Dask attributes a worker's death to every call queued on it, so none is submitted early.
            while pending_keys and len(running) < self._count_threads():
                key = pending_keys.popleft()
                arguments = [x if isinstance(x, Future) else OpaqueArgument(x) for x in calls[key]]
                future = self._client.submit(_call_function, function, *arguments, pure=False)
                completed_futures.add(future)
                running[future] = key
            future = next(completed_futures)
            try:
                result = future.result()
            except KilledWorker:
                result = WorkerKilledError()
            except Exception as error:
                result = error
            yield running.pop(future), result

    def _count_threads(self) -> int:
        """It changes as workers join and leave."""
        return max(sum(self._client.nthreads().values()), 1)


@contextmanager
def open_dask_executor(address: str) -> Iterator[DaskExecutor]:
    try:
        import dask
        import distributed
    except ModuleNotFoundError:
        raise InputError(describe_missing_extra("--cluster", "cluster")) from None
    with dask.config.set(DASK_SETTINGS):
        try:
            client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster: no Dask scheduler answers at {address!r}: {error}.") from None
        with client:
            yield DaskExecutor(client)


class OpaqueArgument:
    """Hides a value from Dask, which would otherwise search it for futures and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap_argument(argument: Any) -> Any:
    return argument.value if isinstance(argument, OpaqueArgument) else argument


def _call_function(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*map(_unwrap_argument, arguments))
