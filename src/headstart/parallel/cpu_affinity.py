"""Assigning CPUs to worker processes. Small learners finish sooner on a CPU each than when sharing all."""

import os
from collections.abc import Sequence

SUPPORTS_AFFINITY = hasattr(os, "sched_setaffinity")  # Linux only


def get_available_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if SUPPORTS_AFFINITY else list(range(os.cpu_count() or 1))


def select_worker_cpus(worker_index: int, worker_count: int) -> list[int]:
    cpu_ids = get_available_cpus()
    return cpu_ids[worker_index::worker_count] or [cpu_ids[worker_index % len(cpu_ids)]]


def set_cpu_affinity(cpu_ids: Sequence[int]) -> None:
    """Restrict this thread, and the threads and processes that it starts, to `cpu_ids`."""
    if SUPPORTS_AFFINITY:
        os.sched_setaffinity(0, cpu_ids)
