"""Kill `headstart train` 50 times with SIGKILL, and check that each resumed run equals an uninterrupted one.

python benchmarks/faults.py [METHOD ...]    # of bc, plas, iql and auto; by default all
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from safetensors.numpy import load_file

SMALL_RUN_FLAGS = "--hidden 8 --batch-size 32 --updates 3000 --every 50"
# method: (flags, number of run directories). Each directory is killed once at every kill point.
TEST_CASES = {
    "bc": (f"{SMALL_RUN_FLAGS} --no-judge", 3),
    "plas": (f"{SMALL_RUN_FLAGS} --no-judge --vae-hidden 8 --vae-updates 3000", 3),
    "iql": (SMALL_RUN_FLAGS, 1),
    "auto": (f"{SMALL_RUN_FLAGS} --candidates iql", 1),
}
# name: (glob pattern, minimum delay, maximum delay). The delay, in seconds, starts when a match is written.
KILL_POINTS = {
    "startup": (None, 0, 1.5),
    "first write": ("checkpoint/*", 0, 0.002),
    "training": ("**/metrics.csv", 0, 0.02),
    "checkpoint": ("**/.state.*", 0, 0),
    "evaluation": ("config.toml", 1.5, 3),
    "export": ("*policy.*", 0, 0.002),
    "report": ("summary.json", 0, 0.3),
}


def build_command(*arguments):
    return [sys.executable, "-m", "headstart", *map(str, arguments)]


def run_to_completion(command):
    """Return whether `command` succeeded."""
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        print(result.stderr, file=sys.stderr)
    return result.returncode == 0


def is_written_since(start_time, directory, pattern):
    with suppress(FileNotFoundError):
        return any(path.stat().st_mtime >= start_time for path in directory.glob(pattern))
    return False


def run_and_kill(command, run_directory, pattern, delay):
    """Kill `command` `delay` seconds after it writes `pattern`. Return whether it was still running."""
    start_time = time.time()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while pattern and child.poll() is None and not is_written_since(start_time, run_directory, pattern):
            time.sleep(0.0005)
        time.sleep(delay)
        child.kill()
    return child.returncode == -signal.SIGKILL


def read_deterministic_content(path):
    """Return a file's arrays or ONNX bytes, or None for a file whose content includes timings."""
    if path.suffix == ".safetensors":
        return {key: array.tobytes() for key, array in load_file(path).items()}
    return path.read_bytes() if path.suffix == ".onnx" else None


def snapshot_run(run_directory):
    paths = [path for path in run_directory.rglob("*") if path.is_file()]
    return {path.relative_to(run_directory): read_deterministic_content(path) for path in paths}


def check_recovery(method, log_path):
    """Print a table row, and return whether every killed run resumed to the uninterrupted result."""
    flags, run_count = TEST_CASES[method]
    is_evaluated = "--no-judge" not in flags
    kill_points = [point for name, point in KILL_POINTS.items() if is_evaluated or name != "evaluation"]
    rng, reference_directory = random.Random(method), log_path.with_name(method)
    command = build_command("train", method, "--data", log_path, *flags.split(), "--out")
    assert run_to_completion([*command, reference_directory])
    expected = snapshot_run(reference_directory)
    kill_count = partial_write_count = identical_count = 0
    for run_index in range(run_count):
        run_directory = log_path.with_name(f"{method}-{run_index}")
        for pattern, *delay_range in kill_points:
            start_time, delay = time.time(), rng.uniform(*delay_range)
            kill_count += run_and_kill([*command, run_directory], run_directory, pattern, delay)
            partial_write_count += is_written_since(start_time, run_directory, "**/*.draft")
        if run_to_completion([*command, run_directory]) and snapshot_run(run_directory) == expected:
            identical_count += 1
    print(
        f"| `{method}` | {'yes' if is_evaluated else 'no'} | {kill_count} of {run_count * len(kill_points)} "
        f"| {partial_write_count} | {identical_count} of {run_count} |"
    )
    return identical_count == run_count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.parquet")
        collect_arguments = "collect", "random", "--env=headstart/Bath-v0", "--steps=1200", "--out", log_path
        assert run_to_completion(build_command(*collect_arguments))
        print("| method | evaluated | killed while running | during a write | identical after resuming |")
        print("|---|---|---|---|---|")
        results = [check_recovery(method, log_path) for method in sys.argv[1:] or TEST_CASES]
    sys.exit(0 if all(results) else 1)
