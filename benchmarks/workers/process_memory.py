"""The duration and peak memory of a command, including all its child processes."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

from harness.timing import dispatch_job

POLL_INTERVAL_SECONDS = 0.2


def measure_headstart_command(*arguments):
    """Return the seconds, and the peak of the process tree's total resident memory in GB."""
    command = [sys.executable, "-m", "headstart", *map(str, arguments)]
    start_time, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(child.pid)
                processes = [root, *root.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            time.sleep(POLL_INTERVAL_SECONDS)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return time.perf_counter() - start_time, peak_bytes / 1e9


if __name__ == "__main__":
    dispatch_job(measure_headstart_command)
