"""Running commands and workers in new processes, optionally pinned to CPUs."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tasks.datasets import FIRST_TEST_SEED

BENCHMARK_DIRECTORY = Path(__file__).resolve().parents[1]
PEER_PYTHON = BENCHMARK_DIRECTORY / ".peers/bin/python"
SHEEPRL_PYTHON = BENCHMARK_DIRECTORY / ".sheeprl/bin/python"


class ProcessResult(NamedTuple):
    output: str
    seconds: float  # wall-clock time
    peak_gb: float


def run_process(*command, cpu=None, cache_directory=None):
    """Run `command`, pinned to `cpu` if given. Without `cache_directory` its compilation cache is empty."""
    pinning = () if cpu is None else ("taskset", "-c", cpu)
    arguments = [str(argument) for argument in (*pinning, *command)]
    with tempfile.TemporaryDirectory() as empty_directory, tempfile.TemporaryFile() as stderr_file:
        variables = os.environ | {
            "XDG_CACHE_HOME": cache_directory or empty_directory,
            "PYTHONPATH": f"{BENCHMARK_DIRECTORY}{os.pathsep}{os.environ.get('PYTHONPATH', '')}",
        }
        start_time = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=stderr_file, env=variables) as child:
            output = child.stdout.read().decode()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            stderr_file.seek(0)
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{stderr_file.read().decode()}")
    return ProcessResult(output, time.perf_counter() - start_time, usage.ru_maxrss / 1e6)


def run_headstart(*arguments, cpu=None):
    return run_process(sys.executable, "-m", "headstart", *arguments, cpu=cpu)


def evaluate_run(run_directory, env_id, episode_count, *flags, cpu):
    """Return the JSON output of `headstart evaluate` on the test seeds."""
    options = "--env", env_id, "--episodes", episode_count, "--seed", FIRST_TEST_SEED, "--json"
    return json.loads(run_headstart("evaluate", run_directory, *flags, *options, cpu=cpu).output)


def run_worker(module, job, *arguments, python=sys.executable, cpu=None, cache_directory=None):
    """Return the result of the function `job` of `workers.<module>`, called in a new process."""
    command = python, "-m", f"workers.{module}", job, *arguments
    return json.loads(run_process(*command, cpu=cpu, cache_directory=cache_directory).output.splitlines()[-1])


def run_peer_worker(module, job, *arguments, cpu=None):
    """Like `run_worker`, but in the peer libraries' virtual environment if it exists."""
    python = PEER_PYTHON if PEER_PYTHON.exists() else sys.executable
    return run_worker(module, job, *arguments, python=python, cpu=cpu)


def map_on_cpus(function, jobs):
    """Yield `function(job, cpu)` for each job, in order, with one job at a time on each CPU."""
    idle_cpus = queue.SimpleQueue()
    for cpu in os.sched_getaffinity(0):
        idle_cpus.put(cpu)

    def run_job(job):
        cpu = idle_cpus.get()
        try:
            return function(job, cpu)
        finally:
            idle_cpus.put(cpu)

    with ThreadPoolExecutor(idle_cpus.qsize()) as pool:
        yield from pool.map(run_job, jobs)
