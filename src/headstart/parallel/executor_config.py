"""The options that select an executor."""

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError


class ExecutorConfig(Config):
    cluster_address: str | None = declare_option(
        None, "The scheduler of a Dask cluster. No shared disk is needed.", "ADDRESS", key="cluster"
    )
    worker_count: int | None = declare_option(
        None, "Worker processes on this machine.", key="workers", at_least=1, at_most=1024
    )

    def validate_options(self) -> None:
        if self.cluster_address and self.worker_count:
            raise InputError("--workers (local processes) cannot be used with --cluster. Give one of them.")
