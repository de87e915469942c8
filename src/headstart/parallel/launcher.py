"""Launching the processes of a distributed learner, and forming their group, also under MPI or SLURM."""

import ctypes
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError
from headstart.parallel.cpu_affinity import select_worker_cpus
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup, ProcessLostError
from headstart.parallel.subprocesses import start_command

LOOPBACK_ADDRESS = "127.0.0.1"
HEARTBEAT_TIMEOUT_SECONDS, JOIN_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS = 20, 120, 20
BAD_INPUT_STATUS = 2
PROCESS_LOST_STATUS = 3  # of a secondary process that only reacted to another's failure


class LauncherVariables(NamedTuple):
    """The environment variables in which a launcher describes each process. `local_*` are per machine."""

    rank: str
    size: str
    local_rank: str
    local_size: str


BUILTIN_LAUNCHER = LauncherVariables("HEADSTART_RANK", "HEADSTART_SIZE", "HEADSTART_RANK", "HEADSTART_SIZE")
LAUNCHERS = (
    BUILTIN_LAUNCHER,
    LauncherVariables(*(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    LauncherVariables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    LauncherVariables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)


class DistributedConfig(Config):
    process_count: int | None = declare_option(
        None,
        "Processes that train one learner together. Default: those of mpirun or srun, or else 1.",
        key="processes",
        at_least=1,
        at_most=1024,
    )
    coordinator: str | None = declare_option(
        None, "On several machines: the address at which the first process listens.", "HOST:PORT"
    )

    def detect_launcher(self) -> LauncherVariables | None:
        """Return the launcher that started this process as one of several, if any."""
        launcher = next(
            (names for names in LAUNCHERS if names.rank in os.environ and names.size in os.environ), None
        )
        if self.process_count == 1 or launcher is None or (size := int(os.environ[launcher.size])) == 1:
            return None
        if self.process_count not in (None, size):
            raise InputError(f"--processes is {self.process_count}, but the launcher started {size}.")
        return launcher


def launch_processes(arguments: Sequence[str], process_count: int) -> int:
    """Run the command in several processes, of which only the first prints. Return the exit status."""
    with socket.create_server((LOOPBACK_ADDRESS, 0)) as free_socket:
        arguments = [*arguments, "--coordinator", f"{LOOPBACK_ADDRESS}:{free_socket.getsockname()[1]}"]
    processes: list[subprocess.Popen[str]] = []
    with tempfile.TemporaryFile("w+") as secondary_stderr:
        try:
            for rank in range(process_count):
                variables = {BUILTIN_LAUNCHER.rank: str(rank), BUILTIN_LAUNCHER.size: str(process_count)}
                streams = {"stdout": subprocess.DEVNULL, "stderr": secondary_stderr} if rank else {}
                cpu_ids = select_worker_cpus(rank, process_count)
                processes.append(start_command(arguments, cpu_ids, variables, **streams))
            while not any(statuses := [process.poll() for process in processes]) and None in statuses:
                time.sleep(0.05)
        finally:
            _wait_or_kill(processes)
        exit_statuses = {process.returncode for process in processes}
        if exit_statuses != {0} and processes[0].returncode != BAD_INPUT_STATUS:
            secondary_stderr.seek(0)  # their output may contain the cause
            sys.stderr.writelines(secondary_stderr)
    if BAD_INPUT_STATUS in exit_statuses:
        return BAD_INPUT_STATUS
    if exit_statuses - {0, 1, PROCESS_LOST_STATUS}:  # killed by a signal
        raise ProcessLostError
    return int(exit_statuses != {0})


@contextmanager
def join_process_group(config: DistributedConfig, run_path: Path) -> Iterator[ProcessGroup]:
    """Yield this process's group. It must be entered before JAX computes anything."""
    launcher = config.detect_launcher()
    if launcher is None:
        yield SINGLE_PROCESS
        return
    rank, size = int(os.environ[launcher.rank]), int(os.environ[launcher.size])
    if config.coordinator is None and os.environ.get(launcher.local_size) != str(size):
        raise InputError("A run on several machines needs --coordinator HOST:PORT, the address of rank 0.")
    default_port = 20_000 + zlib.crc32(bytes(run_path.resolve())) % 10_000
    address = config.coordinator or f"{LOOPBACK_ADDRESS}:{default_port}"
    if not address.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator: {address!r} should have the form HOST:PORT.")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.distributed.initialize(
        address,
        size,
        rank,
        _select_local_gpu(launcher),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=JOIN_TIMEOUT_SECONDS,
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        shutdown_timeout_seconds=EXIT_TIMEOUT_SECONDS // 2,
    )
    if address.startswith(f"{LOOPBACK_ADDRESS}:"):
        _bind_gloo_to_loopback()
    process_group = ProcessGroup(rank, size)
    try:
        process_group.gather_scalars()
        with process_group.stop_together():
            yield process_group
    except ProcessLostError:
        if process_group.is_primary:
            raise
        raise SystemExit(PROCESS_LOST_STATUS) from None  # the primary process reports it


def _wait_or_kill(processes: Sequence[subprocess.Popen[str]]) -> None:
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS  # for the others to notice a failure, and save
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _select_local_gpu(launcher: LauncherVariables) -> list[int] | None:
    """NCCL lets no two processes share a GPU, so with too few GPUs the group uses the CPU."""
    if launcher != BUILTIN_LAUNCHER and "," not in os.environ.get("CUDA_VISIBLE_DEVICES", ","):
        return None  # the launcher exposes one GPU to each process
    local_size = int(re.split(r"\D", os.environ.get(launcher.local_size, "1"))[0])  # SLURM writes 4(x2)
    if 0 < count_gpus() < local_size:
        jax.config.update("jax_platforms", "cpu")
    return [int(os.environ.get(launcher.local_rank, 0))]


def count_gpus() -> int:
    """Ask the CUDA driver, since asking JAX would initialize its backends."""
    gpu_count = ctypes.c_int()
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(gpu_count))
    return gpu_count.value


def _bind_gloo_to_loopback() -> None:
    """By default Gloo listens on the address of the host name. JAX has no public setting for that."""
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    def create_cpu_client() -> Any:
        gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=LOOPBACK_ADDRESS)
        return xla_bridge.make_cpu_client(gloo)

    xla_bridge.register_backend_factory("cpu", create_cpu_client, priority=0, fail_quietly=False)
