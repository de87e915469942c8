"""Multi-seed runs and sweeps, in several processes."""

import tempfile
import time
from pathlib import Path

from harness.processes import map_on_cpus, run_peer_worker, run_worker
from harness.tables import print_table

SEED_STEP_COUNT = 2000
# SB3's defaults are the paper's settings, except for 100 warm-up steps.
SB3_EQUIVALENT_ARGUMENTS = "sac", "--env", "Pendulum-v1", "--preset", "paper", "--warmup-steps", 100
SWEEP_SPEC = """\
method = "sac"
env = "Pendulum-v1"
steps = 4000
seeds = 2
[grid]
learning_rate = [1e-3, 3e-3]
n_step = [1, 3]
"""


def measure_command(*arguments, cpu=None):
    """Return the seconds and the peak GB of a headstart command, including its child processes."""
    with tempfile.TemporaryDirectory() as directory:
        return run_worker(
            "process_memory", "measure_headstart_command", *arguments, "--out", directory, cpu=cpu
        )


def report_multi_seed_cost():
    def train_peer_seed(seed, cpu):
        run_peer_worker("peer_sb3", "train_seed", seed, SEED_STEP_COUNT, cpu=cpu)

    arguments = "train", *SB3_EQUIVALENT_ARGUMENTS, "--steps", SEED_STEP_COUNT
    costs = {seed_count: measure_command(*arguments, "--seeds", seed_count) for seed_count in (2, 8)}
    start_time = time.perf_counter()
    list(map_on_cpus(train_peer_seed, range(8)))
    peer_seconds = time.perf_counter() - start_time
    rows = [
        (f"`--seeds {seed_count}`", f"{seconds:.0f}", f"{peak_gb:.2f}")
        for seed_count, (seconds, peak_gb) in costs.items()
    ]
    rows.append(("SB3, 8 runs, two at a time", f"{peer_seconds:.0f} ({peer_seconds / costs[8][0]:.2f}x)", ""))
    print_table("Seeds of sac", ["", "seconds", "peak GB"], rows)


def report_sweep_speedup():
    with tempfile.TemporaryDirectory() as directory:
        spec_path = Path(directory, "sweep.toml")
        spec_path.write_text(SWEEP_SPEC)
        serial_seconds, _ = measure_command("sweep", spec_path, cpu="0")
        parallel_seconds, _ = measure_command("sweep", spec_path, cpu="0,1")
    row = f"{serial_seconds:.0f}", f"{parallel_seconds:.0f}", f"{serial_seconds / parallel_seconds:.2f}"
    print_table("A sweep of 8 trials", ["one worker, s", "two workers, s", "speedup"], [row])
