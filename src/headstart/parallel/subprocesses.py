"""Starting child processes of the command, and terminating them with it."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

from headstart.parallel.cpu_affinity import get_available_cpus, set_cpu_affinity

_subprocesses: WeakSet[subprocess.Popen[str]] = WeakSet()


def start_command(
    arguments: Sequence[str], cpu_ids: Sequence[int], variables: Mapping[str, str], **streams: Any
) -> subprocess.Popen[str]:
    """Start `headstart` on `cpu_ids`. The child has this process's module path, and shares any GPU."""
    python_path = os.pathsep.join(filter(None, sys.path))
    environment = {
        **os.environ,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONPATH": python_path,
        **variables,
    }
    command, own_cpu_ids = [sys.executable, "-P", "-m", "headstart", *arguments], get_available_cpus()
    set_cpu_affinity(cpu_ids)  # which the child inherits
    try:
        child = subprocess.Popen(command, env=environment, text=True, **streams)
    finally:
        set_cpu_affinity(own_cpu_ids)
    _subprocesses.add(child)
    return child


def terminate_children_on_sigterm() -> None:
    """Without this, subprocesses and workers would keep training, and keep their directories locked."""

    def handle_sigterm(signal_number: int, frame: Any) -> None:
        for child in list(_subprocesses):
            child.terminate()
        for worker in multiprocessing.active_children():
            worker.terminate()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    signal.signal(signal.SIGTERM, handle_sigterm)
